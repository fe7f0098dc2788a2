"""The parts of a float, and the small steps that every math function is made of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir.dtypes import float32, float64, int32, int64, uint32, uint64

# Numbers for each item size, as in `coefficients`.
Table = Mapping[int, Sequence[float]]
_LONGEST_CHAIN = 8


def is_single(x: Vector) -> bool:
    """Whether this is float32 rather than float64."""
    return x.dtype.itemsize == 4


def fraction_bits(x: Vector) -> int:
    """How many bits follow the binary point."""
    return 23 if is_single(x) else 52


def bits(x: Vector) -> Vector:
    """A float's bits, as a signed integer."""
    return x.bits_as(int32 if is_single(x) else int64)


def from_bits(x: Vector) -> Vector:
    """The float with these bits."""
    return x.bits_as(float32 if is_single(x) else float64)


def shift_right(x: Vector, count: int) -> Vector:
    """Shift zeros in. Before AVX-512, x86 cannot shift 64-bit lanes by their sign."""
    return (x.to(uint32 if is_single(x) else uint64) >> count).to(x.dtype)


def copysign(size: Vector, sign: Vector) -> Vector:
    """The size of one float with the sign of another."""
    return size.intrinsic("copysign", sign)


def negate_if_odd(x: Vector, count: Vector) -> Vector:
    """``x * (-1)**count``, for an integer of the same width."""
    return from_bits(bits(x) ^ (count << (x.dtype.itemsize * 8 - 1)))


def is_infinite(x: Vector) -> Vector:
    """Whether each lane is an infinity."""
    return abs(x) == np.inf


def at_most(x: Vector, limit: float) -> Vector:
    """A clamp from above that lets NaN through, in one instruction."""
    return x.like(limit).smaller(x)


def at_least(x: Vector, limit: float) -> Vector:
    """A clamp from below that lets NaN through, in one instruction."""
    return x.like(limit).larger(x)


def polynomial(x: Vector, table: Table, first: float | None = None) -> Vector:
    """The polynomial that a table holds for this dtype, ``P(x)``, or else ``first + x * P(x)``."""
    coefficients = [*([] if first is None else [first]), *table[x.dtype.itemsize]]
    if len(coefficients) <= _LONGEST_CHAIN:
        return horner(x, coefficients)
    # Two chains of half the length keep the processor busy. The terms that decide the rounding
    # error still come last.
    square = x * x
    rest = multiply_add(horner(square, coefficients[3::2]), x, horner(square, coefficients[2::2]))
    return horner(x, [*coefficients[:2], rest])


def horner(x: Vector, coefficients: Sequence[float | Vector]) -> Vector:
    """A polynomial by Horner's rule. The constant term comes first."""
    total, target = x.like(coefficients[-1]), x.function.target
    # Four registers side by side leave too few for the coefficients.
    is_crowded = target.is_early_zen and x.lanes == 4 * target.lanes(x.dtype)
    for done, coefficient in enumerate(reversed(coefficients[:-1]), 1):
        total = multiply_add(total, x, coefficient)
        if is_crowded and done % 3 == 0:
            total = total.in_step()
    return total


def exponent_bias(x: Vector) -> int:
    """What the exponent field holds for 1.0."""
    return 127 if is_single(x) else 1023


def rounder(x: Vector) -> float:
    """Adding this to a small float rounds it, and leaves the integer in the sum's last bits."""
    return 1.5 * 2.0 ** fraction_bits(x)


def nearest_whole(x: Vector, factor: float = 1, offset: int = 0) -> tuple[Vector, Vector]:
    """A small ``x * factor`` rounded: as a float, and plus ``offset`` in an integer's last bits."""
    shift = rounder(x) + offset
    total = x + shift if factor == 1 else multiply_add(x, factor, shift)
    return total - shift, bits(total)


def with_exponent_field(field: Vector) -> Vector:
    """The power of two whose exponent field is the last bits of an integer."""
    return from_bits(field << fraction_bits(field))


def subtract_multiple(x: Vector, count: Vector, parts: Sequence[float]) -> Vector:
    """``x - count * sum(parts)``, largest part first, so that what cancels is exact."""
    for part in parts:
        x = multiply_add(count, -part, x)
    return x


def exact_sum(large: Vector, small: Vector) -> tuple[Vector, Vector]:
    """A rounded sum and what it lost. The first operand is the larger in size, or zero."""
    total = large + small
    return total, small - (total - large)


def exact_product(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """A rounded float64 product and what it lost."""
    product = x * y
    if x.function.target.has_fma:
        return product, multiply_add(x, y, -product)
    # Heads of 26 bits, whose products need no rounding.
    x_head, y_head = (from_bits(bits(z) & -(1 << 27)) for z in (x, y))
    x_tail, y_tail = x - x_head, y - y_head
    return product, x_head * y_head - product + x_head * y_tail + x_tail * y


def _can_round(x: Vector) -> bool:
    target = x.function.target
    return not target.is_x86 or "sse4.1" in target.features


def rint(x: Vector) -> Vector:
    """The nearest whole number; ties go to the even one."""
    if _can_round(x):
        return x.intrinsic("rint")
    whole = 2.0 ** fraction_bits(x)  # Floats from here up have no fraction.
    return select(abs(x) < whole, copysign(abs(x) + whole - whole, x), x)


def floor(x: Vector) -> Vector:
    """Round down."""
    if _can_round(x):
        return x.intrinsic("floor")
    nearest = rint(x)
    return select(nearest > x, nearest - 1, nearest)


def ceil(x: Vector) -> Vector:
    """Round up."""
    return x.intrinsic("ceil") if _can_round(x) else -floor(-x)


def trunc(x: Vector) -> Vector:
    """Round towards zero."""
    return x.intrinsic("trunc") if _can_round(x) else copysign(floor(abs(x)), x)


def from_library(name: str, *operands: Vector) -> Vector:
    """A ``double`` function of the C library, called on one lane after another."""
    function, first = operands[0].function, operands[0]
    rooms = [function.stack(x.dtype, x.lanes) for x in operands]
    for room, x in zip(rooms, operands):
        room.store(x)
    lane = function.variable(0)
    with function.repeat() as again:
        arguments = [(room + lane.value).load().to(float64) for room in rooms]
        result = function.call(name, *arguments, returns=float64)
        (rooms[0] + lane.value).store(result.to(first.dtype))
        lane.value += 1
        again.value = lane.value < first.lanes
    lane.finish()
    return rooms[0].load(first.lanes)


def unless_hard(usual: Vector, hard: Vector, name: str, *operands: Vector) -> Vector:
    """``usual``, except in the rare ``hard`` lanes, which get the C library's answer."""
    function = usual.function
    result = function.variable(usual)
    with function.when(hard.any(), rarely=True):
        result.value = select(hard, from_library(name, *operands), usual)
    return result.finish()
