"""AVX-512's instructions for exponents and small tables.

They always run on whole registers, so that a lane's result cannot depend on the number of lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fusile.backends.cpu.math.floats import from_bits, is_single
from fusile.backends.cpu.vectors import Vector, join

_USUAL_ROUNDING = "i32 4"
# Into [0.75, 1.5), without the sign, and NaN for a negative number.
_AROUND_ONE = "i32 15"


def is_available(x: Vector) -> bool:
    """Whether the code that ``x`` belongs to may use these instructions."""
    return "avx512f" in x.function.target.features


def scale(x: Vector, exponent: Vector) -> Vector:
    """``x * 2**exponent``, rounded once, for any whole exponent."""
    return _by_register(lambda x, n: _unmasked("scalef", x, n), x, exponent)


def exponent(x: Vector) -> Vector:
    """``floor(log2(abs(x)))``, also for subnormals, zeros and infinities."""
    return _by_register(lambda x: _unmasked("getexp", x), x)


def mantissa(x: Vector) -> Vector:
    """``x`` scaled by a power of two into [0.75, 1.5); 1 for zero and infinity; NaN if negative."""
    return _by_register(lambda x: _unmasked("getmant", x, _AROUND_ONE), x)


def look_up(table: Sequence[float], index: Vector) -> Vector:
    """Floats as wide as the index, from a table of one or two registers. The index wraps around."""

    def permute(index: Vector) -> Vector:
        like, lanes = from_bits(index), index.lanes
        first = index.function.constants(table[:lanes], like.dtype)
        if len(table) == lanes:
            return _call(f"permvar.{'sf' if is_single(like) else 'df'}", like, first, index)
        second = index.function.constants(table[lanes:], like.dtype)
        return _call(f"vpermi2var.{_suffix(like)}", like, first, index, second)

    return _by_register(permute, index)


def _suffix(x: Vector) -> str:
    return "ps" if is_single(x) else "pd"


def permute_bytes(indices: Vector, first: Vector, second: Vector) -> Vector:
    """The bytes of two registers at the low seven bits of each index. It needs VBMI."""
    return _by_register(lambda x: _call("vpermi2var.qi", x, first, x, second), indices)


def _call(name: str, like: Vector, *operands: Any) -> Vector:
    function = like.function
    text = function.pure(function.call_text(like.type, f"llvm.x86.avx512.{name}.512", operands))
    return Vector(function, text, like.dtype, like.lanes)


def _unmasked(name: str, x: Vector, *others: Any) -> Vector:
    every_lane = f"i{x.lanes} -1"
    return _call(f"mask.{name}.{_suffix(x)}", x, x, *others, x.like(0), every_lane, _USUAL_ROUNDING)


def _by_register(apply: Callable[..., Vector], *operands: Vector) -> Vector:
    lanes, full = operands[0].lanes, 64 // operands[0].dtype.itemsize
    padded = [x.resized(lanes + -lanes % full) for x in operands]
    return join([apply(*pieces) for pieces in zip(*(x.split(full) for x in padded))]).resized(lanes)
