"""3x3 convolutions with 16 multiplications for each 2x2 outputs, in place of 36 (Winograd).

Along one axis, the inputs ``d`` and the weights ``g`` give two outputs from four products::

    m = (d0 - d2) g0,  (d1 + d2) (g0 + g1 + g2) / 2,  (d2 - d1) (g0 - g1 + g2) / 2,  (d1 - d3) g2
    y = m0 + m1 + m2,  m1 - m2 - m3

Along both axes that makes 16 matrix products over the channels, whose rows are 2x2 *squares*. In a
volume, the planes under the window lie side by side, as more channels.

The differences would turn an infinite input into NaN. So each task notes whether its results are
finite, and if any are not, the direct convolution runs afterwards and replaces them all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import kernel_function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.lookahead import Lookahead
from fusile.backends.cpu.templates.packing import clear, copy_run
from fusile.backends.cpu.templates.parameters import load_fields, quotient_and_remainder
from fusile.backends.cpu.templates.patches import is_inside, load_axes
from fusile.backends.cpu.templates.tiles import (
    ROWS,
    Arithmetic,
    Matrix,
    multiply_panel,
    tile_choice,
    turns_of,
)
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir import DType, dtypes
from fusile.runtime import buffers

# For each of the four products: the two inputs, the sign of the second, and its sign in ``y1``.
_FIRST, _SECOND, _SIGN, _LOWER_SIGN = (0, 1, 2, 1), (2, 2, 1, 3), (-1, 1, -1, -1), (0, 1, -1, -1)
_word = dtypes.int64


class Winograd(NamedTuple):
    """The first parameters. Three of `Axis`, the tile table and the epilogue's own follow."""

    squares: Any
    # Of all the planes under the window, and of one.
    channels: Any
    plane_channels: Any
    columns: Any
    input_offset: Any
    image_stride: Any
    epilogue: Any
    tasks: Any = 0
    block_squares: Any = 0
    block_channels: Any = 0
    block_columns: Any = 0
    # The scratch memory, in elements: four transformed inputs, four products, and the outputs.
    inputs_stride: Any = 0
    products_start: Any = 0
    outputs_start: Any = 0


class _Plane(NamedTuple):
    """Some channels of an image, or of a plane in a volume. In the padding, it has no height."""

    corner: Pointer
    height: Vector
    channels: Vector


def transformed_weights(panels: np.ndarray, width: int) -> np.ndarray:
    """From ``[panel, 3, 3, plane, channel, column]``, ``[product down, panel, across, ...]``."""
    *depth, columns = panels.shape[3:]
    result = buffers.allocate_lasting((4, len(panels), 4, *depth, width), panels.dtype)
    result[..., columns:] = 0

    def factors(g: np.ndarray) -> list[np.ndarray]:
        ends, middle = (g[0] + g[2]) * 0.5, g[1] * 0.5
        return [g[0], ends + middle, ends - middle, g[2]]

    with np.errstate(all="ignore"):
        for number, panel in enumerate(panels):
            for down, line in enumerate(factors(panel)):
                for across, factor in enumerate(factors(line)):
                    result[down, number, across, ..., :columns] = factor
    return result


@contextmanager
def _in_runs(start: Vector, total: Vector, period: Vector) -> Iterator[tuple[Vector, ...]]:
    """Run the block for each part of a range, which is not empty, that lies within one period.

    It gets how much came before, the part's length, the period's number and the place in it.
    """
    done = start.function.variable(0)
    with start.function.repeat() as again:
        number, place = quotient_and_remainder(start + done.value, period)
        length = (period - place).smaller(total - done.value)
        yield done.value, length, number, place
        done.value += length
        again.value = done.value < total
    done.finish()


