"""The driver of matmuls and convolutions.

A task is a block of the result. For each block of the depth, it readies the left rows, and then
runs tiles down them for one panel of the right operand after another. The epilogue gets each panel
of results while it is in the cache.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import kernel_function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.packing import clear, copy_run
from fusile.backends.cpu.templates.parameters import (
    batch_offsets,
    load_fields,
    quotient_and_remainder,
)
from fusile.backends.cpu.templates.tiles import (
    ROWS,
    Ahead,
    Arithmetic,
    Matrix,
    multiply_panel,
    tile_choice,
)
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import dtypes

# How the left operand is read, and how the right one is.
AS_IT_LIES, PACKED_HERE, PATCHES, PACKED_BEFORE, DOTS = range(5)


class Product(NamedTuple):
    """The driver's parameters. The tile table, the batch axes and the callees' parameters follow.

    Offsets and strides of the two operands are in elements, which have ``*_bytes`` each.
    """

    rows: Any
    columns: Any
    depth: Any
    left_offset: Any
    left_row_stride: Any
    left_depth_stride: Any
    left_bytes: Any
    right_offset: Any
    right_depth_stride: Any
    right_column_stride: Any
    right_bytes: Any
    result_stride: Any
    # The groups of a convolution are batches that lie side by side, this many columns apart.
    group_columns: Any
    batch_axes: Any
    # Whether the right operand is to be read from the panels that an earlier launch made.
    packed_ahead: Any
    # Addresses of routines, and where the parameters of two of them start.
    pack_left: Any
    pack_right: Any
    dots: Any
    epilogue: Any
    geometry_start: Any
    epilogue_start: Any
    left_mode: Any
    right_mode: Any
    block_rows: Any = 0
    block_columns: Any = 0
    block_depth: Any = 0
    # The scratch memory: packed left rows, then a packed panel, then sums.
    packed_stride: Any = 0
    panel_start: Any = 0
    sums_start: Any = 0
    # Elements from one panel of sums to the next; zero if each is finished before the next starts.
    sums_step: Any = 0


class _Driver:
    def __init__(self, module: Module, arithmetic: Arithmetic) -> None:
        self.function = function = kernel_function(module)
        self.arithmetic, self.width = arithmetic, arithmetic.panel_columns(module.target)
        self.buffers, self.parameters, begin, end, self.scratch, _ = function.arguments
        self.p, self.tiles = p, _ = load_fields(Product, self.parameters)
        axes = self.tiles + len(ROWS) * len(arithmetic.vectors(module.target))
        left, right, result = (function.pointer((self.buffers + slot).load()) for slot in range(3))
        right = right.unless(p.packed_ahead != 0, function.pointer((self.buffers + 3).load()))
        across, down = _blocks(p.columns, p.block_columns), _blocks(p.rows, p.block_rows)
        rest, first = quotient_and_remainder(begin, across)
        place = [function.variable(x) for x in (*quotient_and_remainder(rest, down), first)]
        with function.loop(begin, end):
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
            self._task()
            row_done = column_block + 1 == across
            batch_done = row_done & (row_block + 1 == down)
            place[0].value = self.batch + batch_done.to(dtypes.int64)
            place[1].value = select(batch_done, 0, row_block + row_done.to(dtypes.int64))
            place[2].value = select(row_done, 0, column_block + 1)

    def _task(self) -> None:
        function, p, width = self.function, self.p, self.width
        with function.loop(0, p.depth.larger(1), p.block_depth) as start:
            length = (p.depth - start).smaller(p.block_depth)
            is_last = start + length >= p.depth
            left = self._left_rows(start, length)
            sums = function.variable((self.scratch + p.sums_start).to(self.arithmetic.total))
            with function.loop(self.first, self.last, width) as column:
                count = (self.last - column).smaller(width)
                number, covered = tile_choice(function, self.arithmetic, count)
                # Tiles store whole vectors, so a ragged edge goes by way of the scratch memory too.
                in_place = (p.epilogue == 0) & (count == covered)
                result = Matrix(
                    sums.value.unless(in_place, self.result + column),
                    select(in_place, p.result_stride, width),
                )
                with function.when(p.right_mode != DOTS):
                    panel = self._panel(start, length, column, count, covered)
                    words = _blocks(length, self.arithmetic.depth)
                    ahead = self._next_panel(start, words, column, is_last)
                    tiles = self.tiles + number * len(ROWS)
                    multiply_panel(
                        function, tiles, self.rows, words, left, panel, result, start, ahead
                    )
                with function.when(p.right_mode == DOTS), function.loop(0, self.rows) as row:
                    matrix = self._right_at(start, column)
                    vector, target = (
                        left.start + row * left.stride,
                        result.start + row * result.stride,
                    )
                    function.call(
                        p.dots, vector, matrix, p.right_column_stride, count, length, target
                    )
                with function.when(is_last & ~in_place):
                    self._finish(sums.value, column, count)
                sums.value = sums.value + p.sums_step

    def _left_rows(self, start: Vector, length: Vector) -> Matrix:
        function, p, arithmetic = self.function, self.p, self.arithmetic
        corner = (
            self.left + (self.top * p.left_row_stride + start * p.left_depth_stride) * p.left_bytes
        )
        packed, stride = self.scratch.to(arithmetic.left), p.packed_stride * arithmetic.depth
        with function.when(p.left_mode == PACKED_HERE):
            strides = (p.left_row_stride, p.left_depth_stride)
            function.call(p.pack_left, packed, stride, corner, *strides, self.rows, length)
        with function.when((p.left_mode == PATCHES) & (length > 0)):
            geometry = self.parameters + p.geometry_start
            function.call(
                p.pack_left, packed, stride, self.left, geometry, self.top, self.rows, start, length
            )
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

    def _panel(
        self, start: Vector, length: Vector, column: Vector, count: Vector, covered: Vector
    ) -> Matrix:
        function, p, arithmetic = self.function, self.p, self.arithmetic
        corner, stride = self._right_at(start, column), self.width * arithmetic.depth
        packed = (self.scratch + p.panel_start).to(arithmetic.right)
        lies = (p.right_mode == AS_IT_LIES) & (count == covered)
        packs = ~lies & (p.right_mode != PACKED_BEFORE)
        with function.when(packs):
            with function.when(count < covered):
                clear(function, packed, _blocks(length, arithmetic.depth) * stride)
            strides = (p.right_depth_stride, p.right_column_stride)
            function.call(p.pack_right, packed, stride, corner, *strides, length, count)
        return Matrix(
            corner.to(arithmetic.right).unless(packs, packed),
            select(lies, p.right_depth_stride, stride),
        )

    def _next_panel(self, start: Vector, words: Vector, column: Vector, is_last: Vector) -> Ahead:
        """What the tiles of this panel should prefetch."""
        p = self.p
        wraps = column + self.width >= self.last
        next_start = select(wraps, select(is_last, 0, start + p.block_depth), start)
        following = self._right_at(
            next_start, select(wraps & ~is_last, self.first, column + self.width)
        )
        # A packed panel is one run of memory, which the tiles share out evenly among themselves.
        word_bytes = self.width * self.arithmetic.depth * self.arithmetic.right.itemsize
        tiles = _blocks(self.rows, ROWS[0]).to(dtypes.int32)
        share = ((tiles + (word_bytes - 1)) // tiles).to(dtypes.int64).smaller(64)
        # Otherwise each tile fetches a line of every row, or all of one column.
        by_rows = p.right_column_stride == 1
        step = select(by_rows, p.right_depth_stride * p.right_bytes, p.right_bytes)
        tile_step = select(by_rows, 64, p.right_column_stride * p.right_bytes)
        before = p.right_mode == PACKED_BEFORE
        helpers = select(before | ~by_rows, self.rows, -(-word_bytes // 64) * ROWS[0])
        return Ahead(
            following,
            select(before, share, step),
            select(before, share * words, tile_step),
            helpers,
        )

    def _finish(self, sums: Pointer, column: Vector, count: Vector) -> None:
        function, p = self.function, self.p
        with function.when(p.epilogue != 0):
            first = column + self.batch * p.group_columns
            function.call(
                p.epilogue,
                *(
                    self.buffers + 4,
                    self.parameters + p.epilogue_start,
                    select(p.group_columns == 0, self.batch, 0),
                ),
                *(self.top, self.top + self.rows, first, first + count, sums, self.width),
            )
        with function.when(p.epilogue == 0), function.loop(0, self.rows) as row:
            copy_run(
                function,
                self.result + row * p.result_stride + column,
                sums + row * self.width,
                count,
            )


def _blocks(total: Vector, size: Vector | int) -> Vector:
    return (total + size - 1) // size


def product_module(target: Target, arithmetic: Arithmetic) -> Module:
    """The driver for one kind of arithmetic."""
    module = Module(target)
    _Driver(module, arithmetic)
    return module
