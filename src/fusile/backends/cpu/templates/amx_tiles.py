"""Multiplying arranged blocks on the matrix unit, 32 rows by 32 columns at a time.

Of the nine products of two floats' pieces, the three smallest together are about a float32's
rounding error, and are left out. The other six are exact, and are summed in float32.
"""

from __future__ import annotations

from fusile.backends.cpu import amx, machine
from fusile.backends.cpu.amx import SIDE
from fusile.backends.cpu.builder import Listing, Module
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.remembering import loaded
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.amx_operands import (
    GROUP_ROWS,
    HEADER_WORDS,
    PANEL_COLUMNS,
    REGISTER_WORDS,
    Layout,
    define_left,
    define_right,
    header_of,
)
from fusile.backends.cpu.templates.lookahead import Cursor
from fusile.backends.cpu.templates.tiles import Matrix
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import DType, dtypes

# Registers 0 to 3 hold the sums.
_LEFT, _RIGHT = (4, 5), (6, 7)
_COLUMNS = len(_RIGHT) * SIDE
# The unit drops what is under 2**-126, which is less than a rounding error of such a product.
_SMALLEST_PRODUCT = 2.0**-100
_word = dtypes.int64


class _Multiply:
    """``name(left, right, rows, columns, words, result, stride, adds, list, place, distance)``.

    It goes down the groups while they suit the unit, and returns how many rows it did. Meanwhile it
    moves a lookahead's cursor by the distance.
    """

    def __init__(self, module: Module, name: str, layout: Layout) -> None:
        array = [layout.total]
        kinds = (array, array, *[_word] * 3, array, _word, _word, [_word], _word, _word)
        self.function = function = module.function(name, *kinds, returns=_word)
        left, right, rows, columns, words, result, stride, self.adds = function.arguments[:8]
        self.layout, self.steps = layout, layout.steps(words)
        self.staging = function.stack(layout.total, GROUP_ROWS * _COLUMNS)
        entries, place, distance = function.arguments[8:]
        blocks = (rows + (GROUP_ROWS - 1)) // GROUP_ROWS * ((columns + (_COLUMNS - 1)) // _COLUMNS)
        pace = distance // (blocks * self.steps).larger(1)
        self.place, top = function.variable(place), function.variable(0)
        with function.repeat() as again:
            group = left + top.value // GROUP_ROWS * layout.block_words(GROUP_ROWS, words)
            height = (rows - top.value).smaller(GROUP_ROWS)
            suits, products = self._read_headers(group, right)
            # Each product takes a turn, since a burst of prefetches would hold up the loads.
            self.cursor = Cursor(entries, place, pace // products)
            with function.when(suits), function.loop(0, columns, _COLUMNS) as column:
                for register in range(4):
                    amx.clear(function, register)
                operands = group + HEADER_WORDS, right + (column * SIDE + HEADER_WORDS)
                for halves, applies in ((2, height > SIDE), (1, height <= SIDE)):
                    with function.when(applies):
                        self._sum(*operands, halves)
                target = Matrix(result + top.value * stride + column, stride)
                self._store(target, height, (columns - column).smaller(_COLUMNS))
            top.value += select(suits, height, 0)
            again.value = suits & (top.value < rows)
        function.finish(top.value)

    def _read_headers(self, left: Pointer, right: Pointer) -> tuple[Vector, Vector | int]:
        """Whether the unit can multiply these blocks, and how many products of pieces it takes."""
        if self.layout.pieces == 1:
            return self.function.constant(True, dtypes.bool_), 1
        self.headers = first, second = header_of(left), header_of(right)
        has_middles = (first.pieces > 1) & (second.pieces > 1)
        products = first.pieces + second.pieces - 1 + has_middles.to(_word)
        return first.smallest * second.smallest >= _SMALLEST_PRODUCT, products

    def _sum(self, left: Pointer, right: Pointer, halves: int) -> None:
        pieces, self.halves = self.layout.pieces, halves
        with self.function.loop(0, self.steps) as step:
            self.left = left + step * (pieces * GROUP_ROWS * SIDE)
            self.right = right + step * (pieces * PANEL_COLUMNS * SIDE)
            if pieces == 1:
                self._add_products(left=0, right=0)
            else:
                self._add_products_of_pieces(*(header.pieces for header in self.headers))

    def _add_products_of_pieces(self, lefts: Vector, rights: Vector) -> None:
        """Each keeps an operand of the last one. The largest ends, so a lone term rounds once."""
        when = self.function.when
        for column in range(len(_RIGHT)):
            self._load_right(select(lefts > 1, 0, (rights > 1).to(_word)), column)
        with when(lefts > 2):
            self._add_products(left=2)
        with when(lefts > 1):
            self._add_products(left=1)
            with when(rights > 1):
                self._add_products(right=1)
        self._add_products(left=0)
        with when(rights > 1):
            with when(rights > 2):
                self._add_products(right=2)
            self._add_products(right=0)

    def _load_right(self, piece: Vector | int, column: int) -> None:
        offset = piece * (PANEL_COLUMNS * SIDE) + column * REGISTER_WORDS
        amx.load(_RIGHT[column], self.right + offset)

    def _add_products(self, left: int | None = None, right: int | None = None) -> None:
        """Load these pieces of the step, and multiply what the registers then hold."""
        cursor = self.cursor._replace(place=self.place.value)
        cursor.fetch_turn()
        self.place.value = cursor.after(1).place
        for row in range(self.halves):
            if left is not None:
                amx.load(_LEFT[row], self.left + (left * GROUP_ROWS * SIDE + row * REGISTER_WORDS))
            for column, register in enumerate(_RIGHT):
                if right is not None and row == 0:
                    self._load_right(right, column)
                sums = row * len(_RIGHT) + column
                amx.add_product(self.function, self.layout.total, sums, _LEFT[row], register)

    def _store(self, target: Matrix, rows: Vector, columns: Vector) -> None:
        """Sums start from zero and are added afterwards, which rounds less than going on would."""
        function = self.function
        is_direct = (rows == GROUP_ROWS) & (columns == _COLUMNS) & (self.adds == 0)
        start = self.staging.unless(is_direct, target.start)
        stride = select(is_direct, target.stride, _COLUMNS)
        for register in range(4):
            row, column = divmod(register, len(_RIGHT))
            amx.store(register, start + stride * (row * SIDE) + column * SIDE, stride)
        with (
            function.when(~is_direct),
            function.loop(0, columns, SIDE) as first,
            function.loop(0, rows) as line,
        ):
            place = target.from_row(line)[0] + first
            sums = (self.staging + line * _COLUMNS + first).load(SIDE)
            place.store(sums + place.load(SIDE, self.adds != 0))


def names_for(total: DType) -> list[str]:
    """The routines that arrange a left block and a right one, and that multiply them."""
    return [f"amx_{job}_{total.name}" for job in ("left", "right", "multiply")]


def amx_module(target: Target, total: DType) -> Module:
    """The routines for sums of a dtype."""
    module = Module(target)
    for name, define in zip(names_for(total), (define_left, define_right, _Multiply)):
        define(module, name, Layout(total))
    return module


def amx_routines_for(listing: Listing) -> dict[str, machine.Code]:
    """Those of the routines that a module calls, by name."""
    return {
        name: loaded(amx_module, total)
        for total in (dtypes.float32, dtypes.int32)
        for name in names_for(total)
        if name in listing.declarations
    }
