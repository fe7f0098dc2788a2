"""Sums, extrema, moments and running totals, and their forms that skip NaN."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fusile import dims
from fusile import ops as xp
from fusile.ir import DType, dtypes, primitives
from fusile.lazy.array import Array, bind, spec_of
from fusile.ops.arguments import finished
from fusile.ops.numpy.registry import (
    NotCoveredError,
    along,
    axes_of,
    implements,
    inexact,
    is_inexact,
    reject,
    same_in_namespace,
)
from fusile.ops.operands import as_array, cast, promote_types

_IDENTITIES = {"add": 0, "multiply": 1, "logical_and": True, "logical_or": False}
_ON_BOOLEANS = {"bitwise_and": "logical_and", "bitwise_or": "logical_or"}
_EXTREMA = {"maximum": xp.max, "minimum": xp.min}


def fold(
    name: str,
    x: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    """``reduce`` of the ufunc with this name."""
    name = _ON_BOOLEANS.get(name, name) if x.dtype == dtypes.bool_ else name
    axes = () if x.ndim == 0 and axis in (0, -1) else axes_of(x, axis)
    x = x if dtype is None else cast(x, dtypes.as_dtype(dtype))
    if name in ("fmax", "fmin"):
        extremum = "maximum" if name == "fmax" else "minimum"
        return _nan_extremum(extremum, x, axes, keepdims=keepdims, initial=initial, where=where)
    if name == "logaddexp" and initial is None and where is True:
        return _log_sum_exp(cast(x, promote_types(x.dtype, dtypes.float16)), axes, keepdims)
    if name not in _IDENTITIES and name not in _EXTREMA:
        raise NotCoveredError
    if where is not True:
        if name in _EXTREMA and initial is None:
            raise ValueError(f"{name} has no identity, so where= needs initial= too")
        x = xp.where(_mask(where, x), x, _constant(_IDENTITIES.get(name, initial), x.dtype))
    if name in _EXTREMA:
        if initial is not None and not dims.decide(dims.as_size(_length(x, axes)), "!="):
            # An axis may be empty, so the initial value goes in as an element.
            after = tuple(int(axis in axes) for axis in range(x.ndim))
            first = _constant(initial, x.dtype)
            x = bind(primitives.pad, x, first, before=(0,) * x.ndim, after=after)
        result = _EXTREMA[name](x, axis=axes, keepdims=keepdims)
    elif name in ("add", "multiply"):
        result = (xp.sum if name == "add" else xp.prod)(
            x, axis=axes, dtype=dtype, keepdims=keepdims
        )
    else:
        result = (xp.all if name == "logical_and" else xp.any)(x, axis=axes, keepdims=keepdims)
    if initial is None:
        return result
    return getattr(xp, name)(result, _constant(initial, result.dtype))


def accumulate(name: str, x: Array, axis: Any = None, dtype: Any = None) -> Array:
    """``accumulate`` of the ufunc with this name."""
    x, axis = along(x, axis if x.ndim else None)
    if name in ("add", "multiply"):
        return (xp.cumulative_sum if name == "add" else xp.cumulative_prod)(
            x, axis=axis, dtype=dtype
        )
    if name in ("logical_and", "logical_or"):
        name, x = "minimum" if name == "logical_and" else "maximum", cast(x, dtypes.bool_)
    if name not in _EXTREMA:
        raise NotCoveredError
    x = x if dtype is None else cast(x, dtypes.as_dtype(dtype))
    return bind(primitives.accumulate, x, axis=axis, operator=name)


def _constant(value: Any, dtype: DType) -> Array:
    return xp.asarray(value, dtype=dtype)


def _mask(where: Any, x: Array) -> Array:
    return xp.broadcast_to(cast(as_array(where), dtypes.bool_), x.shape)


def _length(x: Array, axes: tuple[int, ...]) -> Any:
    return dims.symbolic(dims.product([spec_of(x).shape[axis] for axis in axes]))


def _log_sum_exp(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    peak = fold("maximum", x, axes, keepdims=True, initial=-math.inf)
    shift = bind(primitives.stop_gradient, xp.where(xp.isfinite(peak), peak, 0))
    result = xp.log(xp.sum(xp.exp(x - shift), axis=axes, keepdims=True)) + shift
    return result if keepdims else finished(xp.squeeze(result, axes))


def _without_nan(x: Array, replacement: Any) -> Array:
    return xp.where(xp.isnan(x), replacement, x) if is_inexact(x) else x


def _present(x: Array, where: Any) -> Any:
    """Which elements count, for a function that skips NaN."""
    if not is_inexact(x):
        return where
    return ~xp.isnan(x) if where is True else ~xp.isnan(x) & _mask(where, x)


def _nan_extremum(name: str, x: Array, axis: Any, **options: Any) -> Array:
    if not is_inexact(x):
        return fold(name, x, axis, **options)
    result = fold(
        name, _without_nan(x, -math.inf if name == "maximum" else math.inf), axis, **options
    )
    if options.get("initial") is not None:
        return result
    empty = xp.all(xp.isnan(x), axis=axes_of(x, axis), keepdims=options.get("keepdims", False))
    return finished(xp.where(empty, math.nan, result))


def _register_fold(name: str, plain: Any, skipping: Any, running: Any, both: Any) -> None:
    identity = _IDENTITIES[name]
    implements(plain)(lambda a, *others, **options: fold(name, a, *others, **options))
    implements(running)(lambda a, axis=None, dtype=None: accumulate(name, a, axis, dtype))
    implements(skipping)(
        lambda a, *others, **options: fold(name, _without_nan(a, identity), *others, **options)
    )
    implements(both)(
        lambda a, axis=None, dtype=None: accumulate(name, _without_nan(a, identity), axis, dtype)
    )


_register_fold("add", np.sum, np.nansum, np.cumsum, np.nancumsum)
_register_fold("multiply", np.prod, np.nanprod, np.cumprod, np.nancumprod)
implements(np.max, np.amax)(lambda a, axis=None, **options: fold("maximum", a, axis, **options))
implements(np.min, np.amin)(lambda a, axis=None, **options: fold("minimum", a, axis, **options))
implements(np.nanmax)(lambda a, axis=None, **options: fold("fmax", a, axis, **options))
implements(np.nanmin)(lambda a, axis=None, **options: fold("fmin", a, axis, **options))
implements(np.all)(lambda a, axis=None, **options: fold("logical_and", a, axis, **options))
implements(np.any)(lambda a, axis=None, **options: fold("logical_or", a, axis, **options))
same_in_namespace("argmax argmin count_nonzero cumulative_prod cumulative_sum")


@implements(np.ptp)
def _ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return fold("maximum", a, axis, keepdims=keepdims) - fold("minimum", a, axis, keepdims=keepdims)


def _nan_position(find: Any, worst: float, a: Array, axis: Any, keepdims: bool) -> Array:
    if not is_inexact(a):
        return find(a, axis=axis, keepdims=keepdims)
    empty = xp.all(xp.isnan(a), axis=axis, keepdims=keepdims)
    reject(empty, "All-NaN slice encountered")
    # Under jit the data is not known yet, so such a slice indexes out of range when it runs.
    zero = xp.take(xp.zeros(1, dtype=dtypes.int64), empty)
    return finished(find(_without_nan(a, worst), axis=axis, keepdims=keepdims) + zero)


@implements(np.nanargmax)
def _nanargmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _nan_position(xp.argmax, -math.inf, a, axis, keepdims)


@implements(np.nanargmin)
def _nanargmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _nan_position(xp.argmin, math.inf, a, axis, keepdims)


def _working(a: Array, dtype: Any) -> tuple[Array, DType]:
    """The operand of a moment in the dtype to compute in, and the dtype of the result."""
    a = inexact(a) if dtype is None else cast(a, dtypes.as_dtype(dtype))
    return cast(a, dtypes.float32) if dtypes.is_half(a.dtype) else inexact(a), a.dtype


def _masked_mean(x: Array, axis: Any, where: Any, keepdims: bool, ddof: Any = 0) -> Array:
    count = fold("add", _mask(where, x), axis, keepdims=keepdims) - ddof
    total = fold("add", x, axis, keepdims=keepdims, where=where)
    return total / cast(xp.maximum(count, 0), dtypes.real_part(x.dtype))


@implements(np.mean)
def mean(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    """The mean of the elements that ``where`` selects."""
    if where is True and dtype is None:
        return xp.mean(a, axis=axes_of(a, axis), keepdims=keepdims)
    x, result = _working(a, dtype)
    return finished(cast(_masked_mean(x, axis, where, keepdims), result))


@implements(np.nanmean)
def _nanmean(
    a: Array, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any
) -> Array:
    return mean(a, axis, dtype, where=_present(a, where), **options)


def _spread(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    root: bool,
    skips_nan: bool,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Array:
    """A variance, or with ``root`` a standard deviation."""
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction mean the same; pass only one of them")
    ddof = ddof if correction is None else correction
    where = _present(a, where) if skips_nan else where
    if where is True and dtype is None and mean is None:
        return (xp.std if root else xp.var)(
            a, axis=axes_of(a, axis), correction=ddof, keepdims=keepdims
        )
    x, result = _working(a, dtype)
    centre = _masked_mean(x, axis, where, keepdims=True) if mean is None else mean
    # Selecting before squaring keeps a skipped NaN out of the derivative too.
    deviations = abs(xp.where(_mask(where, x), x - centre, 0))
    variance = _masked_mean(deviations * deviations, axis, where, keepdims, ddof)
    if skips_nan:
        variance = xp.where(
            fold("add", _mask(where, x), axis, keepdims=keepdims) > ddof, variance, math.nan
        )
    return finished(cast(xp.sqrt(variance) if root else variance, dtypes.real_part(result)))


def _register_spread(original: Any, **fixed: Any) -> None:
    implements(original)(functools.partial(_spread, **fixed))


_register_spread(np.var, root=False, skips_nan=False)
_register_spread(np.std, root=True, skips_nan=False)
_register_spread(np.nanvar, root=False, skips_nan=True)
_register_spread(np.nanstd, root=True, skips_nan=True)
