"""Powers and roots."""

from __future__ import annotations

import math

from fusile.backends.cpu.math import coefficients, exponentials
from fusile.backends.cpu.math.floats import (
    at_least,
    at_most,
    copysign,
    exact_product,
    exact_sum,
    exponent_bias,
    horner,
    is_infinite,
    is_single,
    nearest_whole,
    polynomial,
    rint,
    with_exponent_field,
)
from fusile.backends.cpu.math.logarithms import split
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir.dtypes import float32, float64


def power(x: Vector, y: Vector) -> Vector:
    """``x**y``, with C's special cases. A result that the dtype can hold is exact."""
    size = abs(x)
    result = _single_power(size, y) if is_single(x) else _double_power(size, y)
    result = select((y == 0) | (size == 1), 1, result)
    if (x.literal or 0) > 0:
        return result
    whole, half = rint(y) == y, y * 0.5
    result = select(whole & (rint(half) != half), copysign(result, x), result)
    return select(~whole & (x < 0) & (x > -math.inf), math.nan, result)


def _single_power(x: Vector, y: Vector) -> Vector:
    count, mantissa = split(x)
    step = (mantissa - 1).to(float64)
    logarithm = multiply_add(step, polynomial(step, coefficients.WIDE_LOG2), count.to(float64))
    exponent = at_least(at_most(logarithm * y.to(float64), 200), -200)
    whole, field = nearest_whole(exponent, 1, exponent_bias(exponent))
    fraction = polynomial(exponent - whole, coefficients.WIDE_EXP2, 1)
    return (fraction * with_exponent_field(field)).to(float32)


def _double_power(x: Vector, y: Vector) -> Vector:
    # An error in the exponent is magnified up to 700 times, so it is carried in two floats.
    logarithm, logarithm_low = _precise_log(x)
    exponent, low = exact_product(logarithm, y)
    low = select(abs(exponent) < 1000, multiply_add(logarithm_low, y, low), 0)
    exponent = exponentials.clamp(exponent)
    count, field = nearest_whole(exponent, 1 / exponentials.LN2, 2 * exponent_bias(x))
    ln2, ln2_low = coefficients.LN2[8]
    rest, low = multiply_add(count, -ln2, exponent), multiply_add(count, -ln2_low, low)
    head, lost = exact_sum(x.like(1), rest)
    tail = multiply_add(rest * rest, polynomial(rest, coefficients.EXPM1), lost)
    return exponentials.scale(head + multiply_add(head + tail, low, tail), count, field)


def _precise_log(x: Vector) -> tuple[Vector, Vector]:
    """``log(x)`` to about 64 bits, as a sum. ``log(m) = 2 atanh(s)`` for ``s = (m-1) / (m+1)``."""
    count, mantissa = split(x)
    step = mantissa - 1
    divisor, divisor_low = exact_sum(x.like(2), step)
    reciprocal = 1 / divisor
    ratio = step * reciprocal
    back, back_low = exact_product(ratio, divisor)
    ratio_low = multiply_add(-ratio, divisor_low, step - back - back_low) * reciprocal

    square, square_low = exact_product(ratio, ratio)
    cube, cube_low = exact_product(square, ratio)
    third = cube * (1 / 3)
    third_low = (multiply_add(square_low, ratio, cube_low) + (cube - 2 * third - third)) * (1 / 3)
    # The slope of atanh carries the ratio's low part.
    low = multiply_add(ratio_low, horner(square, [1, 1, 1]), third_low)
    low = multiply_add(cube * square, polynomial(square, coefficients.ATANH_PRECISE), low)
    half, lost = exact_sum(ratio, third)
    half, low = exact_sum(half, low + lost)

    ln2, ln2_low = coefficients.LN2[8]
    total, lost = exact_sum(count * ln2, half + half)
    return total, multiply_add(count, ln2_low, multiply_add(low, 2, lost))


def cbrt(x: Vector) -> Vector:
    """The cube root: a rough polynomial, and one step of Newton's method."""
    count, mantissa = split(abs(x))
    third, field = nearest_whole(count, 1 / 3, exponent_bias(x))
    spare = multiply_add(third, -3, count)  # -1, 0 or 1.

    def to_the_spare(base: float) -> Vector:
        return horner(spare, [1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1])

    root = polynomial(mantissa, coefficients.CBRT) * to_the_spare(2 ** (1 / 3))
    square = root * root
    root -= multiply_add(square, root, -mantissa * to_the_spare(2)) / (square * 3)
    return select(abs(count) < math.inf, copysign(root * with_exponent_field(field), x), x)


def hypot(x: Vector, y: Vector) -> Vector:
    """``sqrt(x*x + y*y)``, scaled where the squares would overflow or vanish."""
    limit, factor = (2.0**50, 2.0**90) if is_single(x) else (2.0**400, 2.0**700)
    squares = multiply_add(x, x, y * y)
    result = x.function.variable(squares.intrinsic("sqrt"))
    is_usual = (squares < limit**2) & ((squares > 4 / limit**2) | ((x == 0) & (y == 0)))
    with x.function.when(~is_usual.all(), rarely=True):
        result.value = _scaled_hypot(x, y, limit, factor)
    return result.finish()


def _scaled_hypot(x: Vector, y: Vector, limit: float, factor: float) -> Vector:
    size = abs(x).larger(abs(y))
    huge, tiny = size > limit, size < 1 / limit
    there = select(huge, 1 / factor, select(tiny, x.like(factor), 1))
    back = select(huge, factor, select(tiny, x.like(1 / factor), 1))
    across, up = x * there, y * there
    length = multiply_add(across, across, up * up).intrinsic("sqrt") * back
    return select(is_infinite(x) | is_infinite(y), math.inf, length)
