"""Branches and loops.

They become fusile's own where their tensors keep one type. Where a shape changes from step to step,
or a sequence is carried, Python does the branching and the looping.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.dims import current_scope
from fusile.ir import Literal, dtypes
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.errors import UnsupportedError
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import larger, positions, scalar
from fusile.onnx.structure import Body, Port
from fusile.onnx.table import lowers
from fusile.onnx.values import Item, as_tensor
from fusile.transforms.control import cond, scan, while_loop

Items = tuple[Item, ...]
_TRUE = Literal(np.array(True))
# Loops with no more steps than this are written out, so that the steps fuse and fold.
_UNROLLED_STEPS = 4


@contextlib.contextmanager
def _trying_to_trace() -> Iterator[None]:
    """Leave the block, and forget what it assumed, if a body needs Python's own control flow."""
    scope = current_scope()
    guards = dict(scope.guards) if scope else {}
    try:
        yield
    except (TypeError, ValueError, IndexError):
        if scope:
            scope.guards = guards


def _is_true(flag: Item) -> bool:
    return bool(values.known(flag).item())


@lowers("If")
def if_(flag: Item, *, then_branch: Body, else_branch: Body, call: Call) -> Items:
    def branch(body: Body) -> Any:
        return lambda: list(map(as_tensor, call.run(body, [])))

    if values.is_open(flag):
        with _trying_to_trace():
            return tuple(cond(flag, branch(then_branch), branch(else_branch)))
    return tuple(call.run(then_branch if _is_true(flag) else else_branch, []))


@lowers("Loop")
def loop(
    limit: Item | None, flag: Item | None = None, *state: Item, body: Body, call: Call
) -> Items:
    if limit is None and flag is None:
        raise UnsupportedError("a Loop with neither a trip count nor a condition never ends")
    if not (type(limit) is Literal and limit.array.item() <= _UNROLLED_STEPS):
        with _trying_to_trace():
            compiled = _counted_loop if len(body.outputs) > 1 + len(state) else _open_loop
            return compiled(limit, flag, list(map(as_tensor, state)), body, call)
    current, rows = list(state), []
    going = flag is None or _is_true(flag)
    for step in itertools.count() if limit is None else range(values.known(limit).item()):
        if not going:
            break
        again, *results = call.run(body, [values.from_sizes(step), _TRUE, *current])
        current = results[: len(state)]
        rows.append(results[len(state) :])
        going = flag is None or _is_true(again)
    stacked = enumerate(body.outputs[1 + len(state) :])
    return (*current, *(_stacked([row[i] for row in rows], port) for i, port in stacked))


def _stacked(rows: Sequence[Item], port: Port) -> Array:
    if rows:
        return xp.stack(list(map(as_tensor, rows)))
    shape = [size if type(size) is int else 0 for size in port.shape or ()]
    return xp.zeros((0, *shape), dtype=port.dtype or dtypes.float32)


def _open_loop(limit: Item, flag: Item, state: list[Array], body: Body, call: Call) -> Items:
    """A loop that stacks no results, and so may stop whenever the data says."""
    if limit is not None and (flag is None or type(flag) is Literal):
        with _trying_to_trace():
            return _counted_loop(limit, flag, state, body, call)  # It can be differentiated.

    def goes_on(carried: list[Array]) -> Array:
        return carried[1] if limit is None else carried[1] & (carried[0] < scalar(as_tensor(limit)))

    def step(carried: list[Array]) -> list[Array]:
        again, *results = map(as_tensor, call.run(body, [carried[0], _TRUE, *carried[2:]]))
        return [carried[0] + 1, carried[1] if flag is None else scalar(again), *results]

    first = [xp.asarray(0), scalar(as_tensor(_TRUE if flag is None else flag)), *state]
    return tuple(while_loop(goes_on, step, first)[2:])


def _counted_loop(limit: Item, flag: Item, state: list[Array], body: Body, call: Call) -> Items:
    """A loop whose number of steps is known when it starts."""
    if limit is None or not (flag is None or _is_true(flag)):
        raise TypeError("the loop has no trip count")

    def step(carried: list[Array], number: Array) -> tuple[list[Array], list[Array]]:
        again, *results = call.run(body, [number, _TRUE, *carried])
        if flag is not None and not (type(again) is Literal and again.array.all()):
            raise TypeError("the loop may stop early")
        results = list(map(as_tensor, results))
        return results[: len(state)], results[len(state) :]

    final, stacks = scan(step, state, positions(larger(values.size(limit), 0)))
    return (*final, *stacks)


@lowers("Scan")
def scan_(
    *operands: Item,
    body: Body,
    num_scan_inputs: int,
    directions: list[int] | None = None,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    call: Call,
) -> Items:
    zeros = [0] * (len(operands) + len(body.outputs))

    def run(arrays: Sequence[Array]) -> list[Array]:
        count = len(arrays) - num_scan_inputs

        def step(state: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
            results = list(map(as_tensor, call.run(body, [*state, *rows])))
            return results[:count], results[count:]

        backward = directions or scan_input_directions or zeros
        inputs = [
            _ordered(xp.moveaxis(x, axis, 0), flip)
            for x, axis, flip in zip(arrays[count:], scan_input_axes or zeros, backward)
        ]
        final, stacks = scan(step, list(arrays[:count]), inputs)
        placed = zip(stacks, scan_output_axes or zeros, scan_output_directions or zeros)
        return [*final, *(xp.moveaxis(_ordered(y, flip), 0, axis) for y, axis, flip in placed)]

    if call.version >= 9:
        return tuple(run(list(map(as_tensor, operands))))
    # In opset 8 everything has a batch axis first, and an input of lengths precedes the others.
    if operands[0] is not None:
        raise UnsupportedError("Scan with sequence_lens needs opset 9 or later")
    return tuple(scan(lambda _, rows: ((), run(rows)), (), list(map(as_tensor, operands[1:])))[1])


def _ordered(x: Array, backward: int) -> Array:
    return xp.flip(x, axis=0) if backward else x
