"""Picking elements by position or condition, and writing them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile import dims
from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array, root_of
from fusile.ops.arguments import as_tuple, finished
from fusile.ops.data_types import copy_of
from fusile.ops.manipulation import flattened
from fusile.ops.numpy.dispatch import store
from fusile.ops.numpy.registry import NotCoveredError, along, implements, only_default, reject
from fusile.ops.numpy.shapes import at_least
from fusile.ops.operands import WEAK, array_or_number, as_array, cast, dtype_or_weak, promote_types


def _truth(x: Any) -> Array:
    return cast(as_array(x), dtypes.bool_)


@implements(np.where)
def _where(condition: Array, *choices: Any) -> Any:
    if len(choices) not in (0, 2):
        raise ValueError("where takes either both of x and y, or neither")
    return xp.where(_truth(condition), *choices) if choices else xp.nonzero(condition)


@implements(np.select, arrays=0)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs as many choices as conditions, and at least one")
    *choices, default = map(array_or_number, (*choicelist, default))
    result = xp.asarray(default, dtype=promote_types(*map(dtype_or_weak, (*choices, default))))
    for condition, choice in reversed(list(zip(map(as_array, condlist), choices))):
        if condition.dtype != dtypes.bool_:
            raise TypeError(f"select: each condition must be a bool array, not {condition.dtype}")
        result = xp.where(condition, choice, result)
    return result


@implements(np.piecewise)
def _piecewise(x: Array, condlist: Any, funclist: Any, *arguments: Any, **options: Any) -> Array:
    is_single = as_array(condlist).ndim == x.ndim
    conditions = [_truth(condition) for condition in ([condlist] if is_single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~xp.any(xp.stack(conditions), axis=0))
    if len(funclist) != len(conditions):
        raise ValueError("piecewise needs a function for each condition, and at most one more")
    result = xp.zeros_like(x)
    for condition, piece in zip(conditions, funclist):
        result[condition] = piece(x[condition], *arguments, **options) if callable(piece) else piece
    return result


def _brought_in_range(indices: Any, size: Any, mode: str) -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    positions = as_array(indices)
    if positions.dtype.kind not in "biu" and type(indices) not in (list, tuple):
        raise TypeError(
            f"indices must be integers, not {positions.dtype}; convert them with astype"
        )
    positions = cast(positions, dtypes.int64)
    if mode == "clip":
        return xp.clip(positions, 0, size - 1)
    return positions % size if mode == "wrap" else positions


@implements(np.take)
def _take(a: Array, indices: Any, axis: Any = None, *, mode: str = "raise") -> Array:
    a, axis = along(a, axis)
    return a[(*[slice(None)] * axis, _brought_in_range(indices, a.shape[axis], mode))]


@implements(np.take_along_axis, arrays=2)
def _take_along_axis(arr: Array, indices: Array, axis: Any = -1) -> Array:
    arr, axis = along(arr, axis)
    return xp.take_along_axis(arr, indices, axis=axis)


@implements(np.choose)
def _choose(a: Array, choices: Any, *, mode: str = "raise") -> Array:
    choices = [array_or_number(x) for x in choices]
    dtype = promote_types(*map(dtype_or_weak, choices))
    index = _brought_in_range(a, len(choices), mode)
    reject((index < 0) | (index >= len(choices)), "choose: an index names no choice")
    index, *stretched = xp.broadcast_arrays(index, *(xp.asarray(x, dtype=dtype) for x in choices))
    index = xp.where(index < 0, len(choices), index)
    return xp.take_along_axis(xp.stack(stretched), index[None], axis=0)[0]


@implements(np.flatnonzero)
def _flatnonzero(a: Array) -> Array:
    return xp.nonzero(flattened(a))[0]


implements(np.nonzero)(lambda a: xp.nonzero(a))
implements(np.extract, arrays=2)(lambda condition, arr: _take(arr, _flatnonzero(condition)))
implements(np.argwhere)(lambda a: xp.stack(xp.nonzero(at_least(a, 1)), axis=1)[:, : a.ndim])


@implements(np.compress, arrays=2)
def _compress(condition: Array, a: Array, axis: Any = None) -> Array:
    if condition.ndim != 1:
        raise ValueError(f"compress: the condition must be 1-d, not of the shape {condition.shape}")
    return _take(a, _flatnonzero(condition), axis)


@implements(np.unravel_index)
def _unravel_index(indices: Array, shape: Any, order: str = "C") -> tuple[Array, ...]:
    sizes, rest = as_tuple(shape), _brought_in_range(indices, 0, "raise")
    reject((rest < 0) | (rest >= math.prod(sizes)), f"an index is out of bounds for {shape}")
    coordinates = []
    *inner, _ = sizes if order == "F" else sizes[::-1]
    for size in inner:
        coordinates.append(rest % size)
        rest = rest // size
    # The outermost coordinate is not wrapped, so a traced index that is too large stays so.
    coordinates.append(finished(copy_of(rest)))
    return tuple(coordinates if order == "F" else coordinates[::-1])


@implements(np.ravel_multi_index, arrays=0)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    only_default(mode=(mode, "raise", "wrap", "clip"))
    pairs = list(zip(multi_index, as_tuple(dims), strict=True))
    result = as_array(0)
    for index, size in pairs[::-1] if order == "F" else pairs:
        index = _brought_in_range(index, size, mode)
        if mode == "raise":
            reject((index < 0) | (index >= size), f"a coordinate is out of bounds for {dims}")
            # Looking it up makes a traced coordinate that is out of range raise IndexError.
            index = xp.arange(size)[xp.where(index < 0, size, index)]
        result = result * size + index
    return result


def _register_indices_from(original: Any, plain: Any) -> None:
    @implements(original)
    def _indices_from(arr: Array, k: int = 0) -> tuple[np.ndarray, ...]:
        rows, columns = map(int, arr.shape)
        return plain(rows, k, columns)


_register_indices_from(np.tril_indices_from, np.tril_indices)
_register_indices_from(np.triu_indices_from, np.triu_indices)


@implements(np.diag_indices_from)
def _diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2 or any(size != arr.shape[0] for size in arr.shape):
        raise ValueError(f"the array needs two or more equally long axes, not {arr.shape}")
    return (xp.arange(arr.shape[0]),) * arr.ndim


# What follows writes into its first argument, which may be NumPy's own array.


@implements(np.copyto, arrays=0)
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if type(src) in WEAK:
        src = xp.asarray(src, dtype=promote_types(dst.dtype, WEAK[type(src)]))
    store(dst, src, casting, where)


def _cycled(values: Any, count: Any, dtype: Any) -> Array:
    """The values, repeated as often as it takes to have ``count`` of them."""
    values = flattened(xp.asarray(values, dtype=dtype))
    if dims.decide(dims.as_size(values.size), "=="):
        raise NotCoveredError("no values")
    return values[xp.arange(count) % values.size]


def _store_flat(target: Any, flat: Array) -> None:
    store(target, xp.reshape(flat, target.shape))


@implements(np.put, arrays=0)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    flat = copy_of(flattened(as_array(a)))
    positions = flattened(_brought_in_range(ind, flat.size, mode))
    flat[positions] = _cycled(v, positions.size, flat.dtype)
    _store_flat(a, flat)


@implements(np.putmask, arrays=0)
def _putmask(a: Any, /, mask: Any, values: Any) -> None:
    chosen = xp.reshape(_truth(mask), (a.size,))
    _store_flat(a, xp.where(chosen, _cycled(values, a.size, a.dtype), flattened(as_array(a))))


@implements(np.place, arrays=0)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    _put(arr, _flatnonzero(xp.reshape(_truth(mask), (arr.size,))), vals)


@implements(np.put_along_axis, arrays=0)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x, axis = along(as_array(arr), axis)
    x, indices = copy_of(x), as_array(indices)
    if indices.ndim != x.ndim:
        raise ValueError(f"put_along_axis: the indices need {x.ndim} axes, not {indices.ndim}")
    index = [xp.arange(size)[(..., *[None] * (x.ndim - 1 - i))] for i, size in enumerate(x.shape)]
    x[(*index[:axis], indices, *index[axis + 1 :])] = values
    _store_flat(arr, x)


@implements(np.fill_diagonal, arrays=0)
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    x, values = copy_of(as_array(a)), xp.asarray(val, dtype=a.dtype)
    if x.ndim != 2:
        index = _diag_indices_from(x)
        x[index] = _cycled(values, x.shape[0], x.dtype)
        store(a, x)
    elif wrap and x.shape[0] > x.shape[1]:
        _put(a, xp.arange(0, x.size, x.shape[1] + 1), values)
    else:
        by_column = _cycled(values, x.shape[1], x.dtype) if values.ndim else values
        store(a, xp.where(xp.eye(x.shape[0], x.shape[1], dtype=bool), by_column, x))


class Flat:
    """What ``x.flat`` gives: the elements of an array in row-major order."""

    def __init__(self, array: Array) -> None:
        self.base = array

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Array]:
        return (self[position] for position in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)

    def __getitem__(self, key: Any) -> Array:
        part = flattened(self.base)[key]
        return part if part._scalar else copy_of(part)

    def __setitem__(self, key: Any, values: Any) -> None:
        if isinstance(key, int) and root_of(row := flattened(self.base)) is root_of(self.base):
            row[key] = values  # A loop over elements must not number them all each time.
        else:
            _put(self.base, xp.arange(self.base.size)[key], values)
