"""The transpose of taking windows: adding them up where they overlap."""

from __future__ import annotations

import copy
import functools
from typing import Any

from fusile import dims
from fusile.dims import Shape, Size
from fusile.ir import Spec, dtypes, make_spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, read, wrap
from fusile.lazy.values import Value
from fusile.ops.operands import scalar_array
from fusile.transforms.rules.build import (
    broadcast,
    changed,
    cut,
    flip,
    move_axis,
    pad_axis,
    plus,
    positions,
    reshape,
    shape_of,
    sum_over,
    where,
)
from fusile.transforms.rules.cotangents import Region, Scattered, total
from fusile.transforms.rules.tables import transpose_rule

# Windows that overlap up to so many times are shifted and added.
_SHIFTS = 16
# A sum for each element does up to so many times a scatter's work, but in vectors and on threads.
_MOST_WASTE = 16
_MOST_STEPS = 32
# These are computed past the ends too, where others could put a NaN into a second derivative.
_HARMLESS = (p.add, p.subtract, p.negative, p.multiply, p.select, p.convert, p.equal)


@transpose_rule(p.windows)
def _windows_transpose(
    cotangent: Array,
    operands: list[Spec],
    axis: int,
    count: Size,
    size: Size,
    step: int,
    dilation: int,
) -> list[Any]:
    shape = operands[0].shape
    span = (size - 1) * dilation + 1
    if type(span) is int and 0 < span <= _SHIFTS * step:
        return [_shifted(cotangent, shape, axis, span, step, dilation)]
    params = {"axis": axis, "count": count, "size": size, "step": step, "dilation": dilation}
    if step == 1 and (formula := _formula(read(cotangent), shape, params)):
        is_dense = dims.decide(_MOST_WASTE * count - shape[axis], ">=")
        if is_dense and dims.decide(size - 1, ">="):
            return [_summed_by_element(formula, read(cotangent), shape, axis, dilation)]
    index = positions((count, size), 0) * step + positions((count, size), 1) * dilation
    return [Scattered(move_axis(move_axis(cotangent, axis, 0), -1, 1), [index], (axis,))]


def _shifted(
    cotangent: Array, shape: Shape, axis: int, span: int, step: int, dilation: int
) -> Array:
    """Parts of the windows that are ``step`` wide do not overlap, so each is a mere reshape."""
    count = shape_of(cotangent)[axis]
    if dilation > 1:
        spaced = make_spec(changed(shape_of(cotangent), -1, span), cotangent.dtype)
        origin, steps = (0,) * cotangent.ndim, changed((1,) * cotangent.ndim, -1, dilation)
        cotangent = total([Region(cotangent, origin, steps)], spaced)
    cotangent = move_axis(cotangent, -1, axis + 1)
    pieces = []
    for start in range(0, span, step):
        width = min(step, span - start)
        piece = pad_axis(cut(cotangent, axis + 1, start, width), axis + 1, 0, step - width)
        piece = reshape(piece, changed(shape, axis, count * step))
        piece = pad_axis(piece, axis, start, dims.maximum(shape[axis] - start - count * step, 0))
        pieces.append(cut(piece, axis, 0, shape[axis]))
    return plus(*pieces)


def _unstretched(value: Value) -> Shape:
    """The shape of a broadcast's operand, with as many axes as its result."""
    own = value.inputs[0].spec.shape
    return (1,) * (value.spec.ndim - len(own)) + own


def _formula(cotangent: Value, shape: Shape, params: dict[str, Any]) -> dict[Value, Value] | None:
    """A cotangent's steps, if it is arithmetic on values for each window, tap and element.

    They are copies, since a lazy value may be evaluated at any time, and then forgets its inputs.
    """
    steps, pending = {}, [cotangent]
    while pending:
        original = pending.pop()
        step = steps[original] = copy.copy(original)
        if step.data is not None or len(steps) > _MOST_STEPS:
            return None
        if step.primitive is p.broadcast:
            is_known = 1 in (_unstretched(step)[params["axis"]], _unstretched(step)[-1])
        elif step.primitive is p.windows:
            is_known = step.params == params and step.inputs[0].spec.shape == shape
        else:
            is_known = step.primitive in (p.full, *_HARMLESS)
            pending += [x for x in step.inputs if x not in steps]
        if not is_known:
            return None
    return steps


def _summed_by_element(
    formula: dict[Value, Value], cotangent: Value, shape: Shape, axis: int, dilation: int
) -> Array:
    """Write such a formula again, for each element and the taps that reach it, and sum over those.

    So the gradient of a moving sum is a moving sum, and the windows are never stored.
    """
    count, size = cotangent.spec.shape[axis], cotangent.spec.shape[-1]
    whole = (*shape, size)

    def by_element(for_each_window: Array) -> Array:
        padded = pad_axis(for_each_window, axis, (size - 1) * dilation, shape[axis] - count)
        sizes = {"count": shape[axis], "size": size, "step": 1, "dilation": dilation}
        return broadcast(flip(bind(p.windows, padded, axis=axis, **sizes), -1), whole)

    @functools.cache
    def rewritten(value: Value) -> Array:
        step = formula[value]
        if step.primitive is p.full:
            return bind(p.full, value=step.params["value"], shape=whole)
        if step.primitive is p.windows:
            return broadcast(reshape(wrap(step.inputs[0]), (*shape, 1)), whole)
        if step.primitive is not p.broadcast:
            return bind(step.primitive, *map(rewritten, step.inputs), **step.params)
        x, own = wrap(step.inputs[0]), _unstretched(step)
        return broadcast(x, whole) if own[axis] == 1 else by_element(reshape(x, own[:-1]))

    exists = scalar_array(True, dtypes.bool_, changed((1,) * len(shape), axis, count))
    return sum_over(where(by_element(exists), rewritten(cotangent), 0), [-1])
