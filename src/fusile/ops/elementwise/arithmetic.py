"""Arithmetic, rounding, and the parts of numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.ir import Primitive, dtypes
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, view
from fusile.ops.arguments import finished
from fusile.ops.data_types import copy_of, narrowed, widened
from fusile.ops.elementwise.loops import aligned, binary, promoted, unary
from fusile.ops.operands import as_array, cast, scalar_array

__all__ = [
    "abs", "add", "ceil", "clip", "conj", "copysign", "divide", "floor", "floor_divide", "fmod",
    "imag", "maximum", "minimum", "multiply", "negative", "nextafter", "positive", "pow", "real",
    "reciprocal", "remainder", "round", "sign", "square", "subtract", "trunc", "trunc_divide",
]  # fmt: skip


def add(x1: Any, x2: Any, /) -> Array:
    """The sum. Strings are joined."""
    return binary(p.add, np.add, x1, x2)


def subtract(x1: Any, x2: Any, /) -> Array:
    """The difference ``x1 - x2``."""
    return binary(p.subtract, np.subtract, x1, x2)


def multiply(x1: Any, x2: Any, /) -> Array:
    """The product."""
    return binary(p.multiply, np.multiply, x1, x2)


def divide(x1: Any, x2: Any, /) -> Array:
    """The quotient ``x1 / x2``. Integers give floats."""
    return binary(p.divide, np.divide, x1, x2)


def floor_divide(x1: Any, x2: Any, /) -> Array:
    """The quotient rounded down. An integer divided by zero gives zero."""
    return binary(p.floor_divide, np.floor_divide, x1, x2)


def trunc_divide(x1: Any, x2: Any, /) -> Array:
    """The quotient rounded toward zero, as C divides integers."""
    x1, x2 = aligned(np.fmod, x1, x2, "trunc_divide")
    if x1.dtype.kind in "iu":
        return finished(bind(p.trunc_divide, x1, x2))
    return finished(narrowed(trunc(divide(widened(x1), widened(x2))), x1))


def remainder(x1: Any, x2: Any, /) -> Array:
    """What `floor_divide` leaves over. It has the sign of ``x2``."""
    return binary(p.remainder, np.remainder, x1, x2)


def fmod(x1: Any, x2: Any, /) -> Array:
    """What `trunc_divide` leaves over. It has the sign of ``x1``."""
    return binary(p.fmod, np.fmod, x1, x2)


def pow(x1: Any, x2: Any, /) -> Array:
    """``x1`` to the power ``x2``. An integer's exponent must not be negative."""
    base, exponent = aligned(np.power, x1, x2, "pow")
    constant = x2.item() if isinstance(x2, np.integer | np.floating) else x2
    if type(constant) in (int, float):
        kind = dtypes.kind(base.dtype)
        if kind == "i" and constant < 0:
            raise ValueError(
                f"pow of {base._spec}: integers to negative integer powers are not allowed; "
                "cast to a float first"
            )
        if constant == 2 or (constant in (1, 3, 4) and kind != "c"):
            return finished(_repeated_product(base, int(constant)))
        if constant == 0.5:
            return finished(bind(p.sqrt, base))
        if constant == -1 and kind in "fc":
            return reciprocal(base)
    return finished(bind(p.power, base, exponent))


def _repeated_product(x: Array, count: int) -> Array:
    if count <= 2:
        return copy_of(x) if count == 1 else bind(p.multiply, x, x)
    wide = widened(x) if dtypes.is_half(x.dtype) else x
    squared = bind(p.multiply, wide, wide)
    return narrowed(bind(p.multiply, squared, wide if count == 3 else squared), x)


def square(x: Any, /) -> Array:
    """``x * x``."""
    x = promoted(np.square, x)
    return finished(bind(p.multiply, x, x))


def reciprocal(x: Any, /) -> Array:
    """``1 / x``, in the dtype of ``x``."""
    x = promoted(np.reciprocal, x)
    return trunc_divide(1, x) if x.dtype.kind in "iu" else divide(1, x)


