"""Making arrays. NumPy dispatches few of these; the stand-in sends the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.ops.arguments import as_tuple
from fusile.ops.data_types import copy_of
from fusile.ops.numpy.dispatch import is_supported
from fusile.ops.numpy.registry import NotCoveredError, implements
from fusile.ops.numpy.shapes import at_least
from fusile.ops.operands import as_array, cast, promote_types


def _dtype(dtype: Any, default: Any = None) -> Any:
    if dtype is None:
        return default
    if not is_supported(dtype):
        raise NotCoveredError(f"dtype={dtype!r}")
    return dtypes.as_dtype(dtype)


# The layout in memory is the compiler's choice, so `order` has no effect in this file.


@implements(np.array, arrays=0)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = None,
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    result = xp.asarray(object, dtype=_dtype(dtype), copy=copy)
    return at_least(copy_of(result) if result._scalar else result, ndmin)


@implements(np.asarray, np.asanyarray, arrays=0)
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    return _array(a, dtype, copy=copy)


implements(np.ascontiguousarray, np.asfortranarray, arrays=0)(
    lambda a, dtype=None: _array(a, dtype, copy=None, ndmin=1)
)
implements(np.require, arrays=0)(lambda a, dtype=None, requirements=None: _asarray(a, dtype))
implements(np.copy)(lambda a, order="K", subok=False: copy_of(a))


@implements(np.full, arrays=0)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = None, *, device: Any = None
) -> Array:
    value = _array(fill_value, dtype)
    _dtype(value.dtype)
    return copy_of(xp.broadcast_to(value, as_tuple(shape)))


@implements(np.full_like)
def _full_like(
    a: Array,
    fill_value: Any,
    dtype: Any = None,
    order: Any = None,
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    return _full(a.shape if shape is None else shape, fill_value, _dtype(dtype, a.dtype))


def _register_filled(plain: Any, like: Any, value: int) -> None:
    @implements(plain, arrays=0)
    def _filled(shape: Any, dtype: Any = None, order: Any = None, *, device: Any = None) -> Array:
        return xp.full(as_tuple(shape), value, dtype=_dtype(dtype, dtypes.float64))

    implements(like)(lambda a, *others, **options: _full_like(a, value, *others, **options))


_register_filled(np.zeros, np.zeros_like, 0)
_register_filled(np.empty, np.empty_like, 0)
_register_filled(np.ones, np.ones_like, 1)


@implements(np.eye, arrays=0)
def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = None, *, device: Any = None
) -> Array:
    return xp.eye(N, M, k=k, dtype=_dtype(dtype))


implements(np.identity, arrays=0)(lambda n, dtype=None: _eye(n, dtype=dtype))


@implements(np.tri, arrays=0)
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(xp.arange(N)[:, None] + k >= xp.arange(N if M is None else M), _dtype(dtype))


@implements(np.arange, arrays=0)
def _arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Array:
    return xp.arange(start, stop, 1 if step is None else step, dtype=_dtype(dtype))


@implements(np.linspace, arrays=0)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    points = xp.linspace(start, stop, num, dtype=_dtype(dtype), endpoint=endpoint)
    points = xp.moveaxis(points, 0, axis)
    if not retstep:
        return points
    intervals = num - 1 if endpoint else num
    return points, xp.subtract(stop, start) / (intervals if intervals > 0 else np.nan)


@implements(np.logspace, arrays=0)
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if as_array(base).ndim:
        raise NotCoveredError("several bases")
    powers = xp.pow(base, _linspace(start, stop, num, endpoint, axis=axis))
    return cast(powers, _dtype(dtype, powers.dtype))


@implements(np.geomspace, arrays=2)
def _geomspace(
    start: Array,
    stop: Array,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    if "c" in (start.dtype.kind, stop.dtype.kind):
        raise NotCoveredError("complex numbers")
    start, stop = (cast(x, dtypes.float64) for x in xp.broadcast_arrays(start, stop))
    sign = xp.sign(start)
    points = sign * _logspace(xp.log10(start * sign), xp.log10(stop * sign), num, endpoint)
    index = xp.arange(num)[(..., *[None] * start.ndim)]
    points = xp.where(index == 0, start, xp.where((index == num - 1) & endpoint, stop, points))
    return xp.moveaxis(cast(points, _dtype(dtype, points.dtype)), 0, axis)


@implements(np.vander)
def _vander(x: Array, N: Any = None, increasing: bool = False) -> Array:
    if x.ndim != 1:
        raise ValueError(f"vander takes a 1-d array, but the shape is {x.shape}")
    x = cast(x, promote_types(x.dtype, dtypes.int64))
    factors = xp.where(xp.arange(x.shape[0] if N is None else N) == 0, 1, x[:, None])
    powers = xp.cumulative_prod(factors, axis=1)
    return powers if increasing else powers[:, ::-1]
