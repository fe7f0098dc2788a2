"""Math functions on vectors of float32 and float64."""

from __future__ import annotations

import functools

from fusile.backends.cpu.math.floats import from_library
from fusile.backends.cpu.vectors import Vector, select

FUNCTIONS = {
    name: functools.partial(from_library, name)
    for name in "cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh "
    "tanh asinh acosh atanh erf atan2 hypot".split()
}


def power(x: Vector, y: Vector) -> Vector:
    return from_library("pow", x, y)


def _sigmoid(x: Vector) -> Vector:
    small = from_library("exp", -abs(x))
    return select(x >= 0, 1, small) / (1 + small)


def _logaddexp(x: Vector, y: Vector) -> Vector:
    rest = from_library("log1p", from_library("exp", -abs(x - y)))
    return select(x == y, x + 0.6931471805599453, x.larger(y) + rest)


FUNCTIONS |= {"sigmoid": _sigmoid, "logaddexp": _logaddexp}
