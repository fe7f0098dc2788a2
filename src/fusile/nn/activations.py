"""Activation functions, and the same as layers."""

from __future__ import annotations

import math
from typing import Any

import fusile as fx
from fusile.lazy.array import Array
from fusile.nn.module import Module
from fusile.ops.operands import as_array


def relu(x: Any) -> Array:
    """``max(x, 0)``. Its derivative at 0 is 0."""
    x = as_array(x)
    return fx.where(x <= 0, 0, x)


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Array:
    """``x`` above zero, and ``negative_slope * x`` elsewhere."""
    x = as_array(x)
    return fx.where(x > 0, x, negative_slope * x)


def elu(x: Any, alpha: float = 1.0) -> Array:
    """``x`` above zero, and ``alpha * (exp(x) - 1)`` elsewhere."""
    x = as_array(x)
    # The inner `where` keeps an overflow in the unused branch out of the gradient.
    return fx.where(x > 0, x, alpha * fx.expm1(fx.where(x > 0, 0, x)))


def gelu(x: Any, approximate: str = "none") -> Array:
    """``x`` times the normal distribution function of ``x``, exact or by ``"tanh"``."""
    x = as_array(x)
    if approximate == "none":
        return 0.5 * x * (1 + fx.erf(x * math.sqrt(0.5)))
    if approximate == "tanh":
        return 0.5 * x * (1 + fx.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    raise ValueError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")


def silu(x: Any) -> Array:
    """``x * sigmoid(x)``."""
    x = as_array(x)
    return x * fx.sigmoid(x)


def softplus(x: Any) -> Array:
    """``log(1 + exp(x))``, without overflow."""
    return fx.logaddexp(as_array(x), 0.0)


class ReLU(Module):
    """`relu` as a layer."""

    forward = staticmethod(relu)


class SiLU(Module):
    """`silu` as a layer."""

    forward = staticmethod(silu)


class Tanh(Module):
    """The hyperbolic tangent as a layer."""

    forward = staticmethod(fx.tanh)


class Sigmoid(Module):
    """The logistic function as a layer."""

    forward = staticmethod(fx.sigmoid)


class LeakyReLU(Module):
    """`leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Any) -> Array:
        """Apply the function."""
        return leaky_relu(x, self.negative_slope)


class GELU(Module):
    """`gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Any) -> Array:
        """Apply the function."""
        return gelu(x, self.approximate)
