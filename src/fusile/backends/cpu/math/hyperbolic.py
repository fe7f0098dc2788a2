"""The hyperbolic functions and their inverses, and erf, which is shaped like tanh."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusile.backends.cpu.math import avx512, coefficients
from fusile.backends.cpu.math.exponentials import LN2, reduce, unless_tiny
from fusile.backends.cpu.math.floats import (
    at_most,
    bits,
    copysign,
    exponent_bias,
    fraction_bits,
    from_bits,
    horner,
    is_single,
    nearest_whole,
    polynomial,
    with_exponent_field,
)
from fusile.backends.cpu.math.logarithms import log1p
from fusile.backends.cpu.vectors import Vector, multiply_add, select


def _growth(x: Vector, is_odd: bool) -> Vector:
    """sinh or cosh of ``abs(x) = n log(2) + r``, by the formula for a sum."""
    bias = exponent_bias(x)
    rest, _, field = reduce(at_most(abs(x), (bias + 2.25) * LN2), bias - 2)
    # A quarter of 2**n, which itself may overflow, and of 2**-n for as long as that matters.
    rising = with_exponent_field(field)
    falling = from_bits(((2 * bias - 4) << fraction_bits(x)) - bits(rising.smaller(2.0**40)))
    main, other = (rising - falling, rising + falling)[:: 1 if is_odd else -1]
    square = rest * rest
    sinh_rest = multiply_add(rest * square, polynomial(square, coefficients.SINH), rest)
    cosh_excess = square * polynomial(square, coefficients.COSH)
    return (main + multiply_add(other, sinh_rest, main * cosh_excess)) * 2


def sinh(x: Vector) -> Vector:
    """The hyperbolic sine."""
    return unless_tiny(x, copysign(_growth(x, is_odd=True), x))


def cosh(x: Vector) -> Vector:
    """The hyperbolic cosine."""
    return _growth(x, is_odd=False)


def _piecewise(x: Vector, slope: float, end: float, tables: Sequence[Sequence[float]]) -> Vector:
    """An odd float32 function from 32 quartics held in registers, which spares a division."""
    size = at_most(abs(x), end)
    index = bits(multiply_add(size, slope, 2.125)) >> 20
    centre, *terms = (avx512.look_up(table, index) for table in tables)
    return copysign(horner(size - centre, terms), x)


def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent."""
    if is_single(x) and avx512.is_available(x):
        return _piecewise(x, *coefficients.TANH_PIECES)
    size = at_most(abs(x), 20)
    count, field = nearest_whole(size, 2 / LN2, exponent_bias(x) - 1)
    rest = multiply_add(count, -LN2 / 2, size)
    # exp(2 size) = 2**n (even + rest) / (even - rest), where even = rest * coth(rest).
    even = polynomial(rest * rest, coefficients.COTH, 1)
    gain, total = with_exponent_field(field) - 0.5, even + rest
    return copysign(multiply_add(gain, total, rest) / multiply_add(gain, total, even), x)


def erf(x: Vector) -> Vector:
    """The error function."""
    if is_single(x) and avx512.is_available(x):
        return _piecewise(x, *coefficients.ERF_PIECES)
    size = at_most(abs(x), 4 if is_single(x) else 6)
    near = multiply_add(size, polynomial(size * size, coefficients.ERF), size)
    root = polynomial(size - 1, coefficients.ERF_TAIL)
    square = root * root
    return copysign(select(size < 1, near, multiply_add(-square, square, 1)), x)


def _log1p_or_twice(size: Vector, usual: Vector) -> Vector:
    """``log1p(usual)``, or ``log(2 * size)`` where that is the same and squares may overflow."""
    huge = size > 2.0 ** fraction_bits(size)
    return log1p(select(huge, size, usual), select(huge, size.like(1), 0))


def asinh(x: Vector) -> Vector:
    """The inverse hyperbolic sine."""
    excess = x * x / (1 + multiply_add(x, x, 1).intrinsic("sqrt"))
    return copysign(_log1p_or_twice(abs(x), abs(x) + excess), x)


def acosh(x: Vector) -> Vector:
    """The inverse hyperbolic cosine."""
    step = select(x < 1, math.nan, x - 1)
    return _log1p_or_twice(x, step + multiply_add(step, step, step + step).intrinsic("sqrt"))


def atanh(x: Vector) -> Vector:
    """The inverse hyperbolic tangent."""
    size = abs(x)
    # 2 size / (1 - size), with the rounding errors in the smaller term when size is small.
    excess = size * size / (1 - size)
    return copysign(log1p(select(size > 1, math.nan, (size + excess) * 2)) * 0.5, x)
