"""Activation functions and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from fusile import ops as xp
from fusile.lazy.array import Array
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import axis_of, choose, positions, widened
from fusile.onnx.ops.reductions import log_sum_exp_parts
from fusile.onnx.table import lowers
from fusile.ops.operands import cast


def _activation(*operators: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Like `lowers`, for a formula that is rounded to its operand's dtype only at the end."""

    def register(formula: Callable[..., Array]) -> Callable[..., Array]:
        @lowers(*operators)
        @functools.wraps(formula)
        def lowering(x: Array, *others: Any, **attributes: Any) -> Array:
            return cast(formula(widened(x), *others, **attributes), x.dtype)

        return lowering

    return register


@lowers("Relu")
def relu(x: Array) -> Array:
    # Unlike `maximum`, this has the derivative 0 at 0, as the frameworks that export it do.
    return xp.where(x <= 0, 0, x)


@_activation("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    return xp.where(x < 0, x * alpha, x)


@lowers("PRelu")
def parametric_relu(x: Array, slope: Array) -> Array:
    return xp.where(x < 0, x * slope, x)


@lowers("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x > alpha, x, 0)


@_activation("Elu")
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(xp.minimum(x, 0)), x)


@_activation("Celu")
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    return xp.where(x < 0, alpha * xp.expm1(xp.minimum(x, 0) / alpha), x)


@_activation("Selu")
def selu(x: Array, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Array:
    return gamma * elu(x, alpha=alpha)


@_activation("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return xp.clip(alpha * x + beta, 0, 1)


@_activation("HardSwish")
def hard_swish(x: Array) -> Array:
    return x * hard_sigmoid(x, alpha=1 / 6)


@_activation("Softplus")
def softplus(x: Array) -> Array:
    return xp.logaddexp(x, 0)


@_activation("Softsign")
def softsign(x: Array) -> Array:
    return x / (1 + xp.abs(x))


@_activation("Mish")
def mish(x: Array) -> Array:
    return x * xp.tanh(softplus(x))


@_activation("Swish")
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    return x * xp.sigmoid(x if alpha == 1 else alpha * x)


@_activation("Shrink")
def shrink(x: Array, *, bias: float = 0.0, lambd: float = 0.5) -> Array:
    return xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0))


@_activation("Gelu", "com.microsoft.Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if choose({"none": False, "tanh": True}, approximate, "approximate"):
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + xp.erf(x * math.sqrt(0.5)))


@_activation("com.microsoft.FastGelu")
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(x if bias is None else x + bias, approximate="tanh")


@_activation("com.microsoft.BiasGelu")
def bias_gelu(x: Array, bias: Array) -> Array:
    return gelu(x + bias)


@_activation("com.microsoft.QuickGelu")
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return swish(x, alpha=alpha)


def _over_rows(function: Callable[..., Array], x: Array, axis: int | None, call: Call) -> Array:
    """Before opset 13, a row is all the axes from ``axis`` on."""
    if call.version >= 13:
        return function(x, axis=axis_of(-1 if axis is None else axis, x.ndim))
    axis = axis_of(1 if axis is None else axis, x.ndim)
    rows = xp.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return xp.reshape(function(rows, axis=axis), x.shape)


@lowers("Softmax")
def softmax(x: Array, *, axis: int | None = None, call: Call) -> Array:
    return _over_rows(xp.softmax, x, axis, call)


@lowers("LogSoftmax")
def log_softmax(x: Array, *, axis: int | None = None, call: Call) -> Array:
    def normalize(rows: Array, axis: int) -> Array:
        peak, excess = log_sum_exp_parts(rows, (axis,))
        return rows - peak - excess

    return cast(_over_rows(normalize, widened(x), axis, call), x.dtype)


@lowers("Hardmax")
def hardmax(x: Array, *, axis: int | None = None, call: Call) -> Array:
    def mark(rows: Array, axis: int) -> Array:
        best = xp.argmax(rows, axis=axis, keepdims=True)
        return cast(positions(rows.shape[axis], axis, rows.ndim) == best, x.dtype)

    return _over_rows(mark, x, axis, call)
