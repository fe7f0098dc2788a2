"""Whole quotients and remainders, as NumPy defines them. No divisor can trap."""

from __future__ import annotations

import numpy as np

from fusile.backends.cpu.math.floats import (
    copysign,
    floor,
    fraction_bits,
    from_library,
    is_single,
    trunc,
    unless_hard,
)
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir.dtypes import float32, float64, int32, uint64

# It outweighs the four roundings in an estimate of a quotient.
_JUST_UNDER_ONE = 1 - 2.0**-50
# From here on a quotient has so few bits that one estimate is enough.
_LARGE_DIVISOR = 1 << 16


def trunc_divide(x: Vector, y: Vector) -> Vector:
    """The integer quotient, rounded towards zero."""
    return _divide_integers(x, y)[0]


def fmod(x: Vector, y: Vector) -> Vector:
    """The remainder that has the sign of ``x``."""
    return _float_fmod(x, y) if x.dtype.kind == "f" else _divide_integers(x, y)[1]


def floor_divide(x: Vector, y: Vector) -> Vector:
    """The quotient, rounded down."""
    if x.dtype.kind == "f":
        return _float_floor_divide(x, y)
    if (shift := _power_of_two(y)) is not None:
        return x >> shift
    quotient, rest = _divide_integers(x, y)
    return quotient if x.dtype.kind == "u" else quotient - _opposes(rest, y).to(x.dtype)


def remainder(x: Vector, y: Vector) -> Vector:
    """The remainder that has the sign of ``y``."""
    if (shift := _power_of_two(y)) is not None:
        return x & ((1 << shift) - 1)
    rest = fmod(x, y)
    if x.dtype.kind == "u":
        return rest
    rest = select(_opposes(rest, y), rest + y, rest)
    return copysign(rest, y) if x.dtype.kind == "f" else rest


def gcd(x: Vector, y: Vector) -> Vector:
    """The greatest common divisor, by Euclid's method in all lanes at once."""
    function, unsigned = x.function, np.dtype(f"u{x.dtype.itemsize}")
    larger, smaller = (function.variable(abs(each).bits_as(unsigned)) for each in (x, y))
    with function.repeat() as again:
        rest = _divide_integers(larger.value, smaller.value)[1]
        larger.value = select(smaller.value == 0, larger.value, smaller.value)
        smaller.value = rest
        again.value = (rest != 0).any()
    smaller.finish()
    return larger.finish().bits_as(x.dtype)


def _power_of_two(y: Vector) -> int | None:
    value = y.literal
    is_power = isinstance(value, int) and value > 0 and value.bit_count() == 1
    return int(value or 0).bit_length() - 1 if is_power else None


def _opposes(rest: Vector, y: Vector) -> Vector:
    if (y.literal or 0) > 0:
        return rest < 0
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def _divide_integers(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    if y.literal not in (None, 0, -1):
        quotient = _divide_exactly(x, y)
        return quotient, x - quotient * y
    # Dividing by 0 gives 0, and by -1 it negates, which may wrap: both multiply by the divisor.
    unsafe = (y == 0) if x.dtype.kind == "u" else (y == 0) | (y == -1)
    divisor = select(unsafe, 1, y)
    if x.lanes == 1:
        quotient = x // divisor
    elif x.dtype.itemsize == 8:
        quotient = _divide_wide(x, divisor)
    elif x.dtype.itemsize == 4:
        # No processor divides vectors of integers, but with bits to spare floats are exact.
        quotient = (x.to(float64) / divisor.to(float64)).to(x.dtype)
    else:
        quotient = (x.to(float32) / divisor.to(float32)).to(int32).to(x.dtype)
    return select(unsafe, -x & y, quotient), x - quotient * divisor


def _divide_wide(x: Vector, y: Vector) -> Vector:
    """Most 64-bit integers fit into a double too. The others take longer."""
    function, limit = x.function, 2.0**51
    dividend, divisor = x.to(float64), y.to(float64)
    is_hard = abs(dividend) > limit
    quotient = function.variable((select(is_hard, 0, dividend) / divisor).to(x.dtype))
    with function.when(is_hard.any(), rarely=True):
        quotient.value = _divide_exactly(x, y)
    return quotient.finish()


def _divide_exactly(x: Vector, y: Vector) -> Vector:
    """LLVM divides by a constant with a multiplication, but 64 bits only one lane at a time."""
    is_wide = x.dtype.itemsize == 8 and x.lanes > 1
    can_convert = "avx512dq" in x.function.target.features
    return _divide_by_estimates(x, y) if is_wide and can_convert else x // y


def _divide_by_estimates(x: Vector, y: Vector) -> Vector:
    """The quotient of 64-bit integers, rounded towards zero, from estimates in doubles.

    Neither estimate is too large. The first is right in 49 bits, and the second within one.
    """
    rest, divisor = abs(x).bits_as(uint64), abs(y).bits_as(uint64)
    inverse = _JUST_UNDER_ONE / divisor.to(float64)
    quotient = rest.like(0)
    for _ in range(1 if abs(y.literal or 0) >= _LARGE_DIVISOR else 2):
        estimate = (rest.to(float64) * inverse).to(uint64)
        quotient, rest = quotient + estimate, rest - estimate * divisor
    quotient = select(rest >= divisor, quotient + 1, quotient).bits_as(x.dtype)
    return quotient if x.dtype.kind == "u" else select((x ^ y) < 0, -quotient, quotient)


def _float_fmod(x: Vector, y: Vector) -> Vector:
    fused = x.function.target.has_fma
    if not fused and not is_single(x):
        return from_library("fmod", x, y)
    size, step = abs(x), abs(y)
    count = trunc(size / step)
    # The product must not be rounded. The count may be one too many.
    exact = x.dtype if fused else float64
    rest = multiply_add((-count).to(exact), step.to(exact), size.to(exact)).to(x.dtype)
    rest = select(size < step, size, select(rest < 0, rest + step, rest))
    return unless_hard(copysign(rest, x), count > 2.0 ** fraction_bits(x), "fmod", x, y)


def _float_floor_divide(x: Vector, y: Vector) -> Vector:
    rest = _float_fmod(x, y)
    nearly = (x - rest) / y
    nearly = select(_opposes(rest, y), nearly - 1, nearly)
    whole = floor(nearly)
    whole = select(nearly - whole > 0.5, whole + 1, whole)
    ratio = x / y
    return select(y == 0, ratio, copysign(whole, ratio))
