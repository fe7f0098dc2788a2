"""Operations that Python steers, while their arrays stay on the GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fusile.backends.cuda import memory
from fusile.backends.cuda.memory import CudaArray
from fusile.backends.numpy.movement import check_count
from fusile.dims import Symbol
from fusile.ir import Graph, Node, Primitive, dtypes, input_node, make_spec
from fusile.ir import primitives as p
from fusile.runtime.backend import BACKENDS
from fusile.runtime.devices import GPU
from fusile.runtime.interpreter import Subgraph

_LENGTH, _COUNT = Symbol("length"), Symbol("count")


def _cond(
    flag: CudaArray, *operands: CudaArray, if_true: Subgraph, if_false: Subgraph
) -> list[Any]:
    return (if_true if int(flag) else if_false)(operands)


def _while_loop(*operands: CudaArray, condition: Subgraph, body: Subgraph) -> list[Any]:
    carried = len(body.output_specs)
    states, constants = [x.copy() for x in operands[:carried]], list(operands[carried:])
    while int(condition(states + constants)[0]):
        states = body(states + constants, donated=carried)
    return states


def _scan(
    *operands: CudaArray, body: Subgraph, length: int, carried: int, scanned: int, reverse: bool
) -> list[Any]:
    states, arrays = [x.copy() for x in operands[:carried]], list(operands[carried:])
    stacks = [memory.allocate((length, *y.shape), y.dtype) for y in body.output_specs[carried:]]
    for step in reversed(range(length)) if reverse else range(length):
        rows = [x.row(step) for x in arrays[:scanned]]
        results = body(states + rows + arrays[scanned:], donated=carried)
        states = results[:carried]
        for stack, row in zip(stacks, results[carried:]):
            stack.row(step).assign(row)
    return states + stacks


@functools.cache
def _search_for_trues() -> Graph:
    """Where a mask's running count first passes each number, and what it comes to."""
    mask = input_node(make_spec((_LENGTH.dim,), dtypes.bool_))
    ones = Node(p.convert, [mask], {"dtype": dtypes.int64})
    counts = Node(p.accumulate, [ones], {"axis": 0, "operator": "add"})
    numbers = Node(p.iota, [], {"size": _COUNT.dim})
    total = Node(p.reduce, [ones], {"axes": (0,), "operator": "add"})
    return Graph([mask], [Node(p.searchsorted, [counts, numbers], {"side": "right"}), total])


def _nonzero(mask: CudaArray, count: int) -> list[Any]:
    sizes = {_LENGTH: mask.shape[0], _COUNT: count}
    positions, total = Subgraph(BACKENDS[GPU], _search_for_trues(), sizes)([mask])
    check_count(int(total), count)
    return [positions]


# Each takes its operands and parameters, and gives a list of results.
ROUTINES: dict[Primitive, Callable[..., Any]] = {
    p.cond: _cond,
    p.while_loop: _while_loop,
    p.scan: _scan,
    p.nonzero: _nonzero,
    p.checkpoint: lambda *operands, body: body(operands),
    p.custom_vjp: lambda *operands, results, **_: operands[:results],
}
