"""Register tiles: the innermost loop of every matrix product.

A tile multiplies a few rows of the left operand by a *panel*, a few vectors wide, of the right one.
It keeps all its sums in registers, and reads each *word* of the left rows into every lane.
"""

from __future__ import annotations

from typing import NamedTuple

from fusile.backends.cpu.builder import Function, Module
from fusile.backends.cpu.folds import fold_pieces
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir import DType, dtypes

ROWS = (6, 4, 2, 1)
_AHEAD_BYTES, _UNROLLED = 512, 4
_word = dtypes.int64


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
        return (4, 2, 1) if target.registers == 32 else (2, 1)

    def panel_columns(self, target: Target) -> int:
        """How many columns a whole panel has."""
        return self.vectors(target)[0] * target.lanes(self.total)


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
    if arithmetic.depth == 2:
        return total + _multiply_pairs(left, column.to(dtypes.int16))
    # Bytes at twice the rate. The instruction saturates, so it is only for weights that cannot.
    name = "avx512.pmaddubs.w.512" if total.lanes == 16 else "avx2.pmadd.ub.sw"
    pairs = word.function.call(
        f"llvm.x86.{name}", left, column, returns=dtypes.int16, lanes=2 * total.lanes
    )
    return total + _multiply_pairs(pairs, pairs.like(1))


