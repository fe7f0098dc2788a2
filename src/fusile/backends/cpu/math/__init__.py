"""Math functions on vectors of float32 and float64. docs/accuracy.md gives their errors."""

from __future__ import annotations

from collections.abc import Callable

from fusile.backends.cpu.math.exponentials import exp, exp2, expm1, sigmoid
from fusile.backends.cpu.math.hyperbolic import acosh, asinh, atanh, cosh, erf, sinh, tanh
from fusile.backends.cpu.math.logarithms import log, log1p, log2, log10, logaddexp
from fusile.backends.cpu.math.powers import cbrt, hypot, power
from fusile.backends.cpu.math.trigonometry import acos, asin, atan, atan2, cos, sin, tan
from fusile.backends.cpu.vectors import Vector

__all__ = ["FUNCTIONS", "power"]

# By the name of the primitive. `power` is apart, because it is also defined for integers.
FUNCTIONS: dict[str, Callable[..., Vector]] = {
    function.__name__: function
    for family in (
        (exp, exp2, expm1, sigmoid),
        (log, log2, log10, log1p, logaddexp),
        (sin, cos, tan, asin, acos, atan, atan2),
        (sinh, cosh, tanh, asinh, acosh, atanh, erf),
        (cbrt, hypot),
    )
    for function in family
}
