"""Joining, splitting, repeating and padding."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusile import dims
from fusile import ops as xp
from fusile.lazy.array import Array
from fusile.lazy.concrete import known_value
from fusile.ops.creation import grid_lines
from fusile.ops.numpy.dispatch import holds_ours
from fusile.ops.numpy.registry import (
    NotCoveredError,
    along,
    implements,
    only_default,
    part,
    same_in_namespace,
)
from fusile.ops.numpy.shapes import at_least, at_least_3d
from fusile.ops.operands import as_array


def _operands(arrays: Any, dtype: Any, casting: str) -> list[Array]:
    arrays = [as_array(x) for x in arrays]
    if dtype is None:
        return arrays
    for x in arrays:
        if not xp.can_cast(x.dtype, np.dtype(dtype), casting):
            raise TypeError(f"cannot cast {x.dtype} to {np.dtype(dtype)} with the rule {casting!r}")
    return [xp.astype(x, dtype) for x in arrays]


@implements(np.concatenate, arrays=0)
def _concatenate(
    arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Array:
    return xp.concat(_operands(arrays, dtype, casting), axis=axis)


@implements(np.stack, arrays=0)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return xp.stack(_operands(arrays, dtype, casting), axis=axis)


@implements(np.vstack, arrays=0)
def _vstack(tup: Any, **options: Any) -> Array:
    return _concatenate([at_least(x, 2) for x in tup], 0, **options)


@implements(np.hstack, arrays=0)
def _hstack(tup: Any, **options: Any) -> Array:
    arrays = [at_least(x, 1) for x in tup]
    return _concatenate(arrays, int(arrays[0].ndim > 1), **options)


@implements(np.dstack, arrays=0)
def _dstack(tup: Any) -> Array:
    return xp.concat([at_least_3d(x) for x in tup], axis=2)


@implements(np.column_stack, arrays=0)
def _column_stack(tup: Any) -> Array:
    return xp.concat([x if x.ndim > 1 else at_least(x, 2).T for x in map(as_array, tup)], axis=1)


@implements(np.block, arrays=0)
def _block(arrays: Any) -> Array:
    def layout(item: Any) -> tuple[int, int]:
        """How deep the lists go, and the most axes of any block."""
        if type(item) is not list:
            return 0, as_array(item).ndim
        inner = [layout(x) for x in item]
        if len({depth for depth, _ in inner}) != 1:
            raise ValueError("block: the lists must be nested equally deep, and not be empty")
        return inner[0][0] + 1, max(rank for _, rank in inner)

    def join(item: Any, remaining: int) -> Array:
        if not remaining:
            return at_least(item, max(depth, rank))
        return xp.concat([join(x, remaining - 1) for x in item], axis=-remaining)

    depth, rank = layout(arrays)
    return xp.asarray(join(arrays, depth), copy=True)


implements(np.append, arrays=2)(lambda arr, values, axis=None: xp.concat([arr, values], axis=axis))


@implements(np.array_split)
def _array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = normalize_axis_index(axis, ary.ndim)
    if _is_count(indices_or_sections):
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError(f"the number of sections must be positive, not {count}")
        each, extra = divmod(ary.shape[axis], count)
        cuts = [
            i * each + dims.symbolic(dims.minimum(i, dims.as_size(extra))) for i in range(1, count)
        ]
    else:
        cuts = list(indices_or_sections)
    return [part(ary, axis, *ends) for ends in itertools.pairwise([None, *cuts, None])]


def _is_count(value: Any) -> bool:
    return isinstance(value, int) or getattr(value, "ndim", 1) == 0


@implements(np.split)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if not _is_count(indices_or_sections) or int(indices_or_sections) <= 0:
        return _array_split(ary, indices_or_sections, axis)
    axis, count = normalize_axis_index(axis, ary.ndim), int(indices_or_sections)
    each, extra = divmod(ary.shape[axis], count)
    if not dims.require(dims.as_size(extra), "=="):
        raise ValueError(
            f"split cannot cut {ary.shape[axis]} into {count} equal parts; use array_split"
        )
    return [part(ary, axis, i * each, (i + 1) * each) for i in range(count)]


@implements(np.vsplit)
def _vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    if ary.ndim < 2:
        raise ValueError("vsplit needs two axes or more; use split")
    return _split(ary, indices_or_sections)


implements(np.hsplit)(
    lambda ary, indices_or_sections: _split(ary, indices_or_sections, int(ary.ndim > 1))
)
implements(np.dsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))
same_in_namespace("repeat tile unstack")


@implements(np.pad)
def _pad(
    array: Array, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0
) -> Array:
    repeating = ("edge", "reflect", "symmetric", "wrap")
    only_default(mode=(mode, "constant", "empty", "maximum", "mean", "minimum", *repeating))
    return xp.pad(array, pad_width, mode, constant_values=constant_values)


def _known(positions: Any) -> Any:
    """Positions as NumPy takes them, which must not depend on the traced arguments."""
    if not holds_ours(positions):
        return positions
    if isinstance(positions, int):
        return int(positions)
    if (known := known_value(as_array(positions))) is None:
        raise NotCoveredError("positions that are computed")
    return known


def _position(index: Any, size: Any, last: Any) -> Any:
    if not -size <= index <= last:
        raise IndexError(f"index {index} is out of bounds for an axis with size {size}")
    return index + size if index < 0 else index


@implements(np.delete)
def _delete(arr: Array, obj: Any, axis: Any = None) -> Array:
    arr, axis = along(arr, axis)
    size = arr.shape[axis]
    if isinstance(obj, int) and not isinstance(obj, bool):
        at = _position(obj, size, size - 1)
        return xp.concat([part(arr, axis, None, at), part(arr, axis, at + 1)], axis=axis)
    if type(obj) is not Array:
        return xp.take(arr, as_array(np.delete(np.arange(int(size)), _known(obj))), axis=axis)
    kept = xp.ones((size,), dtype=bool)
    kept[obj] = False
    return xp.take(arr, xp.nonzero(kept)[0], axis=axis)


@implements(np.insert)
def _insert(arr: Array, obj: Any, values: Any, axis: Any = None) -> Array:
    arr, axis = along(arr, axis)
    size, values = arr.shape[axis], at_least(xp.asarray(values, dtype=arr.dtype), arr.ndim)

    def stretched(count: Any) -> Array:
        return xp.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))

    if isinstance(obj, int | np.integer):
        at, values = _position(obj, size, size), xp.moveaxis(values, 0, axis)
        pieces = [part(arr, axis, None, at), stretched(values.shape[axis]), part(arr, axis, at)]
        return xp.concat(pieces, axis=axis)
    # NumPy works out where everything goes, by inserting positions among positions.
    obj, old = _known(obj), np.arange(int(size))
    count = len(np.insert(old, obj, 0)) - len(old)
    count = int(values.shape[axis]) if count == 1 else count
    order = np.insert(old, obj, len(old) + np.arange(count))
    return xp.take(xp.concat([arr, stretched(count)], axis=axis), as_array(order), axis=axis)


@implements(np.meshgrid, arrays=0)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    lines = grid_lines(xi, indexing)
    grids = lines if sparse else xp.broadcast_arrays(*lines)
    return tuple(xp.asarray(grid, copy=copy or None) for grid in grids)


@implements(np.ix_, arrays=0)
def _open_mesh(*sequences: Any) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in sequences]
    if any(x.ndim != 1 for x in arrays):
        raise ValueError("ix_ takes 1-d sequences")
    arrays = [xp.nonzero(x)[0] if x.dtype == bool else x for x in arrays]
    return _meshgrid(*arrays, sparse=True, indexing="ij")


@implements(np.indices, arrays=0)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    ranges = [xp.arange(size, dtype=dtype) for size in dimensions]
    grids = _meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else xp.stack(grids)
