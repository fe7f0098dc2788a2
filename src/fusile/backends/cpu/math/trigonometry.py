"""The circular functions and their inverses."""

from __future__ import annotations

import math

from fusile.backends.cpu.math import coefficients
from fusile.backends.cpu.math.floats import (
    at_least,
    at_most,
    bits,
    copysign,
    is_single,
    nearest_whole,
    negate_if_odd,
    polynomial,
    subtract_multiple,
    unless_hard,
)
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir.dtypes import float64


def _subtract_turns(x: Vector, count: Vector, unit: float = 1) -> Vector:
    """``x - count * unit * pi``, accurate even beside a multiple of pi."""
    if x.function.target.has_fma:
        return subtract_multiple(x, count, [unit * p for p in coefficients.PI[x.dtype.itemsize]])
    parts = [unit * part for part in coefficients.SHORT_PI[8][: 2 if is_single(x) else 4]]
    return subtract_multiple(x.to(float64), count.to(float64), parts).to(x.dtype)


def _unless_huge(result: Vector, name: str, x: Vector) -> Vector:
    """Arguments for which `_subtract_turns` has too few bits of pi go to the C library."""
    limit = 2.0**17 if is_single(x) else 2.0**40 if x.function.target.has_fma else 2.0**20
    return unless_hard(result, abs(x) > limit, name, x)


def _sine(x: Vector) -> Vector:
    """The sine, up to a quarter turn."""
    square = x * x
    # Adding zero makes the factor +0.0 for a zero, whose sign then survives.
    result = multiply_add(x, polynomial(square, coefficients.SIN, 0), x)
    # Rounding can carry a peak just past 1, which would turn a later acos or sqrt into NaN.
    return at_least(at_most(result, 1), -1)


def sin(x: Vector) -> Vector:
    """The sine."""
    count, parity = nearest_whole(x, 1 / math.pi)
    return _unless_huge(negate_if_odd(_sine(_subtract_turns(x, count)), parity), "sin", x)


def cos(x: Vector) -> Vector:
    """The cosine, as the sine of ``abs(x) + pi / 2``."""
    count, parity = nearest_whole(multiply_add(abs(x), 1 / math.pi, 0.5))
    rest = _subtract_turns(abs(x), count - 0.5)
    return _unless_huge(negate_if_odd(_sine(rest), parity), "cos", x)


def tan(x: Vector) -> Vector:
    """The tangent. An odd number of quarter turns makes it minus the cotangent."""
    count, parity = nearest_whole(x, 2 / math.pi)
    rest = _subtract_turns(x, count, 0.5)
    even = polynomial(rest * rest, coefficients.COT, 1)
    odd = (parity & 1) != 0
    return _unless_huge(select(odd, -even, rest) / select(odd, rest, even), "tan", x)


def _arcsine_parts(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Whether ``abs(x)`` is small, ``s``, and ``asin(t) / t - 1``.

    ``t`` is ``x`` if that is small. If not it is ``s``, for ``acos(abs(x)) = 2 asin(s)``.
    """
    folded = multiply_add(abs(x), -0.5, 0.5)
    square = (x * x).smaller(folded)
    excess = square * polynomial(square, coefficients.ASIN)
    return abs(x) < 0.5, folded.intrinsic("sqrt"), excess


def asin(x: Vector) -> Vector:
    """The inverse sine."""
    small, root, excess = _arcsine_parts(x)
    chord = select(small, abs(x), root * -2)
    return copysign(multiply_add(chord, excess, select(small, chord, chord + math.pi / 2)), x)


def acos(x: Vector) -> Vector:
    """The inverse cosine."""
    small, root, excess = _arcsine_parts(x)
    chord = select(small, -x, copysign(root + root, x))
    start = select(small, math.pi / 2, select(x < 0, x.like(math.pi), 0))
    return start + multiply_add(chord, excess, chord)


def _angle(up: Vector, across: Vector) -> Vector:
    """The angle of a point in the first quadrant."""
    steep = up > across
    slope = select(steep, across, up) / select(steep, up, across)
    square = slope * slope
    angle = multiply_add(slope * square, polynomial(square, coefficients.ATAN), slope)
    # The diagonal is exact, and includes the point where both are infinite.
    return select(up == across, math.pi / 4, select(steep, math.pi / 2 - angle, angle))


def atan(x: Vector) -> Vector:
    """The inverse tangent."""
    return copysign(_angle(abs(x), x.like(1)), x)


def atan2(y: Vector, x: Vector) -> Vector:
    """The angle of the point (x, y)."""
    angle = select(abs(x) + abs(y) == 0, 0, _angle(abs(y), abs(x)))
    return copysign(select(bits(x) < 0, math.pi - angle, angle), y)
