"""Casts between the real dtypes, with the results that NumPy gives on x86.

16-bit floats are carried as integers. LLVM's own ``half`` appears only where the processor converts
it, because elsewhere LLVM would call helpers that the process may not have.
"""

from __future__ import annotations

from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import DType, dtypes
from fusile.ir.dtypes import float16, float32, float64, int32, int64, uint16, uint32

# What turns float16's exponent bias into float32's.
_REBIAS = (127 - 15) << 23
# The upper halves of floats. That is bfloat16, whose own dtype takes a second to import.
UPPER_HALF = uint16


def convert(x: Vector, dtype: DType) -> Vector:
    """``x`` cast as ``astype`` does. A float that an integer type cannot hold is never poison."""
    if x.dtype == dtype:
        return x
    if dtypes.is_half(x.dtype):
        x = _widen_float16(x) if x.dtype == float16 else _widen_bfloat16(x)
    if dtypes.is_half(dtype):
        x = _round_to_odd(x) if x.dtype == float64 else x.to(float32)
        bits = _narrow_to_float16(x) if dtype == float16 else _narrow_to_bfloat16(x)
        return bits.to(uint16).bits_as(dtype)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        return _truncate(x, dtype)
    return x.to(dtype)


def widened(x: Vector) -> Vector:
    """Weights that are kept in 16 bits, as float32. Any others stay as they are."""
    if x.dtype == UPPER_HALF:
        return _widen_bfloat16(x)
    return _widen_float16(x) if x.dtype == float16 else x


def _truncate(x: Vector, dtype: DType) -> Vector:
    signed = int64 if dtype.itemsize == 8 else int32
    limit = 1 << (signed.itemsize * 8 - 1)
    if dtype.kind == "u" and dtype.itemsize >= 4:
        high = x >= limit
        low = _truncate(select(high, x - limit, x), signed)
        return select(high, low ^ limit, low).to(dtype)
    return select(abs(x) < limit, x.to(signed), -limit).to(dtype)


def _round_to_odd(x: Vector) -> Vector:
    """float64 to float32, with a last bit that records a loss, so that it can be rounded again."""
    nearest = x.to(float32)
    size, rounded = abs(x), abs(nearest.to(float64))
    grew, shrank = rounded > size, rounded < size
    bits = nearest.bits_as(uint32) - grew.to(uint32)
    return (bits | (grew | shrank).to(uint32)).bits_as(float32)


def _widen_bfloat16(x: Vector) -> Vector:
    return (x.bits_as(uint16).to(uint32) << 16).bits_as(float32)


def _narrow_to_bfloat16(x: Vector) -> Vector:
    bits = x.bits_as(uint32)
    nearest_even = bits + ((bits >> 16) & 1) + 0x7FFF
    return select(x != x, bits | 0x400000, nearest_even) >> 16


def has_float16(target: Target) -> bool:
    """Whether the processor converts float16 by itself."""
    return not target.is_x86 or "f16c" in target.features


def _half_type(x: Vector) -> str:
    return "half" if x.lanes == 1 else f"<{x.lanes} x half>"


def _widen_float16(x: Vector) -> Vector:
    function = x.function
    if has_float16(function.target):
        half = function.pure(f"bitcast {x} to {_half_type(x)}")
        wide = function.constant(0, float32, x.lanes).type
        text = function.pure(f"fpext {_half_type(x)} {half} to {wide}")
        return Vector(function, text, float32, x.lanes)
    bits = x.bits_as(uint16).to(int32)
    size = bits & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, size.like(2 * _REBIAS), _REBIAS)
    subnormal = (size.to(float32) * 2.0**-24).bits_as(int32)
    return (select(size < 0x400, subnormal, normal) | ((bits ^ size) << 16)).bits_as(float32)


def _narrow_to_float16(x: Vector) -> Vector:
    function = x.function
    if has_float16(function.target):
        # Without a fence, LLVM may merge this with a cast from float64, and call a helper for it.
        x = x.intrinsic("arithmetic.fence")
        half = function.pure(f"fptrunc {x} to {_half_type(x)}")
        narrow = function.constant(0, uint16, x.lanes).type
        text = function.pure(f"bitcast {_half_type(x)} {half} to {narrow}")
        return Vector(function, text, uint16, x.lanes)
    size = abs(x).smaller(65536.0)
    bits = size.bits_as(int32)
    normal = (bits + ((bits >> 13) & 1) + (0xFFF - _REBIAS)) >> 13
    # Floats just above one half are as far apart as float16's subnormals, so adding it rounds.
    subnormal = (size + 0.5).bits_as(int32) & 0x7FF
    finite = select(size < 2.0**-14, subnormal, normal)
    return select(x != x, 0x7E00, finite) | ((x.bits_as(int32) >> 16) & 0x8000)
