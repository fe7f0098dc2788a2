"""Code for the elementwise primitives. The hard ones are in ``math/``."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from fusile.backends.cpu import math
from fusile.backends.cpu.conversions import convert
from fusile.backends.cpu.inline import inline
from fusile.backends.cpu.math import division, floats
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import DType, Primitive, dtypes
from fusile.ir import primitives as p
from fusile.ir.primitive import PRIMITIVES

_RULES: dict[Primitive, Callable[..., Vector]] = {
    p.negative: operator.neg,
    p.absolute: abs,
    p.invert: operator.invert,
    p.subtract: operator.sub,
    p.divide: operator.truediv,
    p.bitwise_and: operator.and_,
    p.bitwise_or: operator.or_,
    p.bitwise_xor: operator.xor,
    p.equal: operator.eq,
    p.not_equal: operator.ne,
    p.less: operator.lt,
    p.less_equal: operator.le,
    p.select: select,
    p.convert: convert,
    p.bitcast: Vector.bits_as,
    p.stop_gradient: lambda x: x,
    p.floor: floats.floor,
    p.ceil: floats.ceil,
    p.trunc: floats.trunc,
    p.rint: floats.rint,
    p.copysign: floats.copysign,
    p.signbit: lambda x: floats.bits(x) < 0,
    p.isnan: lambda x: x != x,
    p.isinf: floats.is_infinite,
    p.isfinite: lambda x: abs(x) < np.inf,
    p.sqrt: lambda x: x.intrinsic("sqrt"),
    p.floor_divide: division.floor_divide,
    p.trunc_divide: division.trunc_divide,
    p.remainder: division.remainder,
    p.fmod: division.fmod,
    p.gcd: division.gcd,
    **{PRIMITIVES[name]: function for name, function in math.FUNCTIONS.items()},
}
for _primitive, _emit in _RULES.items():
    inline(_primitive)(_emit)


@inline(p.add)
def add(x: Vector, y: Vector) -> Vector:
    """The sum; for bools, either."""
    return x | y if x.dtype.kind == "b" else x + y


@inline(p.multiply)
def multiply(x: Vector, y: Vector) -> Vector:
    """The product; for bools, both."""
    return x & y if x.dtype.kind == "b" else x * y


@inline(p.maximum)
def maximum(x: Vector, y: Vector) -> Vector:
    """The larger, or NaN if either is."""
    return x | y if x.dtype.kind == "b" else _extreme(x, y, Vector.larger, operator.le)


@inline(p.minimum)
def minimum(x: Vector, y: Vector) -> Vector:
    """The smaller, or NaN if either is."""
    return x & y if x.dtype.kind == "b" else _extreme(x, y, Vector.smaller, operator.ge)


def _extreme(
    x: Vector,
    y: Vector,
    pick: Callable[[Vector, Vector], Vector],
    loses: Callable[[Vector, Vector], Vector],
) -> Vector:
    # `pick` is one instruction. It gives its second operand for a NaN, and for 0.0 against -0.0.
    if x.dtype.kind != "f" or _is_number(x):
        return pick(x, y)
    if _is_number(y):
        return pick(y, x) if y.literal else select(loses(x, y), y, x)
    return select(x != x, x, pick(x, y))


def _is_number(x: Vector) -> bool:
    return x.literal is not None and not np.isnan(x.literal)


@inline(p.sign)
def _sign(x: Vector) -> Vector:
    if x.dtype.kind == "f":
        return select(x > 0, 1, select(x < 0, -1, abs(x)))
    return x.smaller(1) if x.dtype.kind == "u" else x.smaller(1).larger(-1)


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


@inline(p.left_shift)
def _left_shift(x: Vector, count: Vector) -> Vector:
    return select(count.to(_unsigned(x.dtype)) < x.dtype.itemsize * 8, x << count, 0)


@inline(p.right_shift)
def _right_shift(x: Vector, count: Vector) -> Vector:
    width = x.dtype.itemsize * 8
    if x.dtype.kind == "u":
        return select(count < width, x >> count, 0)
    return x >> count.to(_unsigned(x.dtype)).smaller(width - 1).to(x.dtype)


@inline(p.power)
def _power(x: Vector, y: Vector) -> Vector:
    exponent = y.literal
    if x.dtype.kind != "f":
        known = exponent is not None and exponent >= 0
        return _known_power(x, int(exponent or 0)) if known else _integer_power(x, y)
    if exponent in (0, 1, 2, 3, 4):  # Beyond these, the rounding errors add up to too much.
        return _known_power(x, int(exponent))
    if exponent == -1:
        return 1 / x
    # NumPy also takes a root for a scalar exponent, although -inf and -0.0 then differ from C.
    return x.intrinsic("sqrt") if exponent == 0.5 else math.power(x, y)


def _known_power(x: Vector, exponent: int) -> Vector:
    if exponent < 2:
        return x if exponent else x.like(1)
    root = _known_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _integer_power(x: Vector, y: Vector) -> Vector:
    function = x.function
    # Without a sign, even a negative exponent runs out of bits.
    exponent = function.variable(y.to(_unsigned(y.dtype)))
    square, result = function.variable(x), function.variable(x.like(1))
    with function.repeat() as again:
        odd = (exponent.value & 1) != 0
        result.value = select(odd, result.value * square.value, result.value)
        square.value = square.value * square.value
        exponent.value = exponent.value >> 1
        again.value = (exponent.value != 0).any()
    exponent.finish()
    square.finish()
    return result.finish()


@inline(p.nextafter)
def _nextafter(x: Vector, y: Vector) -> Vector:
    integer = np.dtype(f"i{x.dtype.itemsize}")
    start, goal = (convert(z, dtypes.float32) if dtypes.is_half(z.dtype) else z for z in (x, y))
    here, there = x.bits_as(integer), y.bits_as(integer)
    outwards = (start < goal) ^ (here < 0)
    moved = here + select(outwards, here.like(1), -1)
    moved = select(start == 0, (there & np.iinfo(integer).min) | 1, moved)
    moved = select((start < goal) | (start > goal), moved, there)
    if x.dtype == dtypes.float16:  # Between the two zeros, NumPy's float16 alone stays put.
        moved = select(start == goal, here, moved)
    return select(start != start, here, moved).bits_as(x.dtype)
