"""Picking each lane from a short table in registers, in place of a gather."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, join, select
from fusile.dims import substitute
from fusile.fusion.expressions import Expr
from fusile.fusion.lookups import Table, varying_indices
from fusile.fusion.loops import stride_of
from fusile.ir import dtypes

_BITS = {1: dtypes.uint8, 2: dtypes.uint16, 4: dtypes.uint32, 8: dtypes.uint64}
_NAMES = {2: "hi", 4: "d", 8: "q"}


def pick_from_table(load: Expr, table: Table, position: Position, base: Pointer) -> Vector:
    """The value of a gather."""
    function, address, lanes = position.function, load.sizes[0], position.lanes
    symbols = varying_indices(load, position.lane)
    stored, wide = _BITS[load.dtype.itemsize], _BITS[table.width]
    full = function.target.lanes(wide)
    start = (base + position.first(substitute(address, dict.fromkeys(symbols, 0)))).to(stored)
    end = (position.active - 1) * table.step + table.span if table.step else table.span
    if not function.target.has_masks(stored):
        reach = ((lanes - 1) // full * table.step + table.registers) * full
        if not isinstance(end, int) or end < reach:
            start, end = start.readable(reach, 0, end), reach

    @functools.cache
    def register(first: int) -> Vector:
        if isinstance(end, int) and first >= end:
            return function.constant(0, wide, full)
        is_whole = isinstance(end, int) and first + full <= end
        mask = None if is_whole else function.first_lanes(end - first, full)
        return (start + first).load(full, mask).to(wide)

    places = function.constants([lane % full * table.step for lane in range(lanes)], wide)
    for symbol in symbols:
        places = places + position.values[symbol].to(wide) * stride_of(address, symbol)
    picked = [
        _pick([register((number * table.step + x) * full) for x in range(table.registers)], part)
        for number, part in enumerate(places.resized(lanes + -lanes % full).split(full))
    ]
    return join(picked).resized(lanes).to(stored).bits_as(base.stored).to(base.dtype)


def _pick(registers: Sequence[Vector], places: Vector) -> Vector:
    """The elements at these places of the registers laid end to end."""
    function = places.function
    is_wide = function.target.vector_bytes == 64
    if len(registers) > (2 if is_wide else 1):
        half = 1 << (len(registers) - 1).bit_length() - 1
        low, high = _pick(registers[:half], places), _pick(registers[half:], places)
        return select(places & half * places.lanes != 0, high, low)
    if is_wide:
        name = f"avx512.vpermi2var.{_NAMES[places.dtype.itemsize]}.512"
        operands = [registers[0], places, registers[-1]]
    else:
        name, operands = "avx2.permd", [registers[0], places]
    call = function.call_text(places.type, f"llvm.x86.{name}", operands)
    return Vector(function, function.pure(call), places.dtype, places.lanes)
