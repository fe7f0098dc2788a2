"""Loads and stores under a mask, for targets that have them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fusile.backends.cpu.vectors import Vector, join, llvm_type, mangled
from fusile.ir import dtypes

if TYPE_CHECKING:
    from fusile.backends.cpu.memory import Pointer


def load(source: Pointer, mask: Vector) -> Vector:
    """The elements in the mask's lanes, and zeros in the others."""
    function, stored, lanes = source.function, source.stored, mask.lanes
    if _is_left_to_llvm(mask):
        kind, callee = llvm_type(stored, lanes), f"llvm.masked.load.{mangled(stored, lanes)}.p0"
        operands = [source, f"i32 {stored.itemsize}", mask, f"{kind} zeroinitializer"]
        text = function.emit(function.call_text(kind, callee, operands))
        return Vector(function, text, stored, lanes)
    floats = dtypes.float32 if stored.itemsize == 4 else dtypes.float64
    pieces = [
        function.call(f"llvm.x86.avx.maskload.{form}", place, x, returns=floats, lanes=x.lanes)
        for form, place, x in _registers(source, mask)
    ]
    return join(pieces).resized(lanes).bits_as(stored)


def store(target: Pointer, value: Vector, mask: Vector) -> None:
    """Write the mask's lanes of a value that has the stored dtype."""
    function, stored = target.function, target.stored
    if _is_left_to_llvm(mask):
        if stored.itemsize < 8 and stored != dtypes.float32:
            # LLVM would let an AVX-512 store narrow, and write a lone lane at its former width.
            value = value.fenced()
        callee = f"llvm.masked.store.{mangled(stored, value.lanes)}.p0"
        operands = [value, target, f"i32 {stored.itemsize}", mask]
        return function.effect(function.call_text("void", callee, operands))
    registers = list(_registers(target, mask))
    width = registers[0][2].lanes
    floats = value.bits_as(dtypes.float32 if stored.itemsize == 4 else dtypes.float64)
    pieces = floats.resized(width * len(registers)).split(width)
    for (form, place, signs), piece in zip(registers, pieces):
        function.call(f"llvm.x86.avx.maskstore.{form}", place, signs, piece)


def _is_left_to_llvm(mask: Vector) -> bool:
    """For AVX2, LLVM may take a part of a mask that it finds to be all false for all true.

    That happens where it learns so late, so only literal masks are safe in its portable form.
    """
    return "avx512bw" in mask.function.target.features or mask.is_constant


def _registers(start: Pointer, mask: Vector) -> Iterator[tuple[str, Pointer, Vector]]:
    """For each of AVX2's instructions: the end of its name, its address, and its mask as signs."""
    item = start.stored.itemsize
    size = 16 if mask.lanes * item <= 16 else 32
    form, width = ("ps" if item == 4 else "pd") + ("" if size == 16 else ".256"), size // item
    signs = -mask.to(dtypes.int32 if item == 4 else dtypes.int64)
    for number, piece in enumerate(signs.resized(mask.lanes + -mask.lanes % width).split(width)):
        yield form, start + number * width, piece
