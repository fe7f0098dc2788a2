"""Sorting along an axis."""

from __future__ import annotations

from typing import Any

from fusile.ir import primitives
from fusile.lazy.array import Array, bind
from fusile.ops.arguments import axis_of
from fusile.ops.data_types import copy_of
from fusile.ops.manipulation import flattened, flip, moveaxis
from fusile.ops.operands import as_array

__all__ = ["argsort", "sort"]


def _as_rows(name: str, x: Any, axis: int | None) -> tuple[Array, int]:
    x = as_array(x)
    if axis is None:
        return flattened(x), 0
    axis = axis_of(name, x, axis)
    return moveaxis(x, axis, -1), axis


def sort(
    x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """A sorted copy. NaN counts as the largest value."""
    rows, axis = _as_rows("sort", x, axis)
    result = bind(primitives.sort, rows)
    return copy_of(moveaxis(flip(result, -1) if descending else result, -1, axis))


def argsort(
    x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """The positions that sort an array. Equal elements always keep their order."""
    rows, axis = _as_rows("argsort", x, axis)
    if descending:
        # Reversing before as well as after keeps equal elements in their order.
        order = rows.shape[-1] - 1 - flip(bind(primitives.argsort, flip(rows, -1)), -1)
    else:
        order = bind(primitives.argsort, rows)
    return copy_of(moveaxis(order, -1, axis))
