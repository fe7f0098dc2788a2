"""The driver of matmuls and convolutions.

A task is a block of the result. For each block of the depth, it readies the left rows, and then
runs tiles down them for one panel of the right operand after another, a *strip* of its depth at a
time. The epilogue gets each panel of results while it is in the cache.
"""

from __future__ import annotations

from typing import NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import kernel_function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.lookahead import Lookahead
from fusile.backends.cpu.templates.multiplier import Multiplier, Operand
from fusile.backends.cpu.templates.packing import clear, copy_exactly
from fusile.backends.cpu.templates.parameters import (
    batch_offsets,
    load_fields,
    quotient_and_remainder,
)
from fusile.backends.cpu.templates.product_parameters import (
    AS_IT_LIES,
    DIRECT,
    NOTE_BYTES,
    PACKED_BEFORE,
    PACKED_HERE,
    PATCHES,
    Product,
    Stream,
)
from fusile.backends.cpu.templates.tiles import (
    ROWS,
    Arithmetic,
    Matrix,
    blocks_in,
    is_narrow,
    tile_choice,
    turns_of,
)
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import dtypes

# With so few panels, waiting for the left rows would be a good part of the time.
_FEW_PANELS = 4
_SAMPLES = 8


class _Panel(NamedTuple):
    """The columns that are done at once: the first, their rows, how many, and with padding."""

    column: Vector
    rows: Vector
    count: Vector  # type: ignore[assignment]
    covered: Vector
    sums: Pointer
    # Whether the tiles write to the result itself, and not to ``sums``.
    in_place: Vector


