"""Elementwise functions that are not ufuncs, comparisons, differences and interpolation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusile import dims
from fusile import ops as xp
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.lazy.tracing import is_tracing
from fusile.ops.arguments import finished
from fusile.ops.data_types import copy_of
from fusile.ops.manipulation import flattened
from fusile.ops.numpy.dispatch import store
from fusile.ops.numpy.registry import (
    NotCoveredError,
    axes_of,
    implements,
    inexact,
    is_inexact,
    part,
    same_in_namespace,
)
from fusile.ops.operands import array_or_number, as_array, cast, merge_shapes, promote_types


@implements(np.clip)
def _clip(
    a: Array, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Array:
    return xp.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


same_in_namespace("diff imag real round")
implements(np.around)(xp.round)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    def cleaned(values: Array) -> Array:
        largest = float(xp.finfo(values.dtype).max)
        result = xp.where(xp.isnan(values), nan, values)
        result = xp.where(values == math.inf, largest if posinf is None else posinf, result)
        result = xp.where(values == -math.inf, -largest if neginf is None else neginf, result)
        return cast(result, values.dtype)

    if x.dtype.kind == "c":
        result = bind(primitives.make_complex, cleaned(x.real), cleaned(x.imag))
    else:
        result = cleaned(x) if is_inexact(x) else copy_of(x)
    return finished(result) if copy else store(x, result)


implements(np.isreal)(lambda x: x.imag == 0)
implements(np.iscomplex)(lambda x: x.imag != 0)
implements(np.isposinf)(lambda x: xp.isinf(x) & ~xp.signbit(x))
implements(np.isneginf)(lambda x: xp.isinf(x) & xp.signbit(x))
implements(np.fix)(lambda x: xp.trunc(x))
implements(np.angle)(lambda z, deg=False: xp.atan2(z.imag, z.real) * (180 / math.pi if deg else 1))


@implements(np.sinc)
def _sinc(x: Array) -> Array:
    angle = xp.where(x == 0, 1, x) * math.pi
    return finished(xp.where(x == 0, 1, xp.sin(angle) / angle))


@implements(np.isclose, arrays=0)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    a, b = array_or_number(a), array_or_number(b)
    b = inexact(b) if type(b) is Array else b * 1.0
    a = a if Array in (type(a), type(b)) else as_array(a)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & xp.isfinite(b)) | (a == b)
    return close | (xp.isnan(a) & xp.isnan(b)) if equal_nan else close


def _verdict(agreement: Array) -> Any:
    """Whether all agree: a Python bool as in NumPy, except where only an array can hold it."""
    return xp.all(agreement) if is_tracing() else bool(xp.all(agreement))


@implements(np.allclose, arrays=0)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _verdict(_isclose(a, b, rtol, atol, equal_nan))


@implements(np.array_equal, arrays=2)
def _array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Any:
    if a1.ndim != a2.ndim or a1.shape != a2.shape:
        return False
    return _verdict((a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2)


@implements(np.array_equiv, arrays=2)
def _array_equiv(a1: Array, a2: Array) -> Any:
    return merge_shapes(a1._spec.shape, a2._spec.shape) is not None and _verdict(a1 == a2)


@implements(np.ediff1d)
def _ediff1d(ary: Array, to_end: Any = None, to_begin: Any = None) -> Array:
    pieces = (to_begin, xp.diff(flattened(ary)), to_end)
    return xp.concat([xp.asarray(x, dtype=ary.dtype) for x in pieces if x is not None], axis=None)


@implements(np.gradient)
def _gradient(f: Array, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    axes = axes_of(f, axis)
    if len(spacings) <= 1 and not (spacings and as_array(spacings[0]).ndim):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("gradient takes no spacing, one number, or a spacing for each axis")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    slopes = [_slope(inexact(f), *pair, edge_order) for pair in zip(axes, spacings)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    if not dims.require(dims.as_size(f.shape[axis]) - edge_order - 1, ">="):
        raise ValueError(f"gradient needs at least {edge_order + 1} elements along axis {axis}")
    spacing = array_or_number(spacing)
    if type(spacing) is Array and spacing.ndim:
        if spacing.shape != (f.shape[axis],):
            raise ValueError(f"gradient: the coordinates must be 1-d and as long as axis {axis}")
        steps = xp.diff(inexact(spacing))[(..., *[None] * (f.ndim - 1 - axis))]
        chords = xp.diff(f, axis=axis) / steps
        # The weight of the earlier of the two chords that meet at a point.
        weights = steps[1:] / (steps[1:] + steps[:-1])
        inner = weights * part(chords, axis, None, -1) + (1 - weights) * part(chords, axis, 1)
    else:
        chords = xp.diff(f, axis=axis) / spacing
        inner = (part(f, axis, 2) - part(f, axis, None, -2)) / (2.0 * spacing)
    first, last = part(chords, axis, None, 1), part(chords, axis, -1)
    if edge_order == 2:
        # A parabola's chord has the mean of the slopes at its two ends.
        first, last = 2 * first - part(inner, axis, None, 1), 2 * last - part(inner, axis, -1)
    return cast(xp.concat([first, inner, last], axis=axis), f.dtype)


@implements(np.trapezoid)
def _trapezoid(y: Array, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    position = normalize_axis_index(axis, y.ndim)
    if x is not None and (x := as_array(x)).ndim == 1:
        dx = xp.diff(x)[(..., *[None] * (y.ndim - 1 - position))]
    elif x is not None:
        dx = xp.diff(x, axis=axis)
    return xp.sum(dx * (part(y, position, 1) + part(y, position, None, -1)) / 2.0, axis=axis)


@implements(np.unwrap)
def _unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Array:
    if not is_inexact(p) and not isinstance(period, float):
        raise NotCoveredError("integers")
    p, half = inexact(p), period / 2
    steps = xp.diff(p, axis=axis)
    wrapped = (steps + half) % period - half
    wrapped = xp.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = xp.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    return p + xp.cumulative_sum(jumps, axis=axis, include_initial=True)


@implements(np.interp, arrays=3)
def _interp(x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None) -> Array:
    return _piecewise_linear(x, xp, fp, left, right)


def _piecewise_linear(x: Array, knots: Array, values: Array, left: Any, right: Any) -> Array:
    if knots.ndim != 1 or knots.shape != values.shape or knots.size == 0:
        raise ValueError("interp: xp and fp must be 1-d, equally long and not empty")
    x, knots = cast(x, dtypes.float64), cast(knots, dtypes.float64)
    values = cast(values, promote_types(values.dtype, dtypes.float64))
    after = xp.searchsorted(knots, x, side="right")
    lower, upper = xp.maximum(after - 1, 0), xp.minimum(after, knots.size - 1)
    width = xp.where(lower == upper, 1, knots[upper] - knots[lower])
    slope = (values[upper] - values[lower]) / width
    line, mirrored = (slope * (x - knots[end]) + values[end] for end in (lower, upper))
    # From an infinite knot or value, the line can only be followed from its other end.
    line = xp.where(xp.isnan(line), mirrored, line)
    exact = (lower == upper) | (x == knots[lower]) | (values[lower] == values[upper])
    result = xp.where(xp.isnan(x), x, xp.where(exact, values[lower], line))
    result = result if left is None else xp.where(x < knots[0], left, result)
    return finished(result if right is None else xp.where(x > knots[-1], right, result))


@implements(np.polyval, arrays=2)
def _polyval(p: Array, x: Array) -> Array:
    result = xp.zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result
