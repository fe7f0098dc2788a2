"""Register tiles: the innermost loop of every matrix product.

A tile multiplies a few rows of the left operand by a *panel*, a few vectors wide, of the right one.
It keeps all its sums in registers, and reads each *word* of the left rows into every lane.
"""

from __future__ import annotations

from typing import NamedTuple

from fusile.backends.cpu.builder import Function, Module
from fusile.backends.cpu.conversions import widened
from fusile.backends.cpu.memory import FIRST_LEVEL, SECOND_LEVEL, Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.lookahead import Cursor
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir import DType, dtypes

ROWS = (6, 4, 2)
# So much of a panel stays in the first-level cache, beside the rows that pass through.
L1_BYTES = 24 << 10
_word = dtypes.int64


class _Fetch(NamedTuple):
    """How a tile prefetches its panel: into which cache, and how many bytes ahead."""

    level: int
    distance: int


_NEAR = _Fetch(FIRST_LEVEL, 1088)
# On AMD's cores, requests to memory from the nearest cache get in the way of the loads.
_DOWN_PANEL_ON_AMD, _ALONG_ROW_ON_AMD = _Fetch(SECOND_LEVEL, 4096), _Fetch(SECOND_LEVEL, 1088)


def _widths(target: Target) -> tuple[int, ...]:
    return (4, 2, 1) if target.registers == 32 else (2, 1)


class Arithmetic(NamedTuple):
    """How sums are formed from packed operands.

    A word holds ``depth`` consecutive elements of ``left``. A panel holds, for each column, that
    many elements of ``right`` side by side.
    """

    total: DType
    left: DType
    right: DType
    depth: int = 1

    def vectors(self, target: Target) -> tuple[int, ...]:
        """The widths, in vectors, that there are tiles for; the first is the usual one."""
        return _widths(target)

    def panel_columns(self, target: Target) -> int:
        """How many columns a whole panel has."""
        return self.vectors(target)[0] * target.lanes(self.total)


def is_narrow(target: Target) -> bool:
    """Whether a row of a panel is one cache line at most. Tiles then fetch their own results."""
    return _widths(target)[0] * target.vector_bytes <= 64


def words_per_turn(target: Target) -> int:
    """A tile takes a turn of the lookahead for so many words, which are about 100 instructions."""
    return 4 if target.registers == 32 else 8


def _ends_evenly(remaining: Vector) -> Vector:
    """Whether two middle tiles take these last rows, on a narrow target.

    The lowest tile there has too few sums to hide their latency, and takes as long as a middle one.
    """
    return (remaining > ROWS[0]) & (remaining <= 2 * ROWS[1])


def last_height(rows: int, target: Target) -> int:
    """The height of the tile that takes the last of so many rows."""
    least = ROWS[1] if is_narrow(target) and rows > ROWS[0] else 0
    return min(height for height in ROWS if height >= max((rows - 1) % ROWS[0] + 1, least))


def height_for(rows: int, vectors: int, target: Target) -> int:
    """The tile to have ready for so many rows. A low narrow one gains too little to compile."""
    return rows if vectors == _widths(target)[0] else ROWS[0]


class Matrix(NamedTuple):
    """Rows in memory: where the first starts, their stride, and the stride within one."""

    start: Pointer
    stride: Vector | int
    apart: Vector | int = 1

    def from_row(self, row: Vector) -> tuple[Pointer, Vector | int]:
        """The start of a row, and the stride."""
        return self.start + row * self.stride, self.stride


def _multiply_pairs(left: Vector, right: Vector) -> Vector:
    """For 16-bit integers, the sum of each two neighbouring products, as int32."""
    target = left.function.target
    if target.is_x86:
        name = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}[
            target.vector_bytes
        ]
        return left.function.call(
            f"llvm.x86.{name}", left, right, returns=dtypes.int32, lanes=left.lanes // 2
        )
    products = left.to(dtypes.int32) * right.to(dtypes.int32)
    return products.shuffle(range(0, left.lanes, 2)) + products.shuffle(range(1, left.lanes, 2))


