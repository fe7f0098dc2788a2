"""Roots, exponentials, logarithms and trigonometry. Integers become floats first."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind
from fusile.ops.arguments import finished
from fusile.ops.data_types import narrowed, widened
from fusile.ops.elementwise.logic import isfinite, not_equal
from fusile.ops.elementwise.loops import binary, promoted, unary

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "erf",
    "exp", "exp2", "expm1", "hypot", "log", "log10", "log1p", "log2", "logaddexp", "rsqrt",
    "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh",
]  # fmt: skip


def sqrt(x: Any, /) -> Array:
    """The square root."""
    return unary(p.sqrt, np.sqrt, x)


def rsqrt(x: Any, /) -> Array:
    """One over the square root."""
    x = promoted(np.sqrt, x, "rsqrt")
    return finished(narrowed(binary(p.divide, np.divide, 1, sqrt(widened(x))), x))


def cbrt(x: Any, /) -> Array:
    """The real cube root."""
    return unary(p.cbrt, np.cbrt, x)


def hypot(x1: Any, x2: Any, /) -> Array:
    """``sqrt(x1**2 + x2**2)``, without overflow on the way."""
    return binary(p.hypot, np.hypot, x1, x2)


def exp(x: Any, /) -> Array:
    """``e`` to the power ``x``."""
    return unary(p.exp, np.exp, x)


def exp2(x: Any, /) -> Array:
    """Two to the power ``x``."""
    return unary(p.exp2, np.exp2, x)


def expm1(x: Any, /) -> Array:
    """``exp(x) - 1``, accurate near zero."""
    x = promoted(np.expm1, x)
    result = bind(p.expm1, x)
    if x.dtype.kind == "c":
        # NumPy's formula makes NaNs of infinities; `exp` has the values that the standard asks for.
        is_usual = bind(p.bitwise_and, isfinite(x), not_equal(x, 0))
        result = bind(p.select, is_usual, result, binary(p.subtract, np.subtract, exp(x), 1))
    return finished(result)


def log(x: Any, /) -> Array:
    """The natural logarithm."""
    return unary(p.log, np.log, x)


def log2(x: Any, /) -> Array:
    """The logarithm to base two."""
    return unary(p.log2, np.log2, x)


def log10(x: Any, /) -> Array:
    """The logarithm to base ten."""
    return unary(p.log10, np.log10, x)


def log1p(x: Any, /) -> Array:
    """``log(1 + x)``, accurate near zero."""
    return unary(p.log1p, np.log1p, x)


def logaddexp(x1: Any, x2: Any, /) -> Array:
    """``log(exp(x1) + exp(x2))``, without overflow on the way."""
    return binary(p.logaddexp, np.logaddexp, x1, x2)


def sin(x: Any, /) -> Array:
    """The sine of an angle in radians."""
    return unary(p.sin, np.sin, x)


def cos(x: Any, /) -> Array:
    """The cosine of an angle in radians."""
    return unary(p.cos, np.cos, x)


def tan(x: Any, /) -> Array:
    """The tangent of an angle in radians."""
    return unary(p.tan, np.tan, x)


def asin(x: Any, /) -> Array:
    """The inverse sine, in radians."""
    return unary(p.asin, np.asin, x)


def acos(x: Any, /) -> Array:
    """The inverse cosine, in radians."""
    return unary(p.acos, np.acos, x)


def atan(x: Any, /) -> Array:
    """The inverse tangent, in radians."""
    return unary(p.atan, np.atan, x)


def atan2(x1: Any, x2: Any, /) -> Array:
    """The angle of the point ``(x2, x1)``, from ``-pi`` to ``pi``."""
    return binary(p.atan2, np.atan2, x1, x2)


def sinh(x: Any, /) -> Array:
    """The hyperbolic sine."""
    return unary(p.sinh, np.sinh, x)


def cosh(x: Any, /) -> Array:
    """The hyperbolic cosine."""
    return unary(p.cosh, np.cosh, x)


def tanh(x: Any, /) -> Array:
    """The hyperbolic tangent."""
    return unary(p.tanh, np.tanh, x)


def asinh(x: Any, /) -> Array:
    """The inverse hyperbolic sine."""
    return unary(p.asinh, np.asinh, x)


def acosh(x: Any, /) -> Array:
    """The inverse hyperbolic cosine."""
    return unary(p.acosh, np.acosh, x)


def atanh(x: Any, /) -> Array:
    """The inverse hyperbolic tangent."""
    return unary(p.atanh, np.atanh, x)


def erf(x: Any, /) -> Array:
    """The error function of a real number."""
    return unary(p.erf, np.cbrt, x)


def sigmoid(x: Any, /) -> Array:
    """The logistic function ``1 / (1 + exp(-x))`` of a real number."""
    return unary(p.sigmoid, np.cbrt, x)
