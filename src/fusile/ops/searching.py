"""Finding positions, and choosing between arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.dims import Shape, symbolic
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.ops import elementwise, statistical
from fusile.ops.arguments import axis_of, finished
from fusile.ops.elementwise.logic import truth
from fusile.ops.elementwise.loops import undefined
from fusile.ops.manipulation import flattened
from fusile.ops.masks import true_positions
from fusile.ops.operands import (
    array_or_number,
    as_array,
    common_shape,
    dtype_or_weak,
    fit,
    promote_types,
)

__all__ = [
    "argmax", "argmin", "count_nonzero", "max_with_indices", "min_with_indices", "nonzero",
    "searchsorted", "where",
]  # fmt: skip


class Extremes(NamedTuple):
    """The largest or smallest values along an axis, and where they are."""

    values: Array
    indices: Array


def common_dtype(name: str, x: Any, y: Any) -> Any:
    """The dtype that two arrays or Python numbers promote to."""
    types = dtype_or_weak(x), dtype_or_weak(y)
    if sum(getattr(t, "kind", None) == "T" for t in types) == 1:
        raise undefined(name, x, y)
    return promote_types(*types)


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """``x1`` where the condition holds and ``x2`` elsewhere, all broadcast together."""
    condition, x1, x2 = as_array(condition), array_or_number(x1), array_or_number(x2)
    dtype = common_dtype("where", x1, x2)
    shape = common_shape("where", [x for x in (condition, x1, x2) if type(x) is Array])
    choices = fit(x1, dtype, shape), fit(x2, dtype, shape)
    return bind(primitives.select, fit(condition, dtypes.bool_, shape), *choices)


def _position(name: str, operator: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    if axis is None or not x.ndim:
        axes, searched, axis = statistical.reduced_axes(name, x, axis), flattened(x), 0
    else:
        axis = axis_of(name, x, axis)
        axes, searched = (axis,), x
    result = bind(primitives.arg_reduce, searched, axis=axis, operator=operator)
    return statistical.with_kept_axes(result, x, axes, keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first NaN or else the first maximum, along an axis or when flattened."""
    return _position("argmax", "maximum", as_array(x), axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first NaN or else the first minimum, along an axis or when flattened."""
    return _position("argmin", "minimum", as_array(x), axis, keepdims)


def _extremes(name: str, operator: str, x: Array, axis: int | None, keepdims: bool) -> Extremes:
    indices = _position(name, operator, x, axis, keepdims)
    return Extremes(statistical.fold(name, operator, x, axis, keepdims), indices)


def max_with_indices(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Extremes:
    """`max` and `argmax` together, from one pass over the data."""
    return _extremes("max_with_indices", "maximum", as_array(x), axis, keepdims)


def min_with_indices(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Extremes:
    """`min` and `argmin` together, from one pass over the data."""
    return _extremes("min_with_indices", "minimum", as_array(x), axis, keepdims)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """How many elements are not zero along axes, by default all."""
    x = as_array(x)
    return statistical.sum(
        truth(x), statistical.reduced_axes("count_nonzero", x, axis), keepdims=keepdims
    )


def unravelled(positions: Array, shape: Shape) -> tuple[Array, ...]:
    """Positions in a flattened array as one array of coordinates for each axis."""
    coordinates = []
    for size in map(symbolic, shape[:0:-1]):
        coordinates.append(elementwise.remainder(positions, size))
        positions = elementwise.floor_divide(positions, size)
    return (positions, *coordinates[::-1])


def nonzero(x: Any, /) -> tuple[Array, ...]:
    """The coordinates of the elements that are not zero, one array for each axis."""
    x = as_array(x)
    if not x.ndim:
        raise ValueError(f"nonzero of {x._spec}: it has no axis; reshape it to (1,) first")
    return unravelled(true_positions(truth(x)), x._spec.shape)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Array:
    """Where the values ``x2`` would go in the sorted 1-d array ``x1``.

    ``side`` says on which side of equal elements. ``sorter`` holds positions that sort ``x1``.
    """
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or side not in ("left", "right"):
        raise ValueError(
            f"searchsorted of {x1._spec} with side={side!r}: "
            "it needs a 1-d array, and the side 'left' or 'right'"
        )
    dtype = common_dtype("searchsorted", x1, x2)
    operands = (fit(x, dtype, x._spec.shape) for x in (x1 if sorter is None else x1[sorter], x2))
    return finished(bind(primitives.searchsorted, *operands, side=side))