def positive(x: Any, /) -> Array:
    """A copy, as ``+x`` gives."""
    return finished(copy_of(promoted(np.positive, x)))


def negative(x: Any, /) -> Array:
    """``-x``."""
    return unary(p.negative, np.negative, x)


def abs(x: Any, /) -> Array:
    """The magnitude, which is real for a complex number."""
    return unary(p.absolute, np.absolute, x)


def sign(x: Any, /) -> Array:
    """-1, 0 or 1; for a complex number, ``x / abs(x)``."""
    return unary(p.sign, np.sign, x)


def copysign(x1: Any, x2: Any, /) -> Array:
    """The magnitude of ``x1`` with the sign of ``x2``."""
    return binary(p.copysign, np.copysign, x1, x2)


def nextafter(x1: Any, x2: Any, /) -> Array:
    """The float next to ``x1`` in the direction of ``x2``."""
    return binary(p.nextafter, np.nextafter, x1, x2)


def maximum(x1: Any, x2: Any, /) -> Array:
    """The larger of two values, or NaN if either is NaN."""
    return binary(p.maximum, np.maximum, x1, x2)


def minimum(x1: Any, x2: Any, /) -> Array:
    """The smaller of two values, or NaN if either is NaN."""
    return binary(p.minimum, np.minimum, x1, x2)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """Limit values to a range. A bound of None is no bound, and ``max`` wins over ``min``."""
    x = as_array(x)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
    result = copy_of(x) if min is None else finished(bind(p.maximum, *_bound(x, min)))
    return finished(result if max is None else bind(p.minimum, *_bound(result, max)))


def _bound(x: Array, bound: Any) -> tuple[Array, Array]:
    return aligned(np.maximum, x, bound, "clip")


def _to_whole(primitive: Primitive, ufunc: np.ufunc, x: Any) -> Array:
    x = as_array(x)
    return finished(copy_of(x)) if x.dtype.kind in "biuO" else unary(primitive, ufunc, x)


def floor(x: Any, /) -> Array:
    """Round down."""
    return _to_whole(p.floor, np.floor, x)


def ceil(x: Any, /) -> Array:
    """Round up."""
    return _to_whole(p.ceil, np.ceil, x)


def trunc(x: Any, /) -> Array:
    """Round toward zero."""
    return _to_whole(p.trunc, np.trunc, x)


def round(x: Any, /, decimals: int = 0) -> Array:
    """Round to a number of decimals, with halves going to the even neighbour."""
    x = as_array(x)
    if decimals == 0 or (decimals > 0 and x.dtype.kind in "biuO"):
        return _to_whole(p.rint, np.rint, x)
    if x.dtype.kind == "c":
        parts = round(real(x), decimals), round(imag(x), decimals)
        return finished(bind(p.make_complex, *parts))
    if decimals > 0:
        scale = 10.0**decimals
        result = divide(round(multiply(widened(x), scale)), scale)
    else:
        scale = 10.0**-decimals
        result = multiply(round(divide(widened(x), scale)), scale)
    return finished(cast(result, x.dtype))


def real(x: Any, /) -> Array:
    """A view of the real part. A real array is its own."""
    x = as_array(x)
    return _part(p.real, x) if x.dtype.kind == "c" else x


def imag(x: Any, /) -> Array:
    """A view of the imaginary part; zeros for a real array."""
    x = as_array(x)
    if x.dtype.kind == "c":
        return _part(p.imag, x)
    return finished(scalar_array(0, x.dtype, x._spec.shape))


def _part(primitive: Primitive, x: Array) -> Array:
    return finished(bind(primitive, x)) if x._scalar else view(x, primitive)


def conj(x: Any, /) -> Array:
    """The complex conjugate."""
    x = as_array(x)
    return finished(bind(p.conjugate, x) if x.dtype.kind == "c" else copy_of(x))
