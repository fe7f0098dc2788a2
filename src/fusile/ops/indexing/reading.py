"""Reading through an index."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, from_numpy, indexed_view, root_of
from fusile.lazy.concrete import stored_data
from fusile.lazy.values import context
from fusile.ops.arguments import axis_of, finished, replaced
from fusile.ops.data_types import copy_of
from fusile.ops.indexing.keys import index_arrays, result_order, select
from fusile.ops.manipulation import flattened, reshaped
from fusile.ops.masks import true_positions
from fusile.ops.operands import as_array, cast, merge_shapes


def getitem(x: Array, key: Any) -> Array:
    """``x[key]``: a view for integers, slices, None and ``...``, and a copy with arrays."""
    base, picks, position, is_scalar = selection = select(x, key)
    if not picks:
        return finished(_element(base)) if is_scalar and not base.ndim else base
    axes: tuple[int, ...]
    if mask := selection.lone_mask:
        shape, stop = base._spec.shape, mask.axis + mask.array.ndim
        base = reshaped(base, (*shape[: mask.axis], mask.array._spec.size, *shape[stop:]))
        indices, axes = [true_positions(mask.array)], (mask.axis,)
    else:
        indices, axes = index_arrays(x, picks)
        are_integers = all(pick.array._scalar and pick.array.dtype.kind != "b" for pick in picks)
        if are_integers and context.trace and (len(axes) < base.ndim or not is_scalar):
            return indexed_view(base, indices, axes)  # As with NumPy's integers.
    result = bind(primitives.gather, base, *indices, axes=axes)
    if position and indices[0].ndim:
        order = result_order(indices[0].ndim, result.ndim, position)
        result = bind(primitives.transpose, result, axes=order)
    return finished(result) if is_scalar else result


def _element(x: Array) -> Array:
    """A copy of a 0-d view. Taking it now where that is free lets its base be updated in place."""
    if context.trace is None and root_of(x)._value.data is not None:
        return from_numpy(np.array(stored_data(x)))
    return copy_of(x)


def _integers(name: str, x: Array, indices: Any) -> Array:
    indices = as_array(indices)
    if indices.dtype.kind in "iu":
        return indices
    if indices.dtype.kind not in "bO" and indices._spec.size != 0:
        raise TypeError(f"{name} of {x._spec}: the indices must be integers, not {indices._spec}")
    return cast(indices, dtypes.int64)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Array:
    """The elements at these positions along an axis, or in the flattened array."""
    x = as_array(x)
    x, axis = (flattened(x), 0) if axis is None else (x, axis_of("take", x, axis))
    return getitem(x, (*[slice(None)] * axis, copy_of(_integers("take", x, indices))))


def key_along_axis(name: str, x: Array, indices: Any, axis: int) -> tuple[Array, ...]:
    """The index that pairs ``indices`` along one axis with every position along the others."""
    indices, axis = _integers(name, x, indices), axis_of(name, x, axis)
    others = (replaced(array._spec.shape, axis, 1) for array in (x, indices))
    if indices.ndim != x.ndim or merge_shapes(*others) is None:  # type: ignore[arg-type]
        raise ValueError(
            f"{name} of {x._spec} and {indices._spec}: they need the same number of axes, "
            f"which must broadcast together except for axis {axis}"
        )
    ones = (1,) * x.ndim
    return tuple(
        indices
        if i == axis
        else reshaped(bind(primitives.iota, size=size), replaced(ones, i, size))
        for i, size in enumerate(x._spec.shape)
    )


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Array:
    """For each line along an axis, the elements at that line's own positions."""
    x = as_array(x)
    x, axis = (flattened(x), 0) if axis is None else (x, axis)
    return getitem(x, key_along_axis("take_along_axis", x, indices, axis))
