"""The attention driver.

A task is a block of queries. It takes a block of keys at a time, and adds their weighted values to
each query's sums, so only a small strip of scores ever exists. Keys that a mask hides from a whole
strip are skipped, which changes no bit of the result.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import kernel_function
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.lookahead import idle_cursor
from fusile.backends.cpu.templates.multiplier import Multiplier, Operand, right_room
from fusile.backends.cpu.templates.online_softmax import (
    KEYS_PER_BLOCK,
    STRIP_STRIDE,
    OnlineSoftmax,
)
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
    blocks_in,
    tile_choice,
)
from fusile.backends.cpu.vectors import Vector, select
from fusile.ir import DType

# How the epilogue may hide keys: not at all, in any way, or by choosing a value over the score.
UNMASKED, ADDS, SELECTS = range(3)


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
    masking: Any
    batch_axes: Any
    pack: Any
    # Zero unless there are so few queries that the keys and values are used as they lie.
    dots: Any
    epilogue: Any
    epilogue_start: Any
    uses_unit: Any = 0
    block_queries: Any = 0
    strip_rows: Any = 0
    sums_stride: Any = 0
    # Where each part of the scratch memory starts, in elements. The packed keys come first.
    values_start: Any = 0
    strip_start: Any = 0
    sums_start: Any = 0
    # The same for what is arranged for the matrix unit.
    unit_queries_start: Any = 0
    unit_keys_start: Any = 0
    unit_weights_start: Any = 0
    unit_values_start: Any = 0
    statistics_start: Any = 0


class _Driver:
    def __init__(self, module: Module, dtype: DType) -> None:
        self.function = function = kernel_function(module)
        function.is_optimized = False
        self.arithmetic, self.dtype = Arithmetic(dtype, dtype, dtype), dtype
        self.lanes, self.width = (
            module.target.lanes(dtype),
            self.arithmetic.panel_columns(module.target),
        )
        self.buffers, self.parameters, begin, end, scratch, _ = function.arguments
        self.p, self.tiles = p, _ = load_fields(Attention, self.parameters)
        self.scratch, self.idle = scratch.to(dtype), idle_cursor(function)
        self.strip, self.sums = self.scratch + p.strip_start, self.scratch + p.sums_start
        self.multiplier = Multiplier(function, self.arithmetic, p.uses_unit)
        state = self.scratch + p.statistics_start
        self.softmax = OnlineSoftmax(function, self.strip, state, p.block_queries)
        axes = self.tiles + len(ROWS) * len(self.arithmetic.vectors(module.target))
        arrays = [function.pointer((self.buffers + slot).load(), dtype) for slot in range(4)]
        with self.multiplier.started(), function.loop(begin, end) as task:
            self.batch, block = quotient_and_remainder(task, blocks_in(p.queries, p.block_queries))
            offsets = batch_offsets(function, self.batch, axes, p.batch_axes, 4)
            query, keys, values, result = (array + offset for array, offset in zip(arrays, offsets))
            self.top = block * p.block_queries
            rows = (p.queries - self.top).smaller(p.block_queries)
            queries = Matrix(query + p.query_offset + self.top * p.query_stride, p.query_stride)
            self.queries = Operand(queries, self.scratch + p.unit_queries_start)
            self.multiplier.arrange_left(self.queries, rows, p.size)
            self.softmax.start(rows)
            with function.loop(0, p.keys, KEYS_PER_BLOCK) as first:
                self.first, self.count = first, (p.keys - first).smaller(KEYS_PER_BLOCK)
                self.keys = keys + p.key_offset + first * p.key_stride
                self.values = values + p.value_offset + first * p.value_stride
                self._pack()
                self.may_skip = self._values_are_finite()
                with function.loop(0, rows, p.strip_rows) as row:
                    self._strip(row, (rows - row).smaller(p.strip_rows))
            sums = Matrix(self.sums, p.sums_stride)
            results = Matrix(result + self.top * p.result_stride, p.result_stride)
            self.softmax.finish(results, sums, rows, p.value_size, p.empty_rows)

    def _values_lie(self, columns: Vector) -> Vector:
        return (self.p.dots != 0) & (
            columns == tile_choice(self.function, self.arithmetic, columns)[1]
        )

    def _keys_from(self, key: Vector) -> Operand:
        """The packed panel of the block's keys that starts with this one."""
        p, before = self.p, blocks_in(key, self.width) * right_room(self.arithmetic, self.p.size)
        panel = Matrix(self.scratch + key * p.size, self.width)
        return Operand(panel, self.scratch + (p.unit_keys_start + before))

    def _values_from(self, column: Vector) -> Operand:
        """The packed panel of the block's values that starts with this column."""
        p, before = (
            self.p,
            blocks_in(column, self.width) * right_room(self.arithmetic, KEYS_PER_BLOCK),
        )
        panel = Matrix(self.scratch + p.values_start + column * KEYS_PER_BLOCK, self.width)
        return Operand(panel, self.scratch + (p.unit_values_start + before))

    def _pack(self) -> None:
        function, p, width = self.function, self.p, self.width

        def pack(panel: Operand, source: Matrix, depth: Vector, columns: Vector) -> None:
            with function.when(columns < width):
                clear(function, panel.plain.start, depth * width)
            function.call(p.pack, panel.plain.start, width, *source, depth, columns)
            self.multiplier.arrange_right(panel, columns, depth)

        with function.when(p.dots == 0), function.loop(0, self.count, width) as key:
            source = Matrix(self.keys + key * p.key_stride, p.key_size_stride, p.key_stride)
            pack(self._keys_from(key), source, p.size, (self.count - key).smaller(width))
        with function.loop(0, p.value_size, width) as column:
            columns = (p.value_size - column).smaller(width)
            with function.when(~self._values_lie(columns)):
                source = Matrix(self.values + column, p.value_stride)
                pack(self._values_from(column), source, self.count, columns)

    def _strip(self, top: Vector, rows: Vector) -> None:
        function, p = self.function, self.p
        may_probe = self.may_skip & (p.masking == SELECTS)
        count = self._without_masked(top, rows, self.count, may_probe, probes=True)
        with function.when(count > 0):
            self._score(top, rows, count)
            self._modify(top, rows, function.integer(0), count)
            self.softmax.take_maxima(top, rows, count)
            count = self._without_masked(top, rows, count, self.may_skip, probes=False)
            with function.when(count > 0):
                sums = Matrix(self.sums + top * p.sums_stride, p.sums_stride)
                columns = select(self.first == 0, 0, p.value_size)
                self.softmax.weigh(top, rows, count, sums, columns)
                self._add_values(rows, count, sums)

    def _without_masked(
        self, top: Vector, rows: Vector, count: Vector, applies: Vector, probes: bool
    ) -> Vector:
        """How many keys remain without the last panels in which no score counts.

        A probe finds them before the scores are computed, by giving the mask NaNs to hide.
        """
        function, width = self.function, self.width
        # The first block starts the sums, so it always has a panel.
        last, least = function.variable(count), select(self.first == 0, function.integer(width), 0)
        with function.when(applies & (count > least)), function.repeat() as again:
            first = (last.value - 1) & -width
            if probes:
                with function.loop(0, rows) as row:
                    unknown = function.constant(math.nan, self.dtype, width)
                    (self.strip + row * STRIP_STRIDE + first).store(unknown)
                self._modify(top, rows, first, last.value)
            counts = self.softmax.has_weight(top, rows, first, last.value)
            last.value = select(counts, last.value, first)
            again.value = ~counts & (first > least)
        return last.finish()

    def _score(self, top: Vector, rows: Vector, count: Vector) -> None:
        function, p, width = self.function, self.p, self.width
        queries = self.queries.from_row(self.arithmetic, top, p.size)
        with function.when(p.dots == 0), function.loop(0, count, width) as key:
            sizes, scores = (rows, count - key, p.size), Matrix(self.strip + key, STRIP_STRIDE)
            keys = self._keys_from(key)
            self.multiplier.multiply(self.tiles, sizes, queries, keys, scores, 0, self.idle)
        with function.when(p.dots != 0), function.loop(0, rows) as row:
            vector, target = queries.plain.from_row(row)[0], self.strip + row * STRIP_STRIDE
            function.call(p.dots, vector, self.keys, p.key_stride, count, p.size, target)

    def _modify(self, top: Vector, rows: Vector, first: Vector, last: Vector) -> None:
        """Run the epilogue, which scales and masks, on these columns of the strip."""
        self.function.call(
            self.p.epilogue,
            *(self.buffers + 4, self.parameters + self.p.epilogue_start, self.batch),
            *(self.top + top, self.top + top + rows, self.first + first, self.first + last),
            *(self.strip + first, STRIP_STRIDE),
        )

    def _add_values(self, rows: Vector, count: Vector, sums: Matrix) -> None:
        function, p, width = self.function, self.p, self.width
        weights = Operand(Matrix(self.strip, STRIP_STRIDE), self.scratch + p.unit_weights_start)
        self.multiplier.arrange_left(weights, rows, count)
        with function.loop(0, p.value_size, width) as column:
            columns = (p.value_size - column).smaller(width)
            lies, (packed, room) = self._values_lie(columns), self._values_from(column)
            panel = Matrix(
                packed.start.unless(lies, self.values + column), select(lies, p.value_stride, width)
            )
            sizes, part = (rows, columns, count), sums._replace(start=sums.start + column)
            self.multiplier.multiply(
                self.tiles, sizes, weights, Operand(panel, room), part, self.first, self.idle
            )

    def _values_are_finite(self) -> Vector:
        """Whether keys may be skipped. Zero times an infinite value is NaN, as in NumPy."""
        function, p, lanes = self.function, self.p, self.lanes
        checks = (p.masking != UNMASKED) & (p.dots == 0)
        finite = function.variable(checks.splat(lanes))
        with function.when(checks), function.loop(0, p.value_size, self.width) as column:
            panel = self._values_from(column).plain.start
            with function.loop(0, self.count * self.width, lanes) as index:
                finite.value &= abs((panel + index).load(lanes)) < math.inf
        return finite.finish().all()


def attention_module(target: Target, dtype: DType) -> Module:
    """The driver for one dtype."""
    module = Module(target)
    _Driver(module, dtype)
    return module