def _add_products(arithmetic: Arithmetic, word: Vector, column: Vector, total: Vector) -> Vector:
    if arithmetic.depth == 1:
        return multiply_add(word, column, total)
    left = word.splat(total.lanes).bits_as(arithmetic.left)
    if arithmetic.depth == 4 and word.function.target.has_byte_dots:
        name, lanes = f"llvm.x86.avx512.vpdpbusd.{total.lanes * 32}", total.lanes
        quads = (x.bits_as(dtypes.int32) for x in (left, column))
        return word.function.call(name, total, *quads, returns=dtypes.int32, lanes=lanes)
    if arithmetic.depth == 2:
        return total + _multiply_pairs(left, column.to(dtypes.int16))
    # Bytes at twice the rate. The instruction saturates, so it is only for weights that cannot.
    name = "avx512.pmaddubs.w.512" if total.lanes == 16 else "avx2.pmadd.ub.sw"
    pairs = word.function.call(
        f"llvm.x86.{name}", left, column, returns=dtypes.int16, lanes=2 * total.lanes
    )
    return total + _multiply_pairs(pairs, pairs.like(1))


class _Tile:
    """The routine that runs tiles of one shape down the rows, for as long as they fit.

    With fewer rows than it is high, a tile does the last one several times.
    """

    def __init__(self, module: Module, arithmetic: Arithmetic, rows: int, vectors: int) -> None:
        total = arithmetic.total
        walks = [kind for dtype in (total, arithmetic.right, total) for kind in ([dtype], _word)]
        function = module.function("routine", *walks, [_word], *[_word] * 6, returns=_word)
        self.function, self.arithmetic = function, arithmetic
        self.rows, self.vectors, self.lanes = rows, vectors, module.target.lanes(total)
        self.span = self.lanes * arithmetic.depth
        left, left_stride, panel, panel_stride, result, result_stride = function.arguments[:6]
        self.cursor = Cursor(*function.arguments[6:9])
        limit, words, apart, adds = function.arguments[9:]
        done, self.place = function.variable(0), function.variable(self.cursor.place)
        last = limit - 1
        numbers = [last.smaller(row) for row in range(1, rows)]
        left_offsets, result_offsets = (
            [0, *(stride * row for row in numbers)] for stride in (left_stride, result_stride)
        )
        with function.repeat() as again:
            zero = function.constant(0, total, self.lanes)
            self.sums = [[function.variable(zero) for _ in range(vectors)] for _ in range(rows)]
            first = left + done.value * left_stride
            self.starts = [(first + offset).opaque() for offset in left_offsets]
            for start in self.starts:
                (start + left_stride * rows).prefetch()
            first = result + done.value * result_stride
            for offset in result_offsets if is_narrow(module.target) else ():
                (first + offset).prefetch(write=True)
            self._multiply(Matrix(panel, panel_stride), apart, words)
            self._store([first + offset for offset in result_offsets], adds)
            done.value = done.value + rows
            again.value = done.value + rows <= limit
            if rows == ROWS[0] and is_narrow(module.target):
                again.value &= ~_ends_evenly(limit - done.value)
        function.finish(done.value)

    def _multiply(self, panel: Matrix, apart: Vector, words: Vector) -> None:
        function, target = self.function, self.function.target
        item, turn = self.arithmetic.total.itemsize, words_per_turn(target)
        self.current, self.depth = function.variable(panel.start), function.variable(0)
        is_edge = self.vectors < _widths(target)[0]
        # Few rows do little with each line of the panel, so they would wait for it.
        is_low = self.rows < ROWS[0]
        dense = strided = _NEAR if is_low else None
        if target.is_amd:
            widens = self.arithmetic.right.itemsize < item
            dense, strided = _DOWN_PANEL_ON_AMD if is_low and widens else None, _ALONG_ROW_ON_AMD
        done: Vector | int = 0
        if self.arithmetic.depth == 1:
            # A narrow tile often reads the edge of a whole panel.
            stride = panel.stride if is_edge else self.vectors * self.span
            done = select((apart == 1) & (panel.stride == stride), words & -turn, 0)
            if is_low or is_edge or is_narrow(target):
                self._take_turns(done, stride, dense)
            else:
                # A long panel has to be fetched from the second-level cache.
                is_long = done * (self.vectors * target.vector_bytes) > L1_BYTES
                self._take_turns(select(is_long, done, 0), stride, _NEAR)
                self._take_turns(select(is_long, 0, done), stride, None)
        with function.loop(done, words) as index:
            with function.when(index & (turn - 1) == 0):
                for line in self._take_turn():
                    line.prefetch(SECOND_LEVEL)
            self._take_word(self.depth.value, strided)
            self.current.value = self.current.value + panel.stride
            self.depth.value = (self.depth.value + apart * item).opaque()

    def _take_turns(self, words: Vector, stride: Vector | int, fetch: _Fetch | None) -> None:
        """Dense operands are addressed by constants, so nearly all instructions are the work."""
        function, current, depth = self.function, self.current, self.depth
        item, turn = self.arithmetic.total.itemsize, words_per_turn(function.target)
        end = (words * item).opaque()
        with function.when(words > 0), function.repeat() as again:
            lines = self._take_turn()
            for word in range(turn):
                self._take_word(depth.value + word * item, fetch)
                for line in lines[word::turn]:
                    line.prefetch(SECOND_LEVEL)
                current.value = current.value + stride
                if not isinstance(stride, int) or word == turn - 1:
                    current.value = current.value.opaque()
            depth.value = (depth.value + turn * item).opaque()
            again.value = depth.value < end

    def _take_turn(self) -> list[Pointer]:
        cursor = self.cursor._replace(place=self.place.value)
        lines = cursor.lines()
        self.place.value = cursor.after(1).place.opaque()
        return lines

    def _take_word(self, offset: Vector, fetch: _Fetch | None) -> None:
        arithmetic, span, row_of_panel = self.arithmetic, self.span, self.current.value
        columns = [
            widened((row_of_panel + span * column).load(span)) for column in range(self.vectors)
        ]
        lines = range(0, self.vectors * span * arithmetic.right.itemsize, 64)
        for row, (start, row_sums) in enumerate(zip(self.starts, self.sums)):
            word = (start.to(dtypes.uint8) + offset).to(arithmetic.total).load()
            for column, running in zip(columns, row_sums):
                running.value = _add_products(arithmetic, word, column, running.value)
            if fetch:
                for line in lines[row :: self.rows]:
                    (row_of_panel.to(dtypes.uint8) + (line + fetch.distance)).prefetch(fetch.level)

    def _store(self, starts: list[Pointer], adds: Vector) -> None:
        pairs = [
            (start + self.lanes * column, running)
            for start, row_sums in zip(starts, self.sums)
            for column, running in enumerate(row_sums)
        ]
        with self.function.when(adds != 0):
            for place, running in pairs:
                running.value = running.value + place.load(self.lanes)
        for place, running in pairs:
            place.store(running.value)


