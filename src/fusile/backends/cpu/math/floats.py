"""The parts of a float, and the small steps that every math function is made of."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir.dtypes import float32, float64, int32, int64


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


def copysign(size: Vector, sign: Vector) -> Vector:
    """The size of one float with the sign of another."""
    return size.intrinsic("copysign", sign)


def flip_sign(x: Vector, other: Vector) -> Vector:
    """``x``, negated where ``other`` has its sign bit set."""
    return from_bits(bits(x) ^ (bits(other) & (1 << (x.dtype.itemsize * 8 - 1))))


def is_infinite(x: Vector) -> Vector:
    """Whether each lane is an infinity."""
    return abs(x) == np.inf


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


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
