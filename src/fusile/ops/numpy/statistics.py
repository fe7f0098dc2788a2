"""Quantiles, averages, covariances and histograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fusile import dims
from fusile import ops as xp
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.lazy.concrete import data_size
from fusile.ops.arguments import finished
from fusile.ops.manipulation import flattened
from fusile.ops.numpy.reductions import fold
from fusile.ops.numpy.registry import (
    NotCoveredError,
    axes_of,
    implements,
    inexact,
    is_inexact,
    only_default,
    reject,
)
from fusile.ops.numpy.shapes import at_least
from fusile.ops.operands import WEAK, as_array, cast, promote_types

_ROUNDINGS = {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.round}


def _order_statistic(
    a: Array, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool
) -> Array:
    """Quantiles, by sorting. The axes of ``q`` come first in the result."""
    only_default(method=(method, "linear", "midpoint", "median", *_ROUNDINGS))
    axes = axes_of(a, axis)
    kept = [i for i in range(a.ndim) if i not in axes]
    length = math.prod(a.shape[i] for i in axes)
    if a.dtype.kind == "c" or dims.decide(dims.as_size(length), "=="):
        raise NotCoveredError("complex numbers or an empty axis")
    batch = tuple(a.shape[i] for i in kept)
    rows = xp.sort(xp.reshape(xp.permute_dims(a, (*kept, *axes)), (*batch, length)))
    fractions = as_array(q)
    if method not in _ROUNDINGS:
        rows = inexact(rows)
        rows = rows if type(q) in WEAK else cast(rows, promote_types(rows.dtype, fractions.dtype))
    wanted = cast(flattened(fractions), dtypes.float64)
    valid = (wanted >= 0) & (wanted <= 1)
    reject(~valid, "quantiles must lie between 0 and 1, and percentiles between 0 and 100")
    last: Any = length - 1
    if skips_nan and is_inexact(a):
        last = xp.maximum(xp.count_nonzero(~xp.isnan(rows), axis=-1, keepdims=True) - 1, 0)
    # A traced fraction that is out of range raises IndexError when the function runs.
    positions = xp.broadcast_to(xp.where(valid, wanted * last, length), (*batch, wanted.size))
    result = _interpolated(rows, positions, method)
    if is_inexact(a) and not skips_nan:
        result = xp.where(xp.isnan(rows[..., -1:]), math.nan, result)
    if keepdims:
        batch = tuple(1 if i in axes else size for i, size in enumerate(a.shape))
    result = xp.reshape(xp.moveaxis(result, -1, 0), (*fractions.shape, *batch))
    return finished(cast(result, rows.dtype))


def _interpolated(rows: Array, positions: Array, method: str) -> Array:
    def at(rounded: Array) -> Array:
        return xp.take_along_axis(rows, cast(rounded, dtypes.int64), axis=-1)

    if method in _ROUNDINGS:
        return at(_ROUNDINGS[method](positions))
    below, above = at(xp.floor(positions)), at(xp.ceil(positions))
    if dtypes.is_half(rows.dtype):
        below, above = cast(below, dtypes.float32), cast(above, dtypes.float32)
    share = cast(positions - xp.floor(positions), below.dtype)
    if method != "linear":
        return xp.where(share == 0, below, (below + above) / 2)
    # Stepping from the nearer end keeps the result between the two.
    gap = above - below
    return xp.where(share < 0.5, below + gap * share, above - gap * (1 - share))


def _register_quantiles(median: Any, quantile: Any, percentile: Any, skips_nan: bool) -> None:
    @implements(median)
    def _median(
        a: Array, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        return _order_statistic(a, 0.5, axis, "median", keepdims, skips_nan)

    @implements(quantile)
    def _quantile(
        a: Array,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        return _order_statistic(a, q, axis, method, keepdims, skips_nan)

    @implements(percentile)
    def _percentile(
        a: Array, q: Any, axis: Any = None, *, weights: Any = None, **options: Any
    ) -> Array:
        only_default(weights=(weights, None))
        return _quantile(a, (q if type(q) in WEAK else as_array(q)) / 100, axis, **options)


_register_quantiles(np.median, np.quantile, np.percentile, skips_nan=False)
_register_quantiles(np.nanmedian, np.nanquantile, np.nanpercentile, skips_nan=True)


@implements(np.average)
def _average(
    a: Array,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    axes = axes_of(a, axis)
    if weights is None:
        result = xp.mean(a, axis=axes, keepdims=keepdims)
        total = xp.full_like(result, math.prod(a.shape[i] for i in axes))
        return (result, finished(total)) if returned else result
    weights = as_array(weights)
    if weights.ndim != a.ndim or weights.shape != a.shape:
        if axis is None:
            raise TypeError("average: axis is needed when the shapes of a and weights differ")
        if weights.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(f"average: the weights {weights.shape} do not match the axes {axes}")
        weights = xp.permute_dims(weights, tuple(map(axes.index, sorted(axes))))
        weights = xp.reshape(weights, tuple(n if i in axes else 1 for i, n in enumerate(a.shape)))
    weights = cast(weights, promote_types(inexact(a).dtype, weights.dtype))
    total = xp.sum(weights, axis=axes, keepdims=keepdims)
    result = xp.sum(a * weights, axis=axes, keepdims=keepdims) / total
    return (result, finished(total + xp.zeros_like(result))) if returned else result


@implements(np.cov)
def _cov(
    m: Array,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    tables = [m] if y is None else [m, as_array(y)]
    if any(x.ndim > 2 for x in tables):
        raise ValueError("cov takes arrays with at most two axes")
    dtype = promote_types(dtypes.float64, *(x.dtype for x in tables)) if dtype is None else dtype
    variables = [x.T if x.ndim == 2 and not rowvar else at_least(x, 2) for x in tables]
    data = xp.astype(xp.concat(variables), dtype)
    data = data - xp.mean(data, axis=1, keepdims=True)
    freedom = data.shape[1] - (int(not bias) if ddof is None else ddof)
    freedom = dims.symbolic(dims.maximum(dims.as_size(freedom), 0))
    return xp.squeeze(data @ xp.conj(data).T / freedom)


@implements(np.corrcoef)
def _corrcoef(x: Array, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    covariance = _cov(x, y, rowvar, dtype=dtype)
    if covariance.dtype.kind == "c":
        raise NotCoveredError("complex numbers")
    if covariance.ndim == 0:
        return covariance / covariance
    spread = xp.sqrt(xp.einsum("ii->i", covariance))
    return xp.clip(covariance / spread[:, None] / spread, -1, 1)


def _tally(bins: Array, weights: Array | None, length: Any) -> Array:
    updates = xp.ones(bins.shape, dtype=dtypes.int64) if weights is None else weights
    totals = xp.zeros((length,), dtype=updates.dtype)
    bins, updates = xp.broadcast_arrays(bins, updates)
    return bind(primitives.scatter, totals, updates, bins, axes=(0,), combine="add")


def _weights_like(name: str, x: Array, weights: Any) -> Array | None:
    if weights is None:
        return None
    weights = as_array(weights)
    if weights.ndim != x.ndim or not all(
        dims.require(dims.as_size(a - b), "==") for a, b in zip(weights.shape, x.shape)
    ):
        raise ValueError(f"{name}: the weights {weights.shape} must have the shape {x.shape}")
    return flattened(weights)


@implements(np.bincount)
def _bincount(x: Array, /, weights: Any = None, minlength: Any = 0) -> Array:
    if x.dtype.kind not in "biu":
        raise TypeError(f"bincount takes integers, not {x.dtype}; convert them with astype")
    if x.ndim != 1 or minlength < 0:
        raise ValueError("bincount takes a 1-d array, and a minlength that is not negative")
    given, x, weights = x, cast(x, dtypes.int64), _weights_like("bincount", x, weights)
    reject(x < 0, "bincount takes no negative values")
    length = data_size(xp.maximum(fold("maximum", x, initial=-1) + 1, minlength))
    weights = None if weights is None else cast(weights, dtypes.float64)
    if given.dtype.kind == "u" and given.dtype.itemsize < 8:
        return _tally(given, weights, length)
    # A traced negative value raises IndexError, instead of counting from the end.
    return _tally(xp.where(x < 0, length, x), weights, length)


@implements(np.histogram_bin_edges)
def _edges(a: Array, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    if isinstance(bins, str):
        raise NotCoveredError(f"bins={bins!r}")
    if not isinstance(bins, int | np.integer):
        edges = as_array(bins)
        if edges.ndim != 1:
            raise NotCoveredError("bins that are neither an int nor 1-d")
        reject(edges[:-1] > edges[1:], "histogram: the bins must increase monotonically")
        return edges
    if bins < 1:
        raise ValueError(f"histogram: the number of bins must be positive, not {bins}")
    if range is None:
        range = (0, 1) if dims.decide(dims.as_size(a.size), "==") else (xp.min(a), xp.max(a))
    low, high = (inexact(as_array(x)) for x in range)
    reject(
        ~(xp.isfinite(low + high) & (low <= high)), "histogram: the range must be finite and rise"
    )
    margin = cast(xp.where(low == high, 0.5, 0.0), low.dtype)
    return xp.linspace(low - margin, high + margin, bins + 1, dtype=inexact(a).dtype)


@implements(np.histogram)
def _histogram(
    a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    weights = _weights_like("histogram", a, weights)
    a, edges = flattened(a), _edges(a, bins, range)
    count = edges.shape[0] - 1
    inside = (a >= edges[0]) & (a <= edges[-1])
    if isinstance(bins, int | np.integer):
        # Equal bins need no search: guess, then correct the rounding against the edges.
        scaled = xp.where(inside, a - edges[0], 0) / (edges[-1] - edges[0]) * count
        guess = xp.clip(cast(scaled, dtypes.int64), 0, count - 1)
        found = guess - (a < edges[guess]) + (a >= edges[guess + 1])
    else:
        found = xp.searchsorted(edges, a, side="right") - 1
    spare = xp.where(inside, xp.minimum(found, count - 1), count)
    totals = _tally(spare, weights, count + 1)[:count]
    if density:
        totals = totals / cast(edges[1:] - edges[:-1], dtypes.float64) / xp.sum(totals)
    return totals, edges


@implements(np.digitize, arrays=2)
def _digitize(x: Array, bins: Array, right: bool = False) -> Array:
    if bins.ndim != 1:
        raise ValueError(f"digitize: the bins must be 1-d, not of the shape {bins.shape}")
    falls = xp.any(bins[:-1] > bins[1:])
    reject(falls & xp.any(bins[:-1] < bins[1:]), "digitize: the bins must only rise or only fall")
    found = xp.searchsorted(xp.where(falls, bins[::-1], bins), x, side="left" if right else "right")
    return finished(xp.where(falls, bins.shape[0] - found, found))