class _Driver:
    def __init__(self, module: Module, dtype: DType) -> None:
        self.function = function = kernel_function(module)
        self.arithmetic, self.dtype = Arithmetic(dtype, dtype, dtype), dtype
        self.lanes = module.target.lanes(dtype)
        self.width = self.arithmetic.panel_columns(module.target)
        self.buffers, parameters, begin, end, scratch, _ = function.arguments
        self.p, parameters = p, _ = load_fields(Winograd, parameters)
        (self.deep, self.down, self.across), self.tiles = load_axes(parameters, 3)
        self.rest = self.tiles + len(ROWS) * len(self.arithmetic.vectors(module.target))
        notes, self.images, self.weights, self.result = (
            function.pointer((self.buffers + slot).load(), dtype) for slot in range(4)
        )
        self.inputs = scratch.to(dtype)
        self.products, self.outputs = self.inputs + p.products_start, self.inputs + p.outputs_start
        self.panels = (p.columns + (self.width - 1)) // self.width
        notes.to(_word).store(p.tasks)
        with function.loop(begin, end) as task:
            column_blocks = (p.columns + p.block_columns - 1) // p.block_columns
            block, column_block = quotient_and_remainder(task, column_blocks)
            self.top, self.first = block * p.block_squares, column_block * p.block_columns
            self.squares = (p.squares - self.top).smaller(p.block_squares)
            self.last = (self.first + p.block_columns).smaller(p.columns)
            (notes.to(_word) + task + 1).store(self._task().to(_word))

    def _task(self) -> Vector:
        """Whether some result is not finite."""
        function, p = self.function, self.p
        # The outputs are [upper or lower, square, left or right, column].
        self.half = self.squares * 2 * p.block_columns
        clear(function, self.outputs, 2 * self.half)
        with function.loop(0, p.channels, p.block_channels) as start, function.loop(0, 4) as row:
            self.start, self.length = start, (p.channels - start).smaller(p.block_channels)
            self._each_run(lambda *run: self._transform(row, *run))
            with function.loop(self.first, self.last, self.width) as column:
                self._multiply(row, column)
        self._each_run(self._finish)
        zero = function.constant(0, self.dtype, self.lanes)
        spoiled = function.variable(zero != 0)
        with function.loop(0, 2 * self.half, self.lanes) as index:
            spoiled.value |= (self.outputs + index).load(self.lanes) * 0 != 0
        return spoiled.finish().any()

    def _each_run(self, visit: Callable[..., None]) -> None:
        """Call ``visit(squares before, count, image, y, x)`` for the squares in each pixel row.

        Each plane of a volume's results counts as an image.
        """
        per_row, per_column = ((axis.outputs + 1) >> 1 for axis in (self.across, self.down))
        with _in_runs(self.top, self.squares, per_row) as (before, count, line, x):
            image, y = quotient_and_remainder(line, per_column)
            visit(before, count, image, 2 * y, 2 * x)

    def _transform(
        self, row: Vector, before: Vector, count: Vector, image: Vector, y: Vector, x: Vector
    ) -> None:
        """The left operands of one row of the 16 products."""
        p, deep = self.p, self.deep
        volume, z = quotient_and_remainder(image, deep.outputs)
        origin = self.images + (p.input_offset + volume * p.image_stride)
        with _in_runs(self.start, self.length, p.plane_channels) as (done, length, tap, channel):
            plane = z * deep.step - deep.padding + tap * deep.dilation
            height = select(is_inside(plane, deep.size), self.down.size, 0)
            source = _Plane(origin + (plane * deep.input_stride + channel), height, length)
            self._transform_plane(row, source, before * p.inputs_stride + done, count, y, x)

    def _transform_plane(
        self, row: Vector, plane: _Plane, offset: Vector, count: Vector, y: Vector, x: Vector
    ) -> None:
        function, p, down, across = self.function, self.p, self.down, self.across
        sign = (function.table(_SIGN, self.dtype) + row).load()
        lines = [
            y - down.padding + (function.table(t, _word) + row).load() for t in (_FIRST, _SECOND)
        ]

        def pixel(line: Vector, column: Vector) -> Pointer:
            inside = is_inside(line, plane.height) & is_inside(column, across.size)
            start = plane.corner + line * down.input_stride + column * across.input_stride
            return start.unless(~inside, function.zeros(self.dtype))

        with function.loop(0, count) as square:
            left = x + 2 * square - across.padding
            sources = [[pixel(line, left + step) for line in lines] for step in range(4)]
            targets = [
                self._inputs_of(product) + (offset + square * p.inputs_stride)
                for product in range(4)
            ]
            with function.loop(0, plane.channels, self.lanes) as channel:
                d = [
                    multiply_add(
                        sign, (b + channel).load(self.lanes), (a + channel).load(self.lanes)
                    )
                    for a, b in sources
                ]
                for target, value in zip(
                    targets, (d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3])
                ):
                    (target + channel).store(value)

    def _inputs_of(self, product: Vector | int) -> Pointer:
        return self.inputs + self.squares * self.p.inputs_stride * product

    def _weights_of(self, row: Vector, column: Vector, product: Vector | int) -> Pointer:
        depth = self.p.channels * product + self.start
        return self.weights + (
            (row * self.panels * self.width + column) * 4 * self.p.channels + depth * self.width
        )

    def _multiply(self, row: Vector, column: Vector) -> None:
        """Add one row of the products, for one panel, to the outputs."""
        function, p, width, item = self.function, self.p, self.width, self.dtype.itemsize
        number, covered = tile_choice(function, self.arithmetic, self.last - column)
        ends, each = column + width >= self.last, self.squares * width
        following = self._weights_of(
            select(ends, (row + 1) & 3, row), select(ends, self.first, column + width), 0
        )
        with function.loop(0, 4) as product:
            lookahead, word_bytes = Lookahead(function), function.integer(width * item)
            ahead = self._weights_of(row, column, product + 1).unless(product == 3, following)
            lookahead.add(ahead, word_bytes, self.length, word_bytes)
            multiply_panel(
                function,
                self.tiles + number * len(ROWS),
                self.squares,
                self.length,
                Matrix(self._inputs_of(product), p.inputs_stride),
                Matrix(self._weights_of(row, column, product), width),
                Matrix(self.products + product * each, width),
                0,
                lookahead.cursor(turns_of(self.squares, self.length)),
            )
        sign = (function.table(_LOWER_SIGN, self.dtype) + row).load()
        with (
            function.loop(0, self.squares) as square,
            function.loop(0, covered, self.lanes) as lane,
        ):
            m = [
                (self.products + (each * n + square * width + lane)).load(self.lanes)
                for n in range(4)
            ]
            upper = self.outputs + (square * 2 * p.block_columns + column - self.first + lane)
            values = m[0] + m[1] + m[2], m[1] - m[2] - m[3]
            for is_due, start, factor in ((row < 3, upper, 1), (row > 0, upper + self.half, sign)):
                with function.when(is_due):
                    for place, value in zip((start, start + p.block_columns), values):
                        place.store(multiply_add(value, factor, place.load(self.lanes)))

    def _finish(self, before: Vector, count: Vector, image: Vector, y: Vector, x: Vector) -> None:
        function, p, down, across = self.function, self.p, self.down, self.across
        pixels = (2 * count).smaller(across.outputs - x)
        with function.loop(0, (down.outputs - y).smaller(2)) as lower:
            pixel = (image * down.outputs + y + lower) * across.outputs + x
            sums = self.outputs + (lower * self.half + before * 2 * p.block_columns)
            with function.when(p.epilogue != 0):
                block = (0, pixel, pixel + pixels, self.first, self.last)
                function.call(
                    p.epilogue, self.buffers + 4, self.rest, *block, sums, p.block_columns
                )
            with function.when(p.epilogue == 0), function.loop(0, pixels) as index:
                target = self.result + ((pixel + index) * p.columns + self.first)
                copy_run(function, target, sums + index * p.block_columns, self.last - self.first)


def winograd_module(target: Target, dtype: DType) -> Module:
    """The driver. Its buffers are the notes, the input, the weights and the result."""
    module = Module(target)
    _Driver(module, dtype)
    return module


def repair_module(target: Target) -> Module:
    """A kernel that runs another if any note is set. Its first buffer and parameter are those."""
    module = Module(target)
    function = kernel_function(module)
    buffers, parameters, *rest = function.arguments
    notes, spoiled = function.pointer(buffers.load(), _word), function.variable(0)
    with function.loop(0, notes.load()) as task:
        spoiled.value |= (notes + task + 1).load()
    with function.when(spoiled.value != 0):
        function.call(parameters.load(), buffers + 1, parameters + 1, *rest)
    return module
