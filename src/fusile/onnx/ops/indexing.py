"""Operators that read and write at computed positions, or that find positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import Literal, dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.onnx import values
from fusile.onnx.ops.common import along, axis_of, choose, gather, narrow, positions, take, widened
from fusile.onnx.table import lowers
from fusile.onnx.values import Foldable, Item, Size
from fusile.ops.operands import cast

_COMBINERS = {
    "none": "set",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


@lowers("Gather")
def gather_(x: Foldable, indices: Item, *, axis: int = 0) -> Foldable:
    if type(x) is not Array:
        return np.take(x, indices.array, axis)
    axis = axis_of(axis, x.ndim)
    if type(indices) is Literal and indices.array.size == 1:
        # One known index is a slice, which needs no check when the model runs.
        index, size = indices.array.item(), x.shape[axis]
        if not values.holds(size - index - 1, size + index):
            raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
        row = narrow(x, axis, index if index >= 0 else size + index, 1)
        return xp.reshape(row, (*x.shape[:axis], *indices.array.shape, *x.shape[axis + 1 :]))
    return take(x, values.as_tensor(indices), axis)


def _element_indices(indices: Array, axis: int) -> list[Array]:
    axis, rank = axis_of(axis, indices.ndim), indices.ndim
    return [indices if i == axis else positions(n, i, rank) for i, n in enumerate(indices.shape)]


@lowers("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return gather(x, _element_indices(indices, axis), range(x.ndim))


def _columns(indices: Array) -> list[Array]:
    return [indices[..., column] for column in range(indices.shape[-1])]


@lowers("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batch = [positions(indices.shape[axis], axis, indices.ndim - 1) for axis in range(batch_dims)]
    columns = [*batch, *_columns(indices)]
    return gather(x, columns, range(len(columns)))


def scatter(x: Array, indices: Sequence[Array], updates: Array, reduction: str = "none") -> Array:
    """A copy of ``x`` with updates combined into it, at indices along its first axes."""
    combine = choose(_COMBINERS, reduction, "reduction")
    indices = xp.broadcast_arrays(*indices)
    shape = (*indices[0].shape, *x.shape[len(indices) :])

    def combined(base: Array, parts: Array) -> Array:
        parts = xp.broadcast_to(parts, shape)
        axes = tuple(range(len(indices)))
        return bind(primitives.scatter, base, parts, *indices, axes=axes, combine=combine)

    if reduction != "mean":
        return combined(x, updates)
    is_float = dtypes.kind(x.dtype) == "f"
    wide = dtypes.float64 if is_float else dtypes.uint64 if x.dtype.kind == "u" else dtypes.int64
    sums = combined(cast(x, wide), cast(updates, wide))
    counts = combined(xp.ones_like(sums), xp.ones((), dtype=wide))
    return cast(sums / counts if is_float else sums // counts, x.dtype)


@lowers("ScatterElements", "Scatter")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return scatter(x, _element_indices(indices, axis), updates, reduction)


@lowers("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    return scatter(x, _columns(indices), updates, reduction)


@lowers("TensorScatter")
def tensor_scatter(
    cache: Array,
    update: Array,
    offsets: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    axis = axis_of(axis, cache.ndim)
    indices = [positions(size, i, axis + 1) for i, size in enumerate(update.shape[: axis + 1])]
    if offsets is not None:
        indices[axis] = indices[axis] + along(offsets, 0, axis + 1)
    if choose({"linear": False, "circular": True}, mode, "mode"):
        indices[axis] = indices[axis] % cache.shape[axis]
    return scatter(cache, indices, update)


@lowers("NonZero")
def nonzero(x: Array) -> Array:
    mask = x != "" if x.dtype.kind == "T" else x != 0
    if x.ndim == 0:
        return xp.stack(xp.nonzero(xp.reshape(mask, (1,))))[:0]
    return xp.stack(xp.nonzero(mask))


@lowers("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    [kept] = xp.nonzero(condition)
    return take(xp.reshape(x, (x.size,)), kept, 0) if axis is None else take(x, kept, axis)


@lowers("TopK")
def top_k(
    x: Array, k: Size, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    if not values.holds(k, x.shape[axis_of(axis, x.ndim)] - k):
        raise ValueError(f"k is {k}, but the axis has {x.shape[axis]} elements")
    order = xp.argsort(widened(x), axis=axis, descending=bool(largest), stable=True)
    best = narrow(order, axis, 0, k)
    return xp.take_along_axis(x, best, axis=axis), best


@lowers("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> tuple[Any, ...]:
    rows = xp.reshape(x, (x.size,)) if axis is None else xp.moveaxis(x, axis, 0)
    keys = rows
    if rows.ndim > 1:
        # Number the distinct beginnings of the rows, one more column at a time.
        count = rows.shape[0]
        keys = xp.zeros(count, dtype=dtypes.int64)
        for column in xp.unstack(xp.reshape(rows, (count, -1)), axis=1):
            keys = xp.unique_inverse(keys * count + xp.unique_inverse(column)[1])[1]
    _, first, inverse, counts = xp.unique_all(keys)
    if not sorted:
        order = xp.argsort(first)
        first, inverse, counts = first[order], xp.argsort(order)[inverse], counts[order]
    return take(rows if axis is None else x, first, axis or 0), first, inverse, counts
