"""How a driver multiplies rows by a panel: with register tiles, or on the matrix unit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fusile.backends.cpu import amx
from fusile.backends.cpu.builder import Function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.templates.amx_operands import GROUP_ROWS, PANEL_COLUMNS, Count, Layout
from fusile.backends.cpu.templates.amx_tiles import names_for
from fusile.backends.cpu.templates.lookahead import Cursor
from fusile.backends.cpu.templates.tiles import (
    ROWS,
    Arithmetic,
    Matrix,
    multiply_panel,
    tile_choice,
    turns_of,
)
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import dtypes


class _Times(NamedTuple):
    """Picoseconds for a word, on an Emerald Rapids core."""

    # Multiplying two. Register tiles count as up to a quarter faster than they are, since the unit
    # loses more than they do while the core's other thread is busy.
    tiles: float
    unit: float
    # Arranging one. Nothing fetches the left ones ahead, and threads often repeat them.
    left: float
    right: float


_FLOAT_TIMES, _BYTE_TIMES = _Times(9.5, 6.2, 350, 230), _Times(10.5, 4.6, 240, 120)
# Storing the sums takes as long as so many more words would.
_STORE_WORDS = 16


def has_unit(target: Target, arithmetic: Arithmetic) -> bool:
    """Whether a matrix unit can do this arithmetic."""
    return target.has_amx and (arithmetic.total == dtypes.float32 or arithmetic.depth == 4)


def _padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def unit_repays(arithmetic: Arithmetic, rows: int, columns: int, words: int) -> bool:
    """Whether this machine has a unit that does a product of these sizes sooner."""
    if not has_unit(host_target(), arithmetic):
        return False
    times = _FLOAT_TIMES if arithmetic.total.kind == "f" else _BYTE_TIMES
    # Half a group takes most of a whole one's time.
    height = _padded(rows, GROUP_ROWS) - 12 * (0 < rows % GROUP_ROWS <= GROUP_ROWS // 2)
    arranging = times.left * rows + times.right * columns
    each = times.unit * height * _padded(columns, GROUP_ROWS) + arranging
    length = _padded(words, Layout(arithmetic.total).step) + _STORE_WORDS
    return each * length < times.tiles * rows * columns * words and amx.is_granted()


def left_room(arithmetic: Arithmetic, rows: Count, words: Count) -> Count:
    """How many words so many rows take when they are arranged."""
    groups = (rows + (GROUP_ROWS - 1)) // GROUP_ROWS
    return groups * Layout(arithmetic.total).block_words(GROUP_ROWS, words)


def right_room(arithmetic: Arithmetic, words: Count) -> Count:
    """How many words a panel takes when it is arranged."""
    return Layout(arithmetic.total).block_words(PANEL_COLUMNS, words)


class Operand(NamedTuple):
    """A block as register tiles read it, and where it lies arranged for the unit."""

    plain: Matrix
    arranged: Pointer

    def from_row(self, arithmetic: Arithmetic, row: Vector, words: Vector) -> Operand:
        """A left block of so many words, from a row on. For the unit, that must start a group."""
        plain = self.plain._replace(start=self.plain.from_row(row)[0])
        return Operand(
            plain, self.arranged.to(arithmetic.total) + left_room(arithmetic, row, words)
        )


class Multiplier:
    """Writes a driver's products. ``uses_unit`` is one of the driver's parameters.

    Register tiles take over each group of rows whose numbers do not suit the unit. So that the
    threads' shares cannot change a bit, blocks of rows must start at multiples of `GROUP_ROWS`.
    """

    def __init__(self, function: Function, arithmetic: Arithmetic, uses_unit: Vector) -> None:
        self.function, self.arithmetic, self.uses_unit = function, arithmetic, uses_unit
        self.has_unit = has_unit(function.target, arithmetic)
        self._left, self._right, self._multiply = names_for(arithmetic.total)

    @contextmanager
    def started(self) -> Iterator[None]:
        """The block that all the products must be in. Some of them may then turn the unit off."""
        uses_unit = self.uses_unit
        self._if_used(uses_unit, amx.configure)
        yield
        self._if_used(uses_unit, amx.release)

    def _if_used(self, uses_unit: Vector, write: Callable[[Function], None]) -> None:
        if self.has_unit:
            with self.function.when(uses_unit != 0):
                write(self.function)

    def arrange_left(self, block: Operand, rows: Vector, words: Vector) -> None:
        """Make rows ready. For the unit, the words of each must be consecutive."""
        if self.has_unit:
            with self.function.when(self.uses_unit != 0):
                self.function.call(self._left, block.arranged, *block.plain[:2], rows, words)

    def arrange_right(self, panel: Operand, columns: Vector, words: Vector) -> None:
        """Make a panel ready, which has as many columns as the tile for these covers."""
        if self.has_unit:
            with self.function.when(self.uses_unit != 0):
                covered = tile_choice(self.function, self.arithmetic, columns)[1]
                start, stride = panel.plain.start, panel.plain.stride // self.arithmetic.depth
                self.function.call(self._right, panel.arranged, start, stride, covered, words)

    def multiply(
        self,
        table: Pointer,
        sizes: tuple[Vector, Vector, Vector],
        left: Operand,
        right: Operand,
        result: Matrix,
        adds: Vector | int,
        cursor: Cursor,
    ) -> None:
        """Like `multiply_panel`, for ``(rows, columns, words)`` and the whole table of tiles."""
        function, (rows, columns, words) = self.function, sizes
        number, covered = tile_choice(function, self.arithmetic, columns)
        tiles = table + number * len(ROWS)
        if not self.has_unit:
            multiply_panel(
                function, tiles, rows, words, left.plain, right.plain, result, adds, cursor
            )
            return
        uses_unit, top = self.uses_unit != 0, function.variable(0)
        with function.repeat() as again:
            with function.when(uses_unit):
                rest, remaining = left.from_row(self.arithmetic, top.value, words), rows - top.value
                top.value += function.call(
                    self._multiply,
                    *(rest.arranged, right.arranged, remaining, covered, words),
                    *(*result.from_row(top.value), adds),
                    *(cursor.entries, cursor.place, cursor.pace * turns_of(remaining, words)),
                    returns=dtypes.int64,
                )
            count = select(uses_unit, (rows - top.value).smaller(GROUP_ROWS), rows)
            with function.when(count > 0):
                group = left.from_row(self.arithmetic, top.value, words).plain
                sums = Matrix(*result.from_row(top.value))
                multiply_panel(
                    function, tiles, count, words, group, right.plain, sums, adds, cursor
                )
            top.value += count
            again.value = top.value < rows
        top.finish()
