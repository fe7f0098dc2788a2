"""Fetching, while tiles compute, what will be needed next.

A burst of prefetches stalls a core as long as the loads would have. So a driver only lists the
addresses, and the tiles work through that list at an even pace, a few lines for each few words.
"""

from __future__ import annotations

from typing import NamedTuple

from fusile.backends.cpu.builder import Function, Module
from fusile.backends.cpu.memory import SECOND_LEVEL, Pointer
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import dtypes

_MOST_ENTRIES, _ENTRY_BYTES = 2048, 256
# A place in the list has this many bits of fraction.
_FRACTION = 16
_word = dtypes.int64


class Cursor(NamedTuple):
    """A list of addresses, a place in it, and how far each turn moves on."""

    entries: Pointer
    place: Vector
    pace: Vector

    def lines(self) -> list[Pointer]:
        """The cache lines of the entry at this place."""
        function = self.entries.function
        start = function.pointer((self.entries + (self.place >> _FRACTION)).load())
        return [start + line for line in range(0, _ENTRY_BYTES, 64)]

    def fetch_turn(self) -> None:
        """Fetch all the entries that one turn passes, however many they are."""
        function = self.entries.function
        if "fetch_turn" not in function.module.functions:
            _define_fetch_turn(function.module)
        function.call("fetch_turn", *self)

    def after(self, turns: Vector | int) -> Cursor:
        """The cursor so many turns later."""
        return self._replace(place=self.place + self.pace * turns)


class Lookahead:
    """A list of addresses that is being made. Any address is harmless, and so is a full list."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.entries = function.stack(_word, _MOST_ENTRIES + function.target.lanes(_word))
        self.entries.store(self.entries.address())
        self.count = function.variable(0)

    def add(self, corner: Pointer, stride: Vector, rows: Vector, row_bytes: Vector) -> None:
        """List rows that lie ``stride`` bytes apart."""
        if "list_rows" not in self.function.module.functions:
            _define_list_rows(self.function.module)
        arguments = (self.entries, self.count.value, corner.address(), stride, rows, row_bytes)
        self.count.value = self.function.call("list_rows", *arguments, returns=_word)

    def cursor(self, turns: Vector) -> Cursor:
        """A cursor that stays inside the list for so many turns, and ends at its end."""
        count, turns = (x.to(dtypes.int32) for x in (self.count.finish() << _FRACTION, turns))
        pace = (count // turns.larger(1)).to(_word)
        return Cursor(self.entries, self.function.integer(0), pace)


def idle_cursor(function: Function) -> Cursor:
    """A cursor that fetches nothing new."""
    lookahead = Lookahead(function)
    return Cursor(lookahead.entries, lookahead.count.finish(), function.integer(0))


def _define_fetch_turn(module: Module) -> None:
    function = module.function("fetch_turn", [_word], _word, _word)
    cursor = Cursor(*function.arguments)
    with function.loop(cursor.place >> _FRACTION, cursor.after(1).place >> _FRACTION) as entry:
        for line in cursor._replace(place=entry << _FRACTION).lines():
            line.prefetch(SECOND_LEVEL)


def _define_list_rows(module: Module) -> None:
    function = module.function("list_rows", [_word], *[_word] * 5, returns=_word)
    entries, listed, corner, stride, rows, row_bytes = function.arguments
    lanes, size = module.target.lanes(_word), _ENTRY_BYTES
    # Rows that touch are one long run.
    is_run = (stride <= row_bytes) & (stride >= 0)
    rows = select(is_run, (rows * stride + (size - 1)) // size, rows)
    stride, row_bytes = select(is_run, size, stride), select(is_run, 1, row_bytes)
    count, offsets = function.variable(listed), function.constants(range(lanes), _word) * stride
    with function.loop(0, row_bytes, size) as piece:
        taken = rows.smaller(_MOST_ENTRIES - count.value).larger(0)
        with function.loop(0, taken, lanes) as row:
            (entries + count.value + row).store(offsets + (corner + piece + row * stride))
        count.value = count.value + taken
    function.finish(count.value)
