"""Elementwise arithmetic, comparisons, logic and casts."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.dims import SymbolicInt
from fusile.ir import DType, Literal, dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.onnx import values
from fusile.onnx.ops.common import choose, larger, scalar, smaller, widened
from fusile.onnx.table import lowers
from fusile.onnx.tensors import dtype_for, is_supported
from fusile.onnx.values import Extents, Foldable, Item, namespace
from fusile.ops.operands import cast


def _unary(name: str) -> Callable[..., Any]:
    def lowering(x: Array) -> Array:
        return cast(getattr(xp, name)(x), dtypes.bool_ if name == "isnan" else x.dtype)

    return lowering


for _op in (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf", "Exp"),
    *("Expm1", "Floor", "IsNaN", "Log", "Log1p", "Reciprocal", "Round", "Sigmoid", "Sign"),
    *("Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
):
    lowers(_op)(_unary(_op.lower()))


def _folding(function: Callable[..., Any]) -> Callable[..., Any]:
    def lowering(*operands: Foldable) -> Foldable:
        return function(*operands)

    return lowering


for _op, _function in {
    "Abs": operator.abs,
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "Sub": operator.sub,
    "Xor": operator.xor,
}.items():
    lowers(_op)(_folding(_function))  # type: ignore[arg-type]


def _each(function: Callable[[Any, Any], Any], a: np.ndarray, b: np.ndarray) -> Any:
    """Apply a function to Python's own integers and their stand-ins."""
    return np.frompyfunc(function, 2, 1)(a.astype(object), b.astype(object))


def _toward_zero(a: Any, b: Any) -> Any:
    return a // b if a >= 0 and b > 0 else (abs(a) // abs(b)) * (1 if (a < 0) == (b < 0) else -1)


@lowers("Div")
def divide(a: Foldable, b: Foldable) -> Foldable:
    if type(a) is not Array:
        return _each(_toward_zero, a, b)
    return xp.trunc_divide(a, b) if a.dtype.kind in "iu" else a / b


@lowers("Mod")
def modulo(a: Foldable, b: Foldable, *, fmod: int = 0) -> Foldable:
    if type(a) is not Array:
        return _each((lambda x, y: x - y * _toward_zero(x, y)) if fmod else operator.mod, a, b)
    return bind(primitives.fmod, *xp.broadcast_arrays(a, b)) if fmod else a % b


@lowers("Pow")
def power(x: Array, y: Item) -> Array:
    if type(y) is Literal and y.array.size == 1 and y.array.ndim <= x.ndim:
        if y.array.item() == 2:
            return x * x
        if y.array.item() == 3:
            return cast(widened(x) * x * x, x.dtype)
    exponent = values.as_tensor(y)
    if dtypes.kind(x.dtype) == "f":
        return cast(widened(x) ** cast(exponent, widened(x).dtype), x.dtype)
    if dtypes.kind(exponent.dtype) == "f":
        return cast(cast(x, dtypes.float64) ** exponent, x.dtype)
    # An integer to a negative power is a fraction, which only 1 and -1 survive.
    whole = cast(cast(x, dtypes.int64) ** cast(xp.abs(exponent), dtypes.int64), x.dtype)
    return xp.where((exponent < 0) & (xp.abs(x) != 1), 0, whole)


def _extreme(name: str, operands: tuple[Foldable, ...]) -> Foldable:
    on_sizes = larger if name == "maximum" else smaller
    if type(operands[0]) is Array:
        return functools.reduce(getattr(xp, name), operands)
    return functools.reduce(lambda a, b: _each(on_sizes, _boxed(a), b), operands)


def _boxed(value: Any) -> np.ndarray:
    return np.array(value, object) if type(value) is SymbolicInt else np.asarray(value)


@lowers("Max")
def maximum(*operands: Foldable) -> Foldable:
    return _extreme("maximum", operands)


@lowers("Min")
def minimum(*operands: Foldable) -> Foldable:
    return _extreme("minimum", operands)


@lowers("Sum")
def total(*operands: Array) -> Array:
    return functools.reduce(operator.add, operands)


@lowers("Mean")
def mean(*operands: Array) -> Array:
    return cast(total(*map(widened, operands)) / len(operands), operands[0].dtype)


@lowers("Where")
def where(condition: Foldable, x: Foldable, y: Foldable) -> Foldable:
    return namespace(x).where(condition, x, y)


@lowers("Clip")
def clip(x: Array, min: Array | None = None, max: Array | None = None) -> Array:
    if min is not None:
        x = xp.maximum(x, scalar(min) if type(min) is Array else min)
    return x if max is None else xp.minimum(x, scalar(max) if type(max) is Array else max)


@lowers("IsInf")
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    if detect_negative and detect_positive:
        return xp.isinf(x)
    return xp.isinf(x) & xp.where(x < 0, bool(detect_negative), bool(detect_positive))


@lowers("BitShift")
def shift(x: Array, y: Array, *, direction: str) -> Array:
    return choose({"LEFT": operator.lshift, "RIGHT": operator.rshift}, direction, "direction")(x, y)


def converted(x: Item, dtype: DType) -> Item:
    """A tensor in another dtype. Parts of shapes stay known, and narrow constants are widened."""
    if values.dtype_of(x) == dtype:
        return x
    if type(x) is Extents and dtype in (dtypes.int32, dtypes.int64):
        return Extents(x.array, dtype)
    if type(x) is Literal and "T" not in (x.dtype.kind, dtype.kind):
        if not is_supported(x.dtype):
            return Literal(x.array.astype(np.float32).astype(dtype))
        if math.prod(x.shape) <= values.FOLDED_SIZE and x.dtype.kind != "c":
            with np.errstate(all="ignore"):
                return Literal(x.array.astype(dtype))
    array = values.as_tensor(x)
    return cast(cast(array, dtypes.uint8) if _is_flag_to_text(array, dtype) else array, dtype)


def _is_flag_to_text(x: Array, dtype: DType) -> bool:
    return x.dtype.kind == "b" and dtype.kind == "T"


# `saturate` and `round_mode` concern only the 8-bit floats.
@lowers("Cast")
def cast_to(x: Item, *, to: int, saturate: int = 1, round_mode: str = "up") -> Item:
    return converted(x, dtype_for(to))


@lowers("CastLike")
def cast_like(x: Item, target: Item, *, saturate: int = 1, round_mode: str = "up") -> Item:
    return converted(x, values.as_tensor(target).dtype)


@lowers("BitCast")
def bit_cast(x: Array, *, to: int) -> Array:
    dtype = dtype_for(to)
    if "b" in (x.dtype.kind, dtype.kind) and x.dtype.itemsize == dtype.itemsize:
        return cast(x, dtype)
    return bind(primitives.bitcast, x, dtype=dtype)
