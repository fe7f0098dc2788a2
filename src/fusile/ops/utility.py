"""Testing whole arrays, and differences."""

from __future__ import annotations

from typing import Any

from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.ops import elementwise
from fusile.ops.arguments import axis_of, replaced
from fusile.ops.data_types import copy_of
from fusile.ops.elementwise.logic import truth
from fusile.ops.manipulation import broadcast_to, concat, slice_along
from fusile.ops.operands import as_array
from fusile.ops.sizes import larger
from fusile.ops.statistical import fold

__all__ = ["all", "any", "diff"]


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether every element is true along axes, by default all of them."""
    return fold("all", "multiply", truth(x), axis, keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether some element is true along axes, by default all of them."""
    return fold("any", "add", truth(x), axis, keepdims)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The differences between neighbours along an axis, taken ``n`` times.

    ``prepend`` and ``append`` are joined to the ends first.
    """
    x = as_array(x)
    axis = axis_of("diff", x, axis)
    if n < 0:
        raise ValueError(f"diff of {x._spec}: the order {n} is negative")
    parts = [as_array(part) for part in (prepend, x, append) if part is not None]
    edge = replaced(x._spec.shape, axis, 1)
    x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    difference = elementwise.not_equal if x.dtype == dtypes.bool_ else elementwise.subtract
    for _ in range(n):
        size = x._spec.shape[axis]
        count = larger(size - 1, 0)
        x = difference(slice_along(x, axis, size - count, count), slice_along(x, axis, 0, count))
    return copy_of(x)
