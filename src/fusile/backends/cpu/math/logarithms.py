"""Logarithms: ``log(x) = n * log(2) + log(m)``, where ``m = x / 2**n`` is near 1."""

from __future__ import annotations

import math

from fusile.backends.cpu.math import avx512, coefficients
from fusile.backends.cpu.math.exponentials import LN2, precise_exp
from fusile.backends.cpu.math.floats import (
    Table,
    bits,
    copysign,
    exponent_bias,
    fraction_bits,
    from_bits,
    is_single,
    nearest_whole,
    polynomial,
    rounder,
    shift_right,
)
from fusile.backends.cpu.vectors import Vector, multiply_add, select


def split(x: Vector) -> tuple[Vector, Vector]:
    """``n``, and ``m`` between the roots of 1/2 and 2. If log(x) is not finite, ``n`` is that."""
    function = x.function
    count, mantissa = map(function.variable, _split_normal(x))
    normal = (x >= 2.0 ** (1 - exponent_bias(x))) & (x < math.inf)
    with function.when(~normal.all(), rarely=True):
        lifted, moved = _split_normal(x * 2.0**60)
        special = select(x == 0, -math.inf, select(x > 0, x, math.nan))
        subnormal = select((x > 0) & (x < 1), lifted - 60, special)
        count.value = select(normal, count.value, subnormal)
        mantissa.value = select(normal, mantissa.value, moved)
    return count.finish(), mantissa.finish()


def _split_normal(x: Vector) -> tuple[Vector, Vector]:
    width, bias = fraction_bits(x), exponent_bias(x)
    lowest = ((bias - 2) << width) + int(2**0.5 * 2**width)  # The bits of the root of 1/2.
    above = bits(x) - lowest
    mantissa = from_bits((above & ((1 << width) - 1)) + lowest)
    if is_single(x):
        return (above >> width).to(x.dtype), mantissa
    # Before AVX-512 nothing converts int64 lanes, so put the integer in a float's last bits.
    field = shift_right(above + (bias << width), width)
    return from_bits(field | bits(x.like(rounder(x)))) - (rounder(x) + bias), mantissa


def _curvature(step: Vector) -> Vector:
    """``log(1 + step) - step``."""
    if is_single(step):
        return step * step * polynomial(step, coefficients.LOG)
    # log(1 + step) = 2 atanh(ratio), and 2 ratio = step - ratio * step.
    ratio = step / (step + 2)
    square = ratio * ratio
    return ratio * multiply_add(square + square, polynomial(square, coefficients.ATANH), -step)


def log(x: Vector) -> Vector:
    """The natural logarithm."""
    if avx512.is_available(x):
        return _log_by_table(x)
    count, mantissa = split(x)
    step = mantissa - 1
    return multiply_add(count, LN2, step + _curvature(step))


def _log_by_table(x: Vector) -> Vector:
    mantissa = avx512.mantissa(x)
    count = avx512.exponent(x) - avx512.exponent(mantissa)
    _, index = nearest_whole(mantissa, 20)
    reciprocal = avx512.look_up(coefficients.LOG_RECIPROCALS[x.dtype.itemsize], index)
    offset = avx512.look_up(coefficients.LOG_OFFSETS[x.dtype.itemsize], index)
    step = multiply_add(mantissa, reciprocal, -1)
    slope = polynomial(step, coefficients.LOG_NEAR_ONE, 1)
    return multiply_add(step, slope, multiply_add(count, LN2, offset))


def _in_base(mantissa: Vector, factor: Table) -> Vector:
    high, low = factor[mantissa.dtype.itemsize]
    step = mantissa - 1
    return multiply_add(step, high, multiply_add(_curvature(step), high, step * low))


def log2(x: Vector) -> Vector:
    """The logarithm to base 2, exact for its powers."""
    count, mantissa = split(x)
    return count + _in_base(mantissa, coefficients.LOG2_E)


def log10(x: Vector) -> Vector:
    """The logarithm to base 10, exact for its powers."""
    count, mantissa = split(x)
    high, low = coefficients.LOG10_2[x.dtype.itemsize]
    rest = multiply_add(count, low, _in_base(mantissa, coefficients.LOG10_E))
    return multiply_add(count, high, rest)


def log1p(x: Vector, doublings: Vector | None = None) -> Vector:
    """``log(1 + x)``, or ``log((1 + x) * 2**doublings)``."""
    total = x + 1
    count, mantissa = split(total)
    # What the sum lost, to first order. It is NaN where the result is infinite, hence the clamp.
    lost = ((x - (total - 1)) / total).smaller(1)
    step = mantissa - 1
    count = count if doublings is None else count + doublings
    return copysign(multiply_add(count, LN2, step + (_curvature(step) + lost)), x)


def logaddexp(x: Vector, y: Vector) -> Vector:
    """``log(e**x + e**y)``."""
    larger, smaller = x.larger(y), y.smaller(x)
    gap = select(x == y, 0, smaller - larger)  # Equal infinities have no difference.
    # The exponential magnifies what the subtraction lost, which is NaN beside an infinity.
    lost = smaller - gap - larger
    return larger + log1p(precise_exp(gap, select(abs(lost) < 1e-3, lost, 0)))