class _Driver:
    def __init__(self, module: Module, arithmetic: Arithmetic) -> None:
        self.function = function = kernel_function(module)
        function.is_optimized = False
        self.arithmetic, self.width = arithmetic, arithmetic.panel_columns(module.target)
        self.buffers, self.parameters, begin, end, scratch, _ = function.arguments
        self.note, self.scratch = scratch.to(dtypes.int64), scratch + NOTE_BYTES
        self.p, _ = p, axes = load_fields(Product, self.parameters)
        self.multiplier = Multiplier(function, arithmetic, p.uses_unit)
        left, right, result = (function.pointer((self.buffers + slot).load()) for slot in range(3))
        right = right.unless(p.packed_ahead != 0, function.pointer((self.buffers + 3).load()))
        across, down = blocks_in(p.columns, p.block_columns), blocks_in(p.rows, p.block_rows)
        rest, first = quotient_and_remainder(begin, across)
        place = [function.variable(x) for x in (*quotient_and_remainder(rest, down), first)]
        with self.multiplier.started(), function.loop(begin, end):
            self.batch, row_block, column_block = (counter.value for counter in place)
            offsets = batch_offsets(function, self.batch, axes, p.batch_axes, 4)
            self.left = left + (p.left_offset + offsets[0]) * p.left_bytes
            self.right = (
                right
                + select(p.packed_ahead != 0, offsets[3], p.right_offset + offsets[1])
                * p.right_bytes
            )
            self.top, self.first = row_block * p.block_rows, column_block * p.block_columns
            self.rows = (p.rows - self.top).smaller(p.block_rows)
            self.last = (self.first + p.block_columns).smaller(p.columns)
            self.result = result.to(arithmetic.total) + offsets[2] + self.top * p.result_stride
            diagonal = select(p.is_halved != 0, self.top & -self.width, 0)
            self.first = self.first.larger(diagonal)
            if self.multiplier.has_unit:
                self.multiplier.uses_unit = select(self._may_be_symmetric(), 0, p.uses_unit)
            with function.when(self.first < self.last):
                self._task()
            row_done = column_block + 1 == across
            batch_done = row_done & (row_block + 1 == down)
            place[0].value = self.batch + batch_done.to(dtypes.int64)
            place[1].value = select(batch_done, 0, row_block + row_done.to(dtypes.int64))
            place[2].value = select(row_done, 0, column_block + 1)

    def _may_be_symmetric(self) -> Vector:
        """Whether the right operand could be the left one's transpose, to judge by a sample.

        Register tiles then give an exactly symmetric result, as NumPy does, and the unit would not.
        """
        function, p = self.function, self.p
        alike = function.variable(p.keeps_symmetry != 0)
        with (
            function.when(alike.value & (p.left_bytes == p.right_bytes)),
            function.loop(0, p.depth, blocks_in(p.depth, _SAMPLES)) as index,
            function.loop(0, p.left_bytes) as byte,
        ):
            zero = function.integer(0)
            left, right = self._left_at(zero, index), self._right_at(index, zero)
            alike.value &= (left + byte).load() == (right + byte).load()
        return alike.finish()

    def _task(self) -> None:
        function, p = self.function, self.p
        with function.loop(0, p.depth.larger(1), p.block_depth) as self.start:
            self.stop = (self.start + p.block_depth).smaller(p.depth)
            length, room = self.stop - self.start, self.scratch + p.arranged_left_start
            left = Operand(self._left_rows(), room)
            # The thread's last task may have readied these very rows.
            name = select(length == p.depth, self.batch * p.rows + self.top + 1, 0)
            with function.when((name == 0) | (self.note.load() != name)):
                self._pack_left(self.start, length)
                self.multiplier.arrange_left(left, self.rows, self._words(length))
                self.note.store(name)
            sums = function.variable((self.scratch + p.sums_start).to(self.arithmetic.total))
            with function.loop(self.first, self.last, p.span) as column:
                count = (self.last - column).smaller(p.span)
                covered = tile_choice(function, self.arithmetic, count)[1]
                # Tiles store whole vectors, so a ragged edge goes by way of the scratch memory too.
                in_place = (p.epilogue == 0) & (p.by_row == 0) & (count == covered)
                panel = _Panel(
                    column, self._rows_for(column + count), count, covered, sums.value, in_place
                )
                with function.when(p.by_row == 0):
                    self._by_tiles(left, panel)
                with function.when(p.by_row != 0):
                    self._by_rows(left.plain, panel)
                with function.when((self.stop == p.depth) & ~in_place):
                    self._finish(panel)
                sums.value = sums.value + p.sums_step

    def _rows_for(self, last_column: Vector) -> Vector:
        """A halved product stops at the diagonal. Only the highest tile is sure to exist."""
        above = blocks_in(last_column - self.top, ROWS[0]) * ROWS[0]
        return select(self.p.is_halved != 0, self.rows.smaller(above), self.rows)

    def _by_rows(self, left: Matrix, panel: _Panel) -> None:
        function, p = self.function, self.p
        matrix = self._right_at(self.start, panel.column), p.by_row_stride
        with function.loop(0, self.rows) as row:
            vector, sums = left.from_row(row)[0], panel.sums + row * self.width
            function.call(p.by_row, vector, *matrix, panel.count, p.depth, sums)

    def _by_tiles(self, left: Operand, panel: _Panel) -> None:
        function, p = self.function, self.p
        column, rows, count, covered, sums, in_place = panel
        result = Matrix(
            sums.unless(in_place, self.result + column),
            select(in_place, p.result_stride, self.width),
        )
        lookahead = Lookahead(function)
        with function.when(p.looks_ahead != 0):
            self._look_ahead(lookahead, column, in_place)
        # All strips but the last are whole turns long, so they take as many as one long one.
        cursor = lookahead.cursor(turns_of(rows, self._words(self.stop - self.start)))
        with function.loop(self.start, self.stop.larger(1), p.strip_depth) as start:
            length, skipped = (
                (self.stop - start).smaller(p.strip_depth),
                self._words(start - self.start),
            )
            room, words = self.scratch + p.arranged_strip_start, self._words(length)
            strip = Operand(self._strip(start, length, column, count, covered), room)
            self.multiplier.arrange_right(strip, count, words)
            # The unit takes a block's depth in one strip.
            rest = left.plain._replace(start=left.plain.start + skipped * left.plain.apart)
            tiles, ahead = self.parameters + p.tiles_start, cursor.after(turns_of(rows, skipped))
            with function.when(p.left_mode != DIRECT):
                sizes, block = (rows, count, words), left._replace(plain=rest)
                self.multiplier.multiply(tiles, sizes, block, strip, result, start, ahead)
            with function.when(p.left_mode == DIRECT):
                pixels = (self.left, self.parameters + p.geometry_start, self.top, rows)
                function.call(p.pack_left, self.scratch, *pixels, *strip.plain[:2], *result[:2])

    def _words(self, length: Vector) -> Vector:
        return blocks_in(length, self.arithmetic.depth)

    def _left_at(self, top: Vector, start: Vector) -> Pointer:
        p = self.p
        return self.left + (top * p.left_row_stride + start * p.left_depth_stride) * p.left_bytes

    def _pack_left(self, start: Vector, length: Vector) -> None:
        function, p, arithmetic = self.function, self.p, self.arithmetic
        corner = self._left_at(self.top, start)
        packed, stride = self.scratch.to(arithmetic.left), p.packed_stride * arithmetic.depth
        with function.when(p.left_mode == PACKED_HERE):
            strides = (p.left_row_stride, p.left_depth_stride)
            function.call(p.pack_left, packed, stride, corner, *strides, self.rows, length)
        with function.when((p.left_mode == PATCHES) & (length > 0)):
            geometry = self.parameters + p.geometry_start
            function.call(
                p.pack_left, packed, stride, self.left, geometry, self.top, self.rows, start, length
            )

    def _left_rows(self) -> Matrix:
        """Where tiles find the rows of this block."""
        p, arithmetic, corner = self.p, self.arithmetic, self._left_at(self.top, self.start)
        lies = p.left_mode == AS_IT_LIES
        return Matrix(
            self.scratch.unless(lies, corner).to(arithmetic.total),
            select(lies, p.left_row_stride // arithmetic.depth, p.packed_stride),
            select(lies, p.left_depth_stride, 1),
        )

    def _right_at(self, start: Vector, column: Vector) -> Pointer:
        """Weights that were packed before have strides too, for the corners of their panels."""
        p = self.p
        return (
            self.right
            + (start * p.right_depth_stride + column * p.right_column_stride) * p.right_bytes
        )

    def _strip(
        self, start: Vector, length: Vector, column: Vector, count: Vector, covered: Vector
    ) -> Matrix:
        function, p, arithmetic = self.function, self.p, self.arithmetic
        corner = self._right_at(start, column)
        stride = select(p.right_mode == PACKED_BEFORE, p.packed_width, covered) * arithmetic.depth
        packed = (self.scratch + p.strip_start).to(arithmetic.right)
        lies = (p.right_mode == AS_IT_LIES) & (count == covered)
        packs = ~lies & (p.right_mode != PACKED_BEFORE)
        with function.when(packs):
            with function.when(count < covered):
                clear(function, packed, blocks_in(length, arithmetic.depth) * stride)
            strides = (p.right_depth_stride, p.right_column_stride)
            function.call(p.pack_right, packed, stride, corner, *strides, length, count)
        with function.when(p.widen != 0):
            function.call(p.widen, packed, corner, length * stride)
        return Matrix(
            corner.to(arithmetic.right).unless(packs | (p.widen != 0), packed),
            select(lies, p.right_depth_stride, stride),
        )

    def _look_ahead(self, lookahead: Lookahead, column: Vector, in_place: Vector) -> None:
        """List the strips from this panel's second to the next panel's first, and its results."""
        function, p = self.function, self.p
        # After a block's last panel comes a deeper block, or else the next task.
        ends = column + self.width >= self.last
        deeper, beside = ends & (self.stop < p.depth), column + self.width < p.columns
        next_top = select(deeper | beside, self.top, self.top + self.rows)
        next_column = select(deeper, self.first, select(beside, column + self.width, 0))
        next_start = select(deeper, self.stop, select(ends, 0, self.start))
        count = (p.columns - next_column).smaller(self.width)

        second = self.start + p.strip_depth
        with function.when(second < self.stop):
            self._list_right(lookahead, second, column, self.stop - second, count)
        # In a dense array, the next matrix of a batch starts where this one ends.
        start = select(next_top == p.rows, p.depth, next_start)
        self._list_right(lookahead, start, next_column, p.strip_depth.smaller(p.depth), count)

        is_due = next_start + p.block_depth >= p.depth
        is_due = is_due & ~in_place if is_narrow(function.target) else is_due | in_place
        with function.when(is_due), function.loop(0, p.streams) as number:
            fields = self.parameters + p.streams_start + number * len(Stream._fields)
            slot, offset, batch_stride, row_stride, item = load_fields(Stream, fields)[0]
            offset += self.batch * batch_stride + next_top * row_stride + next_column
            corner = function.pointer((self.buffers + slot).load()) + offset * item
            lookahead.add(corner, row_stride * item, self.rows, count * item)

        is_thin = p.columns <= _FEW_PANELS * self.width
        with function.when(is_thin & ends & (p.left_mode != PATCHES)):
            self._list_left(lookahead, next_top, next_start)

    def _list_left(self, lookahead: Lookahead, top: Vector, start: Vector) -> None:
        p = self.p
        sizes = self.rows, (p.depth - start).smaller(p.block_depth)
        strides = p.left_row_stride, p.left_depth_stride
        by_rows = p.left_depth_stride == 1
        # In a dense array, the next matrix of a batch starts where this one ends.
        is_next_matrix = ~by_rows & (top == p.rows)
        lookahead.add(
            self._left_at(select(is_next_matrix, 0, top), select(is_next_matrix, p.depth, start)),
            select(by_rows, *strides) * p.left_bytes,
            select(by_rows, *sizes),
            select(~by_rows, *sizes) * p.left_bytes,
        )

    def _list_right(
        self, lookahead: Lookahead, start: Vector, column: Vector, length: Vector, count: Vector
    ) -> None:
        p = self.p
        is_packed = p.right_mode == PACKED_BEFORE
        by_rows, count = (
            is_packed | (p.right_column_stride == 1),
            select(is_packed, p.packed_width, count),
        )
        lookahead.add(
            self._right_at(start, column),
            select(by_rows, p.right_depth_stride, p.right_column_stride) * p.right_bytes,
            select(by_rows, length, count),
            select(by_rows, count, length) * p.right_bytes,
        )

    def _finish(self, panel: _Panel) -> None:
        """Give the sums to the epilogue, or copy them into the result."""
        function, p, sums = self.function, self.p, Matrix(panel.sums, self.width)
        with function.when(p.epilogue != 0):
            first = panel.column + self.batch * p.group_columns
            function.call(
                p.epilogue,
                *(self.buffers + 4, self.parameters + p.epilogue_start),
                select(p.group_columns == 0, self.batch, 0),
                *(self.top, self.top + self.rows, first, first + panel.count, *sums[:2]),
            )
        with function.when(p.epilogue == 0):
            target = Matrix(self.result + panel.column, p.result_stride)
            copy_exactly(target, sums, panel.rows, panel.count)


def product_module(target: Target, arithmetic: Arithmetic) -> Module:
    """The driver for one kind of arithmetic."""
    module = Module(target)
    _Driver(module, arithmetic)
    return module
