"""Arranging blocks of operands for the matrix unit.

The unit multiplies bytes and bfloat16. A float32 is exactly the sum of three bfloat16 *pieces*,
of 8 bits each. The unit knows no subnormals, and an infinity has no pieces, so a `Header` tells
whether the block can go that way.

After its header a block holds, for each *step* of the depth and each piece, a register's worth for
each 16 of its rows or columns.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from fusile.backends.cpu.amx import SIDE
from fusile.backends.cpu.builder import Function, Module
from fusile.backends.cpu.folds import fold_pieces
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import DType, dtypes

Count = TypeVar("Count", int, Vector)
# A left block is a *group* of rows, and a right one is a panel.
GROUP_ROWS, PANEL_COLUMNS = 2 * SIDE, 4 * SIDE
HEADER_WORDS, REGISTER_WORDS = SIDE, SIDE * SIDE
# The bits of 2**63 and of 1 as bfloat16. No product of smaller numbers than the first overflows.
_TOO_LARGE, _ONE = 0x5F00, 0x3F80
_UPPER, _ROUNDING = 0xFFFF0000, 0x8000
_word = dtypes.int64


class Layout(NamedTuple):
    """How blocks lie for sums of a dtype."""

    total: DType

    @property
    def pieces(self) -> int:
        """How many pieces an element has."""
        return 3 if self.total.kind == "f" else 1

    @property
    def step(self) -> int:
        """How many words of an operand's depth fill a register. Pieces take half a word."""
        return 2 * SIDE if self.total.kind == "f" else SIDE

    def steps(self, words: Count) -> Count:
        """How many steps hold so many words of depth."""
        return (words + (self.step - 1)) // self.step

    def block_words(self, width: int, words: Count) -> Count:
        """The size of a block of so many rows or columns, and so many words of depth."""
        return self.steps(words) * (self.pieces * width * SIDE) + HEADER_WORDS


class Header(NamedTuple):
    """What a block of floats holds."""

    # About the smallest magnitude other than zero, and at most one. Zero if any has no pieces.
    smallest: Vector
    # Those after so many are all zero, as they are for numbers that came from 16 bits.
    pieces: Vector


def header_of(block: Pointer) -> Header:
    """Read a block's header."""
    return Header(block.to(dtypes.float32).load(), (block.to(dtypes.int32) + 1).load().to(_word))


def _upper_halves(first: Vector, second: Vector) -> Vector:
    """Words of the upper halves of two words. It is one instruction, whatever LLVM prefers."""
    function = first.function
    lower = function.constants([byte % 4 < 2 for byte in range(4 * SIDE)], dtypes.bool_)
    instruction = '"vpalignr $$2, $1, $1, $0 {$3}", "=v,v,0,^Yk"'
    text = function.pure(f"call {first.type} asm {instruction}({first}, {second}, {lower})")
    return Vector(function, text, first.dtype, SIDE)


def _pieces_of(x: Vector) -> list[Vector]:
    """The first is rounded, so the others have any sign, and dropping products adds no bias."""
    high = (x.bits_as(dtypes.uint32) + _ROUNDING) & _UPPER
    rest = x - high.bits_as(x.dtype)
    middle = rest.bits_as(dtypes.uint32) & _UPPER
    return [high, middle, (rest - middle.bits_as(x.dtype)).bits_as(dtypes.uint32)]


class _Writer:
    """Writes one block of so many rows or columns."""

    def __init__(self, block: Pointer, layout: Layout, width: int) -> None:
        self.function, self.block, self.layout, self.width = block.function, block, layout, width
        zeros = self.function.constant(0, dtypes.uint32, SIDE)
        halves = self.function.constant(0, dtypes.uint16, 2 * SIDE)
        self.middles, self.lows = (self.function.variable(zeros) for _ in range(2))
        self.largest, self.below_smallest = map(self.function.variable, (halves, halves + _ONE))

    def put(self, start: Vector, line: Vector, values: list[Vector]) -> None:
        """Write a line of the step that starts at a word of the depth."""
        layout, piece_words = self.layout, self.width * SIDE
        before = start * (layout.pieces * piece_words // layout.step)
        place = self.block + (before + HEADER_WORDS) + line * SIDE
        for piece, words in enumerate(self._split(*values) if layout.pieces > 1 else values):
            (place + piece * piece_words).store(words.bits_as(place.dtype))

    def _split(self, first: Vector, second: Vector) -> list[Vector]:
        pairs = list(zip(_pieces_of(first), _pieces_of(second)))
        words = [_upper_halves(*pair) for pair in pairs]
        sizes = words[0].bits_as(dtypes.uint16) & 0x7FFF
        self.largest.value = sizes.larger(self.largest.value)
        # Zero wraps around, and so is not the smallest.
        self.below_smallest.value = (sizes - 1).smaller(self.below_smallest.value)
        self.middles.value |= words[1]
        self.lows.value |= pairs[2][0] | pairs[2][1]
        return words

    def finish(self) -> None:
        """Write the header."""
        if self.layout.pieces == 1:
            return
        lows, middles = self.lows.value, self.middles.value
        is_unfit = (self.largest.value >= _TOO_LARGE).any() | (lows & 0xFFFF != 0).any()
        smallest = fold_pieces(self.below_smallest.value, 1, Vector.smaller).to(dtypes.uint32)
        has_middles = (middles & 0x7FFF7FFF != 0).any().to(dtypes.uint32)
        header = self.block.to(dtypes.uint32)
        header.store(select(is_unfit, 0, smallest << 16))
        (header + 1).store(select((lows << 1 != 0).any(), 3, has_middles + 1))


def _routine(module: Module, name: str, total: DType) -> Function:
    return module.function(name, [total], [total], _word, _word, _word)


def define_left(module: Module, name: str, layout: Layout) -> None:
    """``name(blocks, source, stride, rows, words)``. The last group's spare rows hold anything."""
    function = _routine(module, name, layout.total)
    blocks, source, stride, rows, words = function.arguments
    with function.loop(0, rows, GROUP_ROWS) as top:
        block = blocks + top // GROUP_ROWS * layout.block_words(GROUP_ROWS, words)
        writer = _Writer(block, layout, GROUP_ROWS)
        with function.loop(0, words, layout.step) as start:
            offsets = range(0, layout.step, SIDE)
            masks = [function.first_lanes(words - start - offset, SIDE) for offset in offsets]
            # The last step fetches the first of the next group.
            ahead = select(start + layout.step < words, layout.step, GROUP_ROWS * stride - start)
            with function.loop(0, (rows - top).smaller(GROUP_ROWS)) as row:
                places = [source + ((top + row) * stride + start) + offset for offset in offsets]
                for place in places:
                    (place + ahead).prefetch()
                writer.put(start, row, [x.load(SIDE, mask) for x, mask in zip(places, masks)])
        writer.finish()


def define_right(module: Module, name: str, layout: Layout) -> None:
    """``name(block, source, stride, columns, words)``, for whole vectors of columns."""
    function = _routine(module, name, layout.total)
    block, source, stride, columns, words = function.arguments
    writer, zeros = _Writer(block, layout, PANEL_COLUMNS), function.zeros(layout.total)
    with function.loop(0, words, layout.step) as start, function.loop(0, SIDE) as line:
        depths = [start + line + offset for offset in range(0, layout.step, SIDE)]
        rows = [(source + depth * stride).unless(depth >= words, zeros) for depth in depths]
        with function.loop(0, columns, SIDE) as column:
            writer.put(start, column + line, [(row + column).load(SIDE) for row in rows])
    writer.finish()
