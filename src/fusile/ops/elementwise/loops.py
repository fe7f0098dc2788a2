"""Bringing operands to the dtype that NumPy would compute in, and to one shape."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fusile.dims import Shape
from fusile.ir import DType, Primitive, dtypes
from fusile.lazy.array import Array, bind
from fusile.ops.arguments import finished
from fusile.ops.operands import WEAK, as_array, cast, common_shape, fit, scalar_array

# The ufuncs under which extents stay extents. For any other they count as int64.
_ON_EXTENTS = frozenset(
    (np.negative, np.positive, np.absolute, np.sign, np.square, np.add, np.subtract, np.multiply)
) | {np.floor_divide, np.remainder, np.power, np.maximum, np.minimum}
_ON_STRINGS = frozenset((np.add, np.maximum, np.minimum))
_STAND_INS = {"V": dtypes.float16, "O": dtypes.int64}


@functools.cache
def loop_dtype(ufunc: np.ufunc, *types: Any) -> DType | None:
    """The dtype in which a ufunc computes on dtypes and Python types; None if it does not."""
    strong = [t for t in types if isinstance(t, np.dtype)]
    kinds = {t.kind for t in strong}
    if "T" in kinds:
        joinable = ufunc in _ON_STRINGS and kinds == {"T"} and len(strong) == len(types)
        return dtypes.string if joinable else None
    plain = [
        _STAND_INS.get(t.kind, t) if isinstance(t, np.dtype) else dtypes.bool_ if t is bool else t
        for t in types
    ]
    try:
        loop = dtypes.as_dtype(ufunc.resolve_dtypes((*plain, None))[0])
    except TypeError:
        return None
    if "V" in kinds and loop == dtypes.float16:
        return dtypes.float32 if dtypes.float16 in strong else dtypes.bfloat16()
    if "O" in kinds and loop == dtypes.int64 and ufunc in _ON_EXTENTS:
        return dtypes.extent
    return loop


def undefined(name: str, *operands: Any) -> TypeError:
    """The error for an operation that has no meaning on its operands' types."""
    described = " and ".join(
        str(x._spec) if type(x) is Array else f"a Python {WEAK[type(x)].__name__}" for x in operands
    )
    return TypeError(f"{name} is not defined for {described}; cast with astype first")


def promoted(ufunc: np.ufunc, x: Any, name: str | None = None) -> Array:
    """The one operand of a ufunc, in its loop's dtype."""
    if type(x) is not Array:
        x = as_array(x)
    dtype = loop_dtype(ufunc, x._spec.dtype)
    if dtype is None:
        raise undefined(name or ufunc.__name__, x)
    return cast(x, dtype)


def pair(name: str, x: Any, y: Any) -> tuple[Any, Any, Any, Any, Shape]:
    """Two operands as arrays or weak numbers, what each brings to promotion, and their shape."""
    if type(x) is not Array and (type(x) not in WEAK or type(y) in WEAK):
        x = as_array(x)
    if type(y) is not Array:
        if type(y) in WEAK:
            return x, y, x._spec.dtype, WEAK[type(y)], x._spec.shape
        y = as_array(y)
    if type(x) is not Array:
        return x, y, WEAK[type(x)], y._spec.dtype, y._spec.shape
    shape = x._spec.shape
    if shape != y._spec.shape:
        shape = common_shape(name, (x, y))
    return x, y, x._spec.dtype, y._spec.dtype, shape


def aligned(ufunc: np.ufunc, x: Any, y: Any, name: str | None = None) -> tuple[Array, Array]:
    """The two operands of a ufunc, in its loop's dtype and broadcast together."""
    name = name or ufunc.__name__
    x, y, left, right, shape = pair(name, x, y)
    dtype = loop_dtype(ufunc, left, right)
    if dtype is None:
        raise undefined(name, x, y)
    return fit(x, dtype, shape), fit(y, dtype, shape)


def unary(primitive: Primitive, ufunc: np.ufunc, x: Any) -> Array:
    """Apply a primitive with the type rules of a ufunc."""
    return finished(bind(primitive, promoted(ufunc, x, primitive.name)))


def binary(primitive: Primitive, ufunc: np.ufunc, x: Any, y: Any) -> Array:
    """Apply a primitive with the type rules and the broadcasting of a ufunc."""
    if type(x) is Array and (shape := x._spec.shape):
        # The usual cases, in which `x` needs no cast and no broadcast, take few calls.
        dtype = x._spec.dtype
        if type(y) is Array:
            other = y._spec
            if other.shape == shape and other.dtype is dtype is loop_dtype(ufunc, dtype, dtype):
                return bind(primitive, x, y)
        elif type(y) in (float, int) and loop_dtype(ufunc, dtype, WEAK[type(y)]) is dtype:
            return bind(primitive, x, scalar_array(y, dtype, shape))
    return finished(bind(primitive, *aligned(ufunc, x, y, primitive.name)))