def tile_module(target: Target, arithmetic: Arithmetic, rows: int, vectors: int) -> Module:
    """``routine(left, stride, panel, stride, result, stride, ahead, step, words, apart, adds)``.

    The words of a left row are ``apart`` from each other. It stores the tile, or adds it if
    ``adds`` is not zero. Meanwhile it fetches a cache line at ``ahead`` for each word, moving on by
    ``step`` bytes, so that the next panel is there in time.
    """
    module, total = Module(target), arithmetic.total
    walks = [
        kind
        for dtype in (total, arithmetic.right, total, dtypes.uint8)
        for kind in ([dtype], _word)
    ]
    function = module.function("routine", *walks, _word, _word, _word)
    left, left_stride, panel, panel_stride, result, result_stride = function.arguments[:6]
    ahead, step, words, apart, adds = function.arguments[6:]
    lanes = target.lanes(total)
    span = lanes * arithmetic.depth
    zero = function.constant(0, total, lanes)
    sums = [[function.variable(zero) for _ in range(vectors)] for _ in range(rows)]
    starts = [(left + left_stride * row).opaque() for row in range(rows)]
    places = [
        [result + result_stride * row + lanes * column for column in range(vectors)]
        for row in range(rows)
    ]
    for row_places in places:
        for place in row_places[:: 64 // target.vector_bytes]:
            place.prefetch(write=True)
    for start in starts:
        (start + left_stride * rows).prefetch()
    current, fetched, depth = (function.variable(x) for x in (panel, ahead, 0))
    line_starts = range(0, vectors * span * arithmetic.right.itemsize, 64)

    def take_word(row_of_panel: Pointer, offset: int, wanted: Pointer) -> None:
        columns = [(row_of_panel + span * column).load(span) for column in range(vectors)]
        # Few rows do little with each line of the panel, so they would wait for memory.
        for line in line_starts if rows < ROWS[0] else ():
            (row_of_panel.to(dtypes.uint8) + (line + _AHEAD_BYTES)).prefetch()
        wanted.prefetch(level=2)
        for start, row_sums in zip(starts, sums):
            word = ((start.to(dtypes.uint8) + depth.value).to(total) + offset).load()
            for column, running in zip(columns, row_sums):
                running.value = _add_products(arithmetic, word, column, running.value)

    # Dense operands are addressed by constants, which leaves hardly an instruction but the work.
    done: Vector | int = 0
    if rows == ROWS[0] and arithmetic.depth == 1:
        done = select((apart == 1) & (panel_stride == vectors * span), words & -_UNROLLED, 0)
        steps = [(step * offset).opaque() if offset else 0 for offset in range(_UNROLLED + 1)]
        with function.when(done > 0), function.repeat() as again:
            for offset in range(_UNROLLED):
                take_word(
                    current.value + offset * vectors * span, offset, fetched.value + steps[offset]
                )
            current.value = (current.value + _UNROLLED * vectors * span).opaque()
            fetched.value = (fetched.value + steps[-1]).opaque()
            depth.value = (depth.value + _UNROLLED * total.itemsize).opaque()
            again.value = depth.value < done * total.itemsize
    with function.loop(done, words):
        take_word(current.value, 0, fetched.value)
        current.value, fetched.value = current.value + panel_stride, fetched.value + step
        depth.value = (depth.value + apart * total.itemsize).opaque()
    pairs = [pair for row in zip(places, sums) for pair in zip(*row)]
    with function.when(adds != 0):
        for place, running in pairs:
            running.value = running.value + place.load(lanes)
    for place, running in pairs:
        place.store(running.value)
    return module


def dots_module(target: Target, dtype: DType) -> Module:
    """``routine(vector, matrix, stride, count, length, result)``: dot products with matrix rows.

    It serves one row against a transposed right operand, which would cost more to pack than to use.
    """
    module, lanes, together = Module(target), target.lanes(dtype), 4
    function = module.function("routine", [dtype], [dtype], _word, _word, _word, [dtype])
    vector, matrix, stride, count, length, result = function.arguments
    whole = length & -lanes
    # Rows far apart, so that each is a long stream of its own for the prefetcher.
    apart = (count + (together - 1)) // together
    with function.loop(0, apart) as first:
        rows = [(first + apart * part).smaller(count - 1) for part in range(together)]
        sums = [function.variable(function.constant(0, dtype, lanes)) for _ in rows]

        def take(index: Vector, mask: Vector | None) -> None:
            x = (vector + index).load(lanes, mask)
            for row, total in zip(rows, sums):
                total.value = multiply_add(
                    x, (matrix + row * stride + index).load(lanes, mask), total.value
                )

        with function.loop(0, whole, lanes) as index:
            take(index, None)
        with function.when(whole < length):
            take(whole, function.first_lanes(length - whole, lanes))
        for row, total in zip(rows, sums):
            (result + row).store(fold_pieces(total.value, 1, Vector.__add__))
    return module


class Matrix(NamedTuple):
    """Rows in memory: where the first starts, their stride, and the stride within one."""

    start: Pointer
    stride: Vector | int
    apart: Vector | int = 1

    def from_row(self, row: Vector) -> tuple[Pointer, Vector | int]:
        """The start of a row, and the stride."""
        return self.start + row * self.stride, self.stride


class Ahead(NamedTuple):
    """What tiles prefetch: where, the step for each word and each tile, and in how many rows."""

    start: Pointer
    step: Vector | int
    tile_step: Vector | int
    rows: Vector | int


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
    ahead: Ahead | None = None,
) -> None:
    """Run tiles down the rows. ``tiles`` holds a routine for each of `ROWS`."""
    start, step, tile_step, fetching_rows = ahead or Ahead(panel.start.to(dtypes.uint8), 0, 0, 0)
    row, fetched = function.variable(0), function.variable(start)
    with function.repeat() as again:
        remaining = rows - row.value
        number = sum(((remaining < height).to(_word) for height in ROWS[:-1]), function.integer(0))
        own_step = select(row.value < fetching_rows, function.integer(step), 0)
        walks = (
            *left.from_row(row.value),
            *panel[:2],
            *result.from_row(row.value),
            fetched.value,
            own_step,
        )
        function.call((tiles + number).load(), *walks, words, left.apart, adds)
        row.value = row.value + (function.table(ROWS, _word) + number).load()
        fetched.value = fetched.value + tile_step
        again.value = row.value < rows
    row.finish()
    fetched.finish()
