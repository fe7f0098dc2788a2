"""The attention driver, with an online softmax.

A task is a block of queries. It takes a block of keys at a time, and keeps for each query the
largest score so far, the sum of its weights, and its weighted values. The last two are rescaled
whenever the first grows, so only a small strip of scores ever exists.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.folds import fold_pieces
from fusile.backends.cpu.kernels import kernel_function
from fusile.backends.cpu.math.exponentials import exp_in_range
from fusile.backends.cpu.math.floats import at_least
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.lookahead import idle_cursor
from fusile.backends.cpu.templates.packing import clear
from fusile.backends.cpu.templates.parameters import (
    batch_offsets,
    load_fields,
    quotient_and_remainder,
)
from fusile.backends.cpu.templates.tiles import (
    ROWS,
    Arithmetic,
    Matrix,
    multiply_panel,
    tile_choice,
)
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import DType

KEYS_PER_BLOCK, STRIP_ROWS = 256, 24
# A strip's rows have room for padding, and are an odd number of cache lines apart.
STRIP_STRIDE = KEYS_PER_BLOCK + 48
EMPTY_ROWS = ("nan", "zero", "nan_to_zero")


class Attention(NamedTuple):
    """The driver's parameters. The tile table, the batch axes and the epilogue's own follow."""

    queries: Any
    keys: Any
    size: Any
    value_size: Any
    query_offset: Any
    query_stride: Any
    key_offset: Any
    key_size_stride: Any
    key_stride: Any
    value_offset: Any
    value_stride: Any
    result_stride: Any
    empty_rows: Any
    batch_axes: Any
    pack: Any
    # Zero unless there are so few queries that the keys and values are used as they lie.
    dots: Any
    epilogue: Any
    epilogue_start: Any
    block_queries: Any = 0
    # Where each part of the scratch memory starts, in elements. The packed keys come first.
    values_start: Any = 0
    strip_start: Any = 0
    sums_start: Any = 0
    sums_stride: Any = 0
    statistics_start: Any = 0


class _Driver:
    def __init__(self, module: Module, dtype: DType) -> None:
        self.function = function = kernel_function(module)
        self.arithmetic, self.dtype = Arithmetic(dtype, dtype, dtype), dtype
        self.lanes, self.width = (
            module.target.lanes(dtype),
            self.arithmetic.panel_columns(module.target),
        )
        self.buffers, self.parameters, begin, end, scratch, _ = function.arguments
        self.p, self.tiles = p, _ = load_fields(Attention, self.parameters)
        self.scratch, self.idle = scratch.to(dtype), idle_cursor(function)
        self.strip, self.sums = self.scratch + p.strip_start, self.scratch + p.sums_start
        self.largest = self.scratch + p.statistics_start
        self.totals = self.largest + p.block_queries
        axes = self.tiles + len(ROWS) * len(self.arithmetic.vectors(module.target))
        arrays = [function.pointer((self.buffers + slot).load(), dtype) for slot in range(4)]
        with function.loop(begin, end) as task:
            self.batch, block = quotient_and_remainder(
                task, (p.queries + p.block_queries - 1) // p.block_queries
            )
            offsets = batch_offsets(function, self.batch, axes, p.batch_axes, 4)
            query, keys, values, result = (array + offset for array, offset in zip(arrays, offsets))
            self.top = block * p.block_queries
            rows = (p.queries - self.top).smaller(p.block_queries)
            self.query = query + p.query_offset + self.top * p.query_stride
            with function.loop(0, rows) as row:
                (self.largest + row).store(function.constant(-math.inf, dtype))
                (self.totals + row).store(function.constant(0, dtype))
            with function.loop(0, p.keys, KEYS_PER_BLOCK) as first:
                self.first, self.count = first, (p.keys - first).smaller(KEYS_PER_BLOCK)
                self.keys = keys + p.key_offset + first * p.key_stride
                self.values = values + p.value_offset + first * p.value_stride
                self._pack()
                with function.loop(0, rows, STRIP_ROWS) as row:
                    self._strip(row, (rows - row).smaller(STRIP_ROWS))
            self._finish(result + self.top * p.result_stride, rows)

    def _values_lie(self, columns: Vector) -> Vector:
        return (self.p.dots != 0) & (
            columns == tile_choice(self.function, self.arithmetic, columns)[1]
        )

    def _pack(self) -> None:
        function, p, width = self.function, self.p, self.width

        def pack(
            panel: Pointer,
            source: Pointer,
            strides: tuple[Any, Any],
            depth: Vector,
            columns: Vector,
        ) -> None:
            with function.when(columns < width):
                clear(function, panel, depth * width)
            function.call(p.pack, panel, width, source, *strides, depth, columns)

        with function.when(p.dots == 0), function.loop(0, self.count, width) as key:
            source, columns = self.keys + key * p.key_stride, (self.count - key).smaller(width)
            pack(
                self.scratch + key * p.size,
                source,
                (p.key_size_stride, p.key_stride),
                p.size,
                columns,
            )
        with function.loop(0, p.value_size, width) as column:
            columns = (p.value_size - column).smaller(width)
            with function.when(~self._values_lie(columns)):
                panel = self.scratch + p.values_start + column * KEYS_PER_BLOCK
                pack(panel, self.values + column, (p.value_stride, 1), self.count, columns)

    def _tiles_for(self, columns: Vector) -> Pointer:
        return self.tiles + tile_choice(self.function, self.arithmetic, columns)[0] * len(ROWS)

    def _strip(self, top: Vector, rows: Vector) -> None:
        function, p, width = self.function, self.p, self.width
        query = Matrix(self.query + top * p.query_stride, p.query_stride)
        with function.when(p.dots == 0), function.loop(0, self.count, width) as key:
            panel, scores = (
                Matrix(self.scratch + key * p.size, width),
                Matrix(self.strip + key, STRIP_STRIDE),
            )
            multiply_panel(
                function,
                self._tiles_for(self.count - key),
                rows,
                p.size,
                query,
                panel,
                scores,
                0,
                self.idle,
            )
        with function.when(p.dots != 0), function.loop(0, rows) as row:
            vector, target = query.start + row * query.stride, self.strip + row * STRIP_STRIDE
            function.call(p.dots, vector, self.keys, p.key_stride, self.count, p.size, target)
        function.call(
            p.epilogue,
            *(self.buffers + 4, self.parameters + p.epilogue_start, self.batch),
            *(
                self.top + top,
                self.top + top + rows,
                self.first,
                self.first + self.count,
                self.strip,
                STRIP_STRIDE,
            ),
        )
        self._weigh(top, rows)
        with function.loop(0, p.value_size, width) as column:
            columns = (p.value_size - column).smaller(width)
            lies, packed = (
                self._values_lie(columns),
                self.scratch + p.values_start + column * KEYS_PER_BLOCK,
            )
            panel = Matrix(
                packed.unless(lies, self.values + column), select(lies, p.value_stride, width)
            )
            sums = Matrix(self.sums + top * p.sums_stride + column, p.sums_stride)
            weights = Matrix(self.strip, STRIP_STRIDE)
            multiply_panel(
                function,
                self._tiles_for(columns),
                rows,
                self.count,
                weights,
                panel,
                sums,
                self.first,
                self.idle,
            )

    def _weigh(self, top: Vector, rows: Vector) -> None:
        """Turn a strip of scores into weights, and bring the running sums to the same scale."""
        function, p, lanes = self.function, self.p, self.lanes
        span, lowest = 2 * lanes, function.constant(-math.inf, self.dtype, 2 * lanes)
        shifts, scales = (
            function.stack(self.dtype, 2 * STRIP_ROWS),
            function.stack(self.dtype, 2 * STRIP_ROWS),
        )
        with function.loop(0, rows) as row:
            scores, largest = self.strip + row * STRIP_STRIDE, function.variable(lowest)
            (scores + self.count).store(lowest)
            with function.loop(0, self.count, span) as key:
                # A NaN is passed over here, and reaches the result through its weight.
                largest.value = (scores + key).load(span).larger(largest.value)
            old = (self.largest + top + row).load()
            new = fold_pieces(largest.value, 1, Vector.larger).larger(old)
            shift = select(new == -math.inf, 0, new)
            (self.largest + top + row).store(new)
            (shifts + row).store(shift)
            (scales + row).store(old - shift)
        with function.loop(0, rows, lanes) as row:
            (scales + row).store(
                _weight((scales + row).load(lanes, function.first_lanes(rows - row, lanes)))
            )
        with function.loop(0, rows) as row:
            scores, shift, scale = (
                self.strip + row * STRIP_STRIDE,
                (shifts + row).load(),
                (scales + row).load(),
            )
            total = function.variable(lowest.like(0))
            with function.loop(0, self.count, span) as key:
                weights = _weight((scores + key).load(span) - shift)
                (scores + key).store(weights)
                total.value = total.value + weights
            running = self.totals + top + row
            running.store(running.load() * scale + fold_pieces(total.value, 1, Vector.__add__))
            sums = self.sums + (top + row) * p.sums_stride
            with (
                function.when((self.first != 0) & (scale != 1)),
                function.loop(0, p.value_size, lanes) as column,
            ):
                (sums + column).store((sums + column).load(lanes) * scale)

    def _finish(self, result: Pointer, rows: Vector) -> None:
        function, p, lanes = self.function, self.p, self.lanes
        with function.loop(0, rows) as row:
            total = (self.totals + row).load()
            empty = (total == 0) & (p.empty_rows != EMPTY_ROWS.index("nan"))
            dropped = (total != total) & (p.empty_rows == EMPTY_ROWS.index("nan_to_zero"))
            scale = 1 / select(empty, 1, total)
            with function.loop(0, p.value_size, lanes) as column:
                value = select(
                    dropped, 0, (self.sums + row * p.sums_stride + column).load(lanes) * scale
                )
                (result + row * p.result_stride + column).store(
                    value, function.first_lanes(p.value_size - column, lanes)
                )


def _weight(score: Vector) -> Vector:
    """The exponential, or zero where it is so small that its products would be slow subnormals."""
    negligible = -70 if score.dtype.itemsize == 4 else -650
    return select(score < negligible, 0, exp_in_range(at_least(score, negligible)))


def attention_module(target: Target, dtype: DType) -> Module:
    """The driver for one dtype."""
    module = Module(target)
    _Driver(module, dtype)
    return module
