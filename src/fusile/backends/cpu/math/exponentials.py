"""Exponentials: ``exp(x) = 2**n * exp(r)``, where ``r = x - n * log(2)`` is small."""

from __future__ import annotations

import math

from fusile.backends.cpu.math import avx512, coefficients
from fusile.backends.cpu.math.floats import (
    at_least,
    at_most,
    exponent_bias,
    fraction_bits,
    horner,
    nearest_whole,
    polynomial,
    shift_right,
    subtract_multiple,
    with_exponent_field,
)
from fusile.backends.cpu.vectors import Vector, multiply_add, select

LN2 = math.log(2)


def reduce(x: Vector, offset: int) -> tuple[Vector, Vector, Vector]:
    """``r``, ``n``, and an integer whose last bits are ``n + offset``."""
    count, field = nearest_whole(x, 1 / LN2, offset)
    return subtract_multiple(x, count, coefficients.LN2[x.dtype.itemsize]), count, field


def scale(x: Vector, count: Vector, field: Vector) -> Vector:
    """``x * 2**count``, where ``field`` ends in ``count`` plus twice the exponent's bias.

    An underflow takes the processor twenty times as long, and masks of -inf or -1e9 are common, so
    results far below the subnormals become zero without one.
    """
    if avx512.is_available(x):
        return avx512.scale(select(count < -exponent_bias(x) - fraction_bits(x), 0, x), count)
    # Two factors reach the subnormals and infinity. At the lowest count both are exactly zero.
    half = shift_right(field, 1)
    return x * with_exponent_field(half) * with_exponent_field(field - half)


def clamp(x: Vector, unit: float = LN2) -> Vector:
    """``x`` within the range that `scale` covers, in which a doubling takes ``unit``."""
    bias = exponent_bias(x)
    x = at_most(x, (bias + 2) * unit)
    return x if avx512.is_available(x) else at_least(x, -2 * bias * unit)


def exp(x: Vector) -> Vector:
    """``e**x``."""
    rest, count, field = reduce(clamp(x), 2 * exponent_bias(x))
    return scale(polynomial(rest, coefficients.EXP, 1), count, field)


def decay(x: Vector, lowest: float) -> Vector:
    """``e**x`` for ``x <= 0`` or NaN, and zero under ``lowest``, which is above the subnormals.

    Its error is small beside 1, and grows to a few ULP for tiny results.
    """
    is_scaled = avx512.is_available(x)
    inside = x if is_scaled else at_least(x, lowest)
    count, field = nearest_whole(inside, 1 / LN2, exponent_bias(x))
    parts = [LN2] if x.function.target.has_fma else coefficients.LN2[x.dtype.itemsize]
    power = polynomial(subtract_multiple(inside, count, parts), coefficients.EXP, 1)
    power = select(x < lowest, 0, power)
    return avx512.scale(power, count) if is_scaled else power * with_exponent_field(field)


def precise_exp(x: Vector, low: Vector) -> Vector:
    """``e**(x + low)`` to within 1 ULP, for a tiny ``low``."""
    rest, count, field = reduce(clamp(x), 2 * exponent_bias(x))
    return scale(_small_expm1(rest + low) + 1, count, field)


def _small_expm1(x: Vector) -> Vector:
    return multiply_add(x * x, polynomial(x, coefficients.EXPM1), x)


def exp2(x: Vector) -> Vector:
    """``2**x``, exact for whole numbers."""
    x = clamp(x, 1)
    count, field = nearest_whole(x, 1, 2 * exponent_bias(x))
    return scale(polynomial(x - count, coefficients.EXP2, 1), count, field)


def expm1(x: Vector) -> Vector:
    """``e**x - 1``."""
    bias = exponent_bias(x)
    rest, _, field = reduce(at_least(at_most(x, (bias + 1.25) * LN2), -40), bias - 1)
    half = with_exponent_field(field)  # Half of 2**n, which itself may overflow.
    return unless_tiny(x, multiply_add(half, _small_expm1(rest), half - 0.5) * 2)


def unless_tiny(x: Vector, result: Vector) -> Vector:
    """``result``, but ``x`` itself where a function of slope 1 at zero cannot differ from it."""
    return select(abs(x) < 2.0 ** (-2 - fraction_bits(x)), x, result)


def sigmoid(x: Vector) -> Vector:
    """``1 / (1 + e**-x)``, with one division and a short polynomial."""
    bias = exponent_bias(x)
    rest, count, field = reduce(at_least(at_most(x, 40), -2 * bias * LN2), 2 * bias)
    # exp(r) = (even + r) / (even - r), where even = r * coth(r / 2).
    terms = [1, *coefficients.COTH[x.dtype.itemsize]]
    even = horner(rest * rest, [2 * term / 4**power for power, term in enumerate(terms)])
    above = scale(even + rest, count, field)
    return above / (above + (even - rest))
