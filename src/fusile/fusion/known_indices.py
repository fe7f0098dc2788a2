"""Indices that are known while compiling, as in ``x[:, [2, 0]]`` or ``x[starts[:, None] + steps]``.

As a formula of the position, such an index needs neither a load nor a check, and what it picks is
often consecutive.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.dims import Size, minimum, nonnegative
from fusile.fusion.indices import Position, through_view
from fusile.fusion.loops import UNROLLABLE
from fusile.ir import Node, Primitive, dtypes
from fusile.ir import primitives as p

_ARITHMETIC: dict[Primitive, Callable[..., Size]] = {
    p.add: operator.add,
    p.subtract: operator.sub,
    p.multiply: operator.mul,
    p.negative: operator.neg,
}
_DEEPEST = 8


def known_index(node: Node, position: Position, length: Size) -> Size | None:
    """An element of an array of indices, if it is known and surely within an axis this long."""
    while node.primitive.family == "view":
        node, position = node.inputs[0], through_view(node, position)
    if node.primitive in (p.constant, p.full) and node.spec.size != 0:
        values = node.params["value"].array
        low, high = int(values.min()), int(values.max())
        if not nonnegative(length - max(high + 1, -low)):
            return None
        if low >= 0 or isinstance(length, int):
            return _table(values if low >= 0 else values.astype(np.int64) % length, position)
    index = _formula(node, position, _DEEPEST)
    is_inside = index is not None and nonnegative(index) and nonnegative(length - 1 - index)
    return index if is_inside else None


def _formula(node: Node, position: Position, depth: int) -> Size | None:
    primitive = node.primitive
    if node.spec.dtype != dtypes.int64 or node.spec.size == 0 or not depth:
        return None
    if primitive.family == "view":
        return _formula(node.inputs[0], through_view(node, position), depth - 1)
    if primitive in (p.iota, p.size_value):
        return position[0] if position else node.params["size"]
    if primitive in (p.constant, p.full):
        return _table(node.params["value"].array, position)
    operands = [_formula(x, position, depth - 1) for x in node.inputs if primitive in _ARITHMETIC]
    return _ARITHMETIC[primitive](*operands) if operands and None not in operands else None


def _table(values: np.ndarray, position: Position) -> Size | None:
    """A constant's element, if the constant rises evenly along each axis, or is a short list."""
    total: Size = int(values.flat[0])
    long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    for axis in long_axes:
        steps: Any = np.diff(values.astype(np.int64, copy=False), axis=axis)
        if (steps == steps.flat[0]).all():
            total = total + int(steps.flat[0]) * position[axis]
        elif len(long_axes) == 1 and values.size <= UNROLLABLE:
            # A broken line through the values. Unrolling the axis leaves only a number of it.
            bends = -np.diff(steps.reshape(-1), append=0)
            for corner, bend in enumerate(bends.tolist(), 1):
                total = total + bend * minimum(position[axis], corner)
        else:
            return None
    return total