def tile_module(target: Target, arithmetic: Arithmetic, rows: int, vectors: int) -> Module:
    """The routine for one shape of tile, which :func:`multiply_panel` calls."""
    module = Module(target)
    _Tile(module, arithmetic, rows, vectors)
    return module


def tile_choice(
    function: Function, arithmetic: Arithmetic, columns: Vector
) -> tuple[Vector, Vector]:
    """The narrowest width of tile that covers so many columns: its number, and its columns."""
    lanes = function.target.lanes(arithmetic.total)
    widths = [vectors * lanes for vectors in arithmetic.vectors(function.target)]
    number = sum(((columns <= width).to(_word) for width in widths[1:]), function.integer(0))
    return number, function.integer(widths[0]) >> number


def multiply_panel(
    function: Function,
    tiles: Pointer,
    rows: Vector,
    words: Vector,
    left: Matrix,
    panel: Matrix,
    result: Matrix,
    adds: Vector | int,
    cursor: Cursor,
) -> None:
    """Run tiles down the rows. ``tiles`` holds a routine for each of `ROWS`.

    They store their sums, or add them if ``adds`` is not zero, and take `turns_of` the cursor.
    """
    row = function.variable(0)
    with function.repeat() as again:
        remaining = rows - row.value
        number = sum(((remaining <= height).to(_word) for height in ROWS[1:]), function.integer(0))
        if is_narrow(function.target):
            number = select(_ends_evenly(remaining), 1, number)
        walks = (*left.from_row(row.value), *panel[:2], *result.from_row(row.value))
        own = cursor.after(turns_of(row.value, words))
        row.value = row.value + function.call(
            (tiles + number).load(), *walks, *own, remaining, words, left.apart, adds, returns=_word
        )
        again.value = row.value < rows
    row.finish()


def turns_of(rows: Vector, words: Vector) -> Vector:
    """How many turns of the lookahead :func:`multiply_panel` takes."""
    return blocks_in(rows, ROWS[0]) * blocks_in(words, words_per_turn(rows.function.target))


def blocks_in(count: Vector, size: Vector | int) -> Vector:
    """How many blocks cover a count. In a driver, nothing else would spare the slow division.

    For a constant size that is no power of two, the count must be under ``2**32 / size``.
    """
    last = count + (size - 1)
    if not isinstance(size, int):
        return last // size
    return (
        last * -(-(1 << 32) // size) >> 32 if size & (size - 1) else last >> size.bit_length() - 1
    )
