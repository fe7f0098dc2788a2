"""Element types. They are NumPy's own dtype objects, so the two libraries mix freely."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

from fusile.locks import fork_safe_import

DType: TypeAlias = "np.dtype[Any]"

bool_ = np.dtype(np.bool_)
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
complex64, complex128 = np.dtype(np.complex64), np.dtype(np.complex128)
string: DType = np.dtypes.StringDType()
# Elements are `int` or `SymbolicInt`. Other object arrays are refused on the way in.
extent = np.dtype(object)

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
NUMBERS = (bool_, *INTEGERS, float16, float32, float64, complex64, complex128)
_BY_NAME: dict[str, DType] = {d.name: d for d in NUMBERS} | {"string": string, "extent": extent}
_NAMES = {dtype: name for name, dtype in _BY_NAME.items()}
_CANONICAL = {dtype: dtype for dtype in _NAMES}


@functools.cache
def bfloat16() -> DType:
    """The bfloat16 dtype. It is a function because importing ``ml_dtypes`` is slow."""
    return np.dtype(fork_safe_import("ml_dtypes").bfloat16)


def is_bfloat16(dtype: DType) -> bool:
    """Whether this is bfloat16, without importing it."""
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


def is_half(dtype: DType) -> bool:
    """Whether this is one of the two 16-bit floats."""
    return dtype.itemsize == 2 and kind(dtype) == "f"


def kind(dtype: DType) -> str:
    """NumPy's kind letter, with ``f`` for bfloat16, ``T`` for strings and ``O`` for extents."""
    letter = dtype.kind
    return "f" if letter == "V" else letter


def name(dtype: DType) -> str:
    """The name used in messages and files."""
    return _NAMES.get(dtype) or dtype.name


def real_part(dtype: DType) -> DType:
    """The dtype of a complex number's parts; any other dtype is its own."""
    return (float32 if dtype == complex64 else float64) if dtype.kind == "c" else dtype


def as_dtype(description: Any) -> DType:
    """The element type for a NumPy dtype, a Python or NumPy type, or a name."""
    if isinstance(description, np.dtype) and (known := _CANONICAL.get(description)) is not None:
        return known
    if isinstance(description, str) and description in (*_BY_NAME, "bfloat16"):
        return bfloat16() if description == "bfloat16" else _BY_NAME[description]
    dtype = np.dtype(description)
    if dtype.kind in "UT":
        return string
    if is_bfloat16(dtype):
        return dtype
    if dtype.kind in "biufcO" and (known := _CANONICAL.get(dtype.newbyteorder("="))) is not None:
        return known
    remedy = (
        "pass each field as an array of its own"
        if dtype.names
        else "convert it with .astype() to a bool, integer, float, complex or string dtype"
    )
    what = "structured dtype" if dtype.names else "dtype"
    raise TypeError(f"fusile does not support the {what} {dtype}; {remedy}")
