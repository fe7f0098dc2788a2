"""Casting, promotion, and facts about element types."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fusile.ir import DType, dtypes
from fusile.lazy.array import Array, lasting, read, wrap
from fusile.ops.arguments import check_device
from fusile.ops.operands import WEAK, as_array, cast, promote_types

__all__ = ["astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


class FloatInfo(NamedTuple):
    """The limits of a floating-point type."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's other name for ``smallest_normal``."""
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    """The limits of an integer type."""

    bits: int
    max: int
    min: int
    dtype: DType


def dtype_of(x: Any) -> DType:
    """The element type of an array, or the one that a description names."""
    return dtypes.as_dtype(x.dtype if isinstance(x, Array | np.ndarray | np.generic) else x)


def copy_of(x: Array) -> Array:
    """An array that later writes to ``x`` do not reach. No data moves until one happens."""
    return wrap(lasting(read(x)))


def cast_copy(x: Array, dtype: DType) -> Array:
    """A new array with the contents of ``x`` in a dtype."""
    return copy_of(x) if x._spec.dtype == dtype else cast(x, dtype)


def widened(x: Array) -> Array:
    """``x`` in a dtype fit for intermediate results: float32 for halves, float64 for integers."""
    if dtypes.is_half(x.dtype):
        return cast(x, dtypes.float32)
    return cast(x, dtypes.float64) if x.dtype.kind in "biuO" else x


def narrowed(result: Array, x: Array) -> Array:
    """A result that was computed from ``widened(x)``, in the half precision of ``x`` again."""
    return cast(result, x.dtype) if dtypes.is_half(x.dtype) else result


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """Cast to another element type. With ``copy=False``, an array that has it is returned as is."""
    check_device("astype", device)
    x, dtype = as_array(x), dtypes.as_dtype(dtype)
    if not copy and x.dtype == dtype:
        return x
    result = cast_copy(x, dtype)
    result._scalar = x._scalar
    return result


def can_cast(from_: Any, to: Any, /, casting: Any = "safe") -> bool:
    """Whether a dtype, or an array's, converts to another under one of NumPy's casting rules."""
    source, target = dtype_of(from_), dtypes.as_dtype(to)
    if source == target or casting == "unsafe":
        return True
    if dtypes.is_half(source) and dtypes.is_half(target):
        return casting == "same_kind"
    if target == dtypes.extent:
        return source.kind in "biu" and casting in ("safe", "same_kind")
    stand_ins = {"V": dtypes.float16, "O": dtypes.int64}
    return np.can_cast(*(stand_ins.get(t.kind, t) for t in (source, target)), casting)  # type: ignore[call-arg, arg-type]


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype or array; for a complex one, those of its parts."""
    dtype = dtypes.real_part(dtype_of(type))
    if dtypes.kind(dtype) != "f":
        raise ValueError(f"finfo needs a floating-point dtype, not {dtypes.name(dtype)}; see iinfo")
    if dtypes.is_bfloat16(dtype):
        import ml_dtypes

        info: Any = ml_dtypes.finfo(dtype)
    else:
        info = np.finfo(dtype)
    eps, largest, smallest = float(info.eps), float(info.max), float(info.smallest_normal)
    return FloatInfo(info.bits, eps, largest, -largest, smallest, dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype or array."""
    dtype = dtype_of(type)
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo needs an integer dtype, not {dtypes.name(dtype)}; see finfo")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is a given one, of a kind such as ``"integral"``, or any of a tuple."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, item) for item in kind)
    dtype = dtypes.as_dtype(dtype)
    if not isinstance(kind, str):
        return dtype == dtypes.as_dtype(kind)
    if kind not in _KINDS:
        raise ValueError(f"isdtype: the kind {kind!r} is none of {', '.join(map(repr, _KINDS))}")
    return dtypes.kind(dtype) in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python numbers promote to, by NumPy 2's rules."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one array or dtype")
    return promote_types(*(WEAK.get(type(x)) or dtype_of(x) for x in arrays_and_dtypes))
