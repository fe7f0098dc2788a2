"""Asking about shapes and dtypes, and rearranging one array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from fusile import ops as xp
from fusile.lazy.array import Array
from fusile.ops import norms
from fusile.ops.arguments import as_tuple, shape_of
from fusile.ops.data_types import copy_of
from fusile.ops.manipulation import flattened, swapaxes
from fusile.ops.numpy.registry import axes_of, implements, only_default, same_in_namespace
from fusile.ops.operands import WEAK, as_array

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: math.prod(a.shape[i] for i in axes_of(a, axis)))
implements(np.isscalar, arrays=0)(
    lambda element: getattr(element, "_scalar", type(element) in WEAK)
)
implements(np.iscomplexobj)(lambda x: x.dtype.kind == "c")
implements(np.isrealobj)(lambda x: x.dtype.kind != "c")


def _typed(x: Any) -> Any:
    """Something of NumPy's that promotes as ``x`` does."""
    return x.dtype if type(x) is Array else WEAK[type(x)]() if type(x) in WEAK else x


implements(np.result_type, arrays=0)(lambda *items: np.result_type(*map(_typed, items)))
implements(np.can_cast, arrays=0)(
    lambda from_, to, casting="safe": np.can_cast(_typed(from_), to, casting)
)
implements(np.common_type, arrays=0)(
    lambda *arrays: np.common_type(*(np.empty(0, x.dtype) for x in arrays))
)


same_in_namespace("""
    astype broadcast_shapes expand_dims flip matrix_transpose moveaxis
    roll squeeze transpose tril triu
""")
implements(np.reshape)(
    lambda a, shape, order="C", *, copy=None: a.reshape(shape, order=order, copy=copy)
)
implements(np.ravel)(lambda a, order="C": a.ravel(order))
implements(np.swapaxes)(swapaxes)


@implements(np.rollaxis)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis = normalize_axis_index(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim)
    return xp.moveaxis(a, axis, start - (axis < start))


def at_least(x: Any, rank: int) -> Array:
    """An array with leading axes of size one added, up to this many axes."""
    x = as_array(x)
    return x if x.ndim >= rank else xp.reshape(x, (*[1] * (rank - x.ndim), *x.shape))


def at_least_3d(x: Any) -> Array:
    """An array with three axes or more; a matrix gets its third at the end."""
    x = at_least(x, 2)
    return x[..., None] if x.ndim == 2 else x


def _each(results: Any) -> Any:
    results = tuple(results)
    return results[0] if len(results) == 1 else results


implements(np.atleast_1d, arrays=0)(lambda *arrays: _each(at_least(x, 1) for x in arrays))
implements(np.atleast_2d, arrays=0)(lambda *arrays: _each(at_least(x, 2) for x in arrays))
implements(np.atleast_3d, arrays=0)(lambda *arrays: _each(map(at_least_3d, arrays)))
implements(np.broadcast_to)(
    lambda array, shape, subok=False: xp.broadcast_to(array, as_tuple(shape))
)
implements(np.broadcast_arrays, arrays=0)(
    lambda *arrays, subok=False: tuple(xp.broadcast_arrays(*map(as_array, arrays)))
)
implements(np.flipud)(lambda m: xp.flip(m, axis=0))
implements(np.fliplr)(lambda m: xp.flip(m, axis=1))


@implements(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = axes_of(m, axes)
    for _ in range(k % 4):
        m = swapaxes(xp.flip(m, axis=second), first, second)
    return m


@implements(sliding_window_view)
def _windows(
    x: Array, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Array:
    only_default(writeable=(writeable, False))
    return xp.sliding_window_view(x, window_shape, axis=axis)


@implements(np.diagonal)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A diagonal of two axes, which becomes the last axis."""
    if a.ndim < 2:
        raise ValueError(f"diagonal needs two axes or more, but the shape is {a.shape}")
    return norms.diagonal(xp.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return xp.sum(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)


@implements(np.diag)
def _diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError(f"diag takes a vector or a matrix, but the shape is {v.shape}")
    if v.ndim == 2:
        return diagonal(v, k)
    by_column = xp.pad(v, (max(k, 0), max(-k, 0)))
    chosen = xp.eye(by_column.shape[0], k=k, dtype=bool)
    return xp.where(chosen, by_column, xp.zeros((), dtype=v.dtype))


implements(np.diagflat)(lambda v, k=0: _diag(flattened(v), k))


@implements(np.resize)
def _resize(a: Array, new_shape: Any) -> Array:
    shape = as_tuple(new_shape)
    shape_of("resize", shape)
    if a.size == 0:
        return xp.zeros(shape, dtype=a.dtype)
    total = math.prod(shape)
    repeated = xp.tile(flattened(a), ((total + a.size - 1) // a.size,))
    return copy_of(xp.reshape(repeated[:total], shape))


@implements(np.apply_along_axis, arrays=0)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *arguments: Any, **options: Any) -> Array:
    rows = xp.moveaxis(as_array(arr), axis, -1)
    if rows.size == 0:
        raise ValueError("apply_along_axis cannot work on an empty array")
    batch = tuple(map(int, rows.shape[:-1]))
    results = xp.stack(
        [as_array(func1d(rows[i], *arguments, **options)) for i in np.ndindex(batch)]
    )
    results = xp.reshape(results, (*batch, *results.shape[1:]))
    start, own = normalize_axis_index(axis, rows.ndim), range(len(batch), results.ndim)
    return xp.moveaxis(results, tuple(own), tuple(range(start, start + len(own))))
