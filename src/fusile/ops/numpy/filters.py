"""Convolution and correlation of 1-d arrays, as weighted sums over sliding windows."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.lazy.concrete import known_value
from fusile.ops.linear_algebra import promoted
from fusile.ops.numpy.registry import implements, is_inexact
from fusile.ops.numpy.shapes import at_least


@implements(np.convolve, arrays=2)
def _convolve(a: Array, v: Array, mode: str = "full") -> Array:
    signal, kernel = promoted("convolve", at_least(a, 1), at_least(v, 1))
    if signal.ndim != 1 or kernel.ndim != 1 or signal.size == 0 or kernel.size == 0:
        raise ValueError("convolve and correlate take 1-d arrays that are not empty")
    signal, kernel = (kernel, signal) if kernel.size > signal.size else (signal, kernel)
    length = kernel.size
    widths = {"full": (length - 1,) * 2, "same": (length // 2, (length - 1) // 2), "valid": (0, 0)}
    if mode not in widths:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    (before, after), weights = widths[mode], xp.conj(kernel[::-1])
    # Zeros can stand for what lies past the ends only if no weight would turn them into NaN.
    if mode == "valid" or _is_surely_finite(kernel) or not before:
        return xp.vecdot(weights, _windows(signal, length, (before, after)))
    head = _overhanging(signal[: length - 1], weights, (before, 0))
    tail = [_overhanging(signal[1 - length :], weights, (0, after))] if after else []
    return xp.concat([head, xp.vecdot(weights, xp.sliding_window_view(signal, length)), *tail])


def _is_surely_finite(x: Array) -> bool:
    if not is_inexact(x):
        return True
    known = known_value(x)
    return known is not None and bool(np.isfinite(known).all())


def _windows(x: Array, length: Any, widths: tuple[Any, Any]) -> Array:
    return xp.sliding_window_view(xp.pad(x, widths), length)


def _overhanging(end: Array, weights: Array, widths: tuple[Any, Any]) -> Array:
    """The weighted sums of the windows that reach past an end of a signal."""
    is_inside = _windows(xp.ones_like(end, dtype=dtypes.bool_), weights.size, widths)
    return xp.vecdot(xp.where(is_inside, weights, 0), _windows(end, weights.size, widths))


@implements(np.correlate, arrays=2)
def _correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = at_least(a, 1), xp.conj(at_least(v, 1))
    return _convolve(v, a[::-1], mode)[::-1] if v.size > a.size else _convolve(a, v[::-1], mode)
