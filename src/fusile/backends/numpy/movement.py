"""NumPy rules for creation, views and indexing."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fusile.backends.numpy.register import computes
from fusile.ir import Literal
from fusile.ir import primitives as p

Ints = tuple[int, ...]

computes(p.constant)(lambda value: value.array)
computes(p.iota)(lambda size: np.arange(size, dtype=np.int64))
computes(p.size_value)(lambda size: np.array(size, np.int64))
computes(p.result)(lambda results, index: results[index])
computes(p.broadcast)(np.broadcast_to)
computes(p.transpose)(np.transpose)
computes(p.reshape)(lambda x, shape: x.reshape(shape))
computes(p.concatenate)(lambda *arrays, axis: np.concatenate(arrays, axis))


@computes(p.full)
def _full(value: Literal, shape: Ints) -> np.ndarray:
    scalar = value.array
    if scalar.dtype.kind in "OTV":
        return np.broadcast_to(scalar, shape)
    return np.ndarray(shape, scalar.dtype, scalar, 0, (0,) * len(shape))


def region(starts: Ints, sizes: Ints, steps: Ints) -> tuple[Any, ...]:
    """The NumPy index of a strided region."""
    index = []
    for start, size, step in zip(starts, sizes, steps):
        stop = start + size * step
        index.append(slice(start, stop if stop >= 0 else None, step) if size else slice(0))
    return (*index, ...)


computes(p.slice_)(lambda x, starts, sizes, steps: x[region(starts, sizes, steps)])


@computes(p.windows)
def _windows(
    x: np.ndarray, axis: int, count: int, size: int, step: int, dilation: int
) -> np.ndarray:
    if x.dtype.kind in "OTV":
        taken = x.take(np.arange(count)[:, None] * step + np.arange(size) * dilation, axis)
        return np.moveaxis(taken, axis + 1, -1)
    shape, strides = [*x.shape, size], [*x.strides, x.strides[axis] * dilation]
    shape[axis], strides[axis] = count, x.strides[axis] * step
    return as_strided(x, shape, strides, writeable=False)


@computes(p.pad)
def _pad(x: np.ndarray, value: np.ndarray, before: Ints, after: Ints) -> np.ndarray:
    result = np.empty(tuple(map(sum, zip(before, x.shape, after))), x.dtype)
    result[...] = value
    result[region(before, x.shape, (1,) * x.ndim)] = x
    return result


@computes(p.update_slice, overwrites=True)
def _update_slice(x: np.ndarray, update: np.ndarray, starts: Ints, steps: Ints) -> np.ndarray:
    x[region(starts, update.shape, steps)] = update
    return x


def check_indices(indices: np.ndarray, axis: int, size: int) -> None:
    """Raise unless every index, counted from either end, lies in an axis of this size."""
    for extreme in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -size <= extreme < size:
            raise IndexError(f"index {extreme} is out of bounds for axis {axis} with size {size}")


def _indexed(x: np.ndarray, indices: tuple[np.ndarray, ...], axes: Ints) -> tuple[np.ndarray, Any]:
    for index, axis in zip(indices, axes):
        check_indices(index, axis, x.shape[axis])
    return np.moveaxis(x, axes, range(len(axes))), tuple(i.astype(np.intp) for i in indices)


@computes(p.gather)
def _gather(x: np.ndarray, *indices: np.ndarray, axes: Ints) -> np.ndarray:
    front, index = _indexed(x, indices, axes)
    return front[(*index, ...)].copy() if not indices[0].ndim else front[index]


@computes(p.scatter, overwrites=True)
def _scatter(
    x: np.ndarray, updates: np.ndarray, *indices: np.ndarray, axes: Ints, combine: str
) -> np.ndarray:
    front, index = _indexed(x, indices, axes)
    # Dense operands make NumPy visit repeated indices in order, so that the last one wins.
    index, updates = tuple(np.array(i, order="C") for i in index), np.array(updates, order="C")
    if combine == "set":
        front[(*index, ...)] = updates
    else:
        getattr(np, combine).at(front, index, updates)
    return x


@computes(p.nonzero)
def _nonzero(mask: np.ndarray, count: int) -> np.ndarray:
    positions = np.flatnonzero(mask).astype(np.int64, copy=False)
    if len(positions) != count:
        raise ValueError(f"the mask has {len(positions)} true elements where {count} were expected")
    return positions


@computes(p.lost)
def _lost(spec: Any, reason: str) -> np.ndarray:
    raise RuntimeError(f"an update of this array was cut short ({reason}); compute it again")
