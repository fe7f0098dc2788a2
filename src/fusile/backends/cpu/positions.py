"""The positions at which a mask is true, eight elements at a time and without a branch on each."""

from __future__ import annotations

import itertools

import numpy as np

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.remembering import loaded
from fusile.backends.cpu.short_threads import on_threads
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector
from fusile.ir import dtypes
from fusile.runtime import buffers

_GROUP, _BLOCK, _PIECE = 8, 64, 1 << 22
# A product with eight bytes of 0 or 1 has their bits, or their sum, in its highest byte.
_TO_BITS, _TO_SUM = 0x0102040810204080, 0x0101010101010101


def _places_of_bits(bits: int) -> int:
    """The places of the bits that are set, one in each byte."""
    return int.from_bytes(bytes(place for place in range(_GROUP) if bits >> place & 1), "little")


def positions_module(target: Target) -> Module:
    """``positions(mask, start, stop, places, room)``. It writes at most ``room`` places."""
    module, word = Module(target), dtypes.int64
    function = module.function("positions", [dtypes.uint8], word, word, [word], word)
    mask, start, stop, places, room = function.arguments
    table = function.table(list(map(_places_of_bits, range(1 << _GROUP))), dtypes.uint64)
    found = function.variable(0)

    def take_each(first: Vector, last: Vector) -> None:
        with function.loop(first, last) as index:
            is_true = (mask + index).load() != 0
            with function.when(is_true & (found.value < room)):
                (places + found.value).store(index)
                found.value = found.value + 1

    def take_group(first: Vector) -> None:
        flags = ((mask + first).load(_GROUP) != 0).to(dtypes.uint8).bits_as(dtypes.uint64)
        offsets = (table + (flags * _TO_BITS >> 56).to(word)).to(dtypes.uint8).load(_GROUP)
        # The next group overwrites the lanes that are too many.
        (places + found.value).store(offsets.to(word) + first)
        found.value = found.value + (flags * _TO_SUM >> 56).to(word)

    end = stop - (stop - start) % _BLOCK
    with function.loop(start, end, _BLOCK) as block:
        flags = (mask + block).load(_BLOCK) != 0
        with function.when(flags.any()):
            has_room = found.value + _BLOCK <= room
            with function.when(has_room):
                for offset in range(0, _BLOCK, _GROUP):
                    take_group(block + offset)
            with function.when(~has_room):
                take_each(block, block + _BLOCK)
    take_each(end, stop)
    return module


def true_positions(mask: np.ndarray, count: int) -> np.ndarray | None:
    """``np.flatnonzero`` of a 1-d mask, or None unless so many of its elements are true."""
    mask = buffers.dense(mask)
    starts = range(0, len(mask), _PIECE)
    ends = [0, *itertools.accumulate(np.count_nonzero(mask[i : i + _PIECE]) for i in starts)]
    if ends[-1] != count:
        return None
    places = buffers.allocate((count,), dtypes.int64)
    routine = loaded(positions_module).function("positions", 5)

    def take(piece: int) -> None:
        start, own = starts[piece], places[ends[piece] : ends[piece + 1]]
        routine(mask.ctypes.data, start, min(start + _PIECE, len(mask)), own.ctypes.data, len(own))

    on_threads(take, range(len(starts)))
    return places
