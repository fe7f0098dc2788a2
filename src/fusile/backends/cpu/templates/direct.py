"""Tiles that read a convolution's input where it lies.

With few filters, gathering patches takes about as long as multiplying them. These tiles run along a
row of output pixels instead. Their inputs are a fixed distance apart, so one register addresses all
of them, and a tile can be as high as its sums have registers.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import NamedTuple

from fusile.backends.cpu.builder import Module, Variable
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.templates.packing import clear, copy_run
from fusile.backends.cpu.templates.parameters import load_fields
from fusile.backends.cpu.templates.patches import Geometry, is_inside, load_axes, locate
from fusile.backends.cpu.templates.tiles import Arithmetic, Matrix
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.dims import Size, product
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType, dtypes

# At an image's edge, a tile copies all the inputs that it spans.
_MOST_PIXELS, _LEAST_WIDTH, _MOST_STEP = 16, 6, 16
# Several panels of more filters repay their patches, and a larger panel has to be fetched ahead.
_MOST_FILTERS, _MOST_BYTES = 32, 144 << 10
# So many sums hide the latency of a multiply-add.
_CHAINS = 8
_word = dtypes.int64


class DirectTile(NamedTuple):
    """What a routine is compiled for."""

    dtype: DType
    rank: int
    # Elements from the input of one output pixel to that of the next.
    distance: int
    pixels: int
    vectors: int


def _pixels_for(target: Target, vectors: int, width: int | None) -> int:
    """How high a tile should be, for rows of so many pixels."""
    most = min((target.registers - 1 - vectors) // vectors, _MOST_PIXELS)
    if width is None:
        return min(most, _CHAINS)
    return min(
        range(most, 0, -1), key=lambda x: -(-width // x) * (max(x * vectors, _CHAINS) + vectors + 1)
    )


def direct_tile(step: TemplateStep, tuning: Tuning) -> DirectTile | None:
    """The tile for a convolution, if that is better off without patches."""
    (x, weight), params, dtype = step.operands, step.node.params, step.node.spec.dtype
    filters, channels, depth = map(tuning.known, (*weight.shape[:2], product(weight.shape[1:])))
    if not (filters and channels and depth) or x.buffer.dtype != dtype or dtype.kind != "f":
        return None
    target, width = host_target(), tuning.known(step.node.spec.shape[-1])
    panel = Arithmetic(dtype, dtype, dtype).panel_columns(target)
    is_run = params["groups"] == params["dilations"][-1] == 1 and x.strides[-1] == channels
    # One routine does all the panels, so they must be alike.
    is_even = filters <= panel or filters % panel == 0
    vectors = -(-min(filters, panel) // target.lanes(dtype))
    is_small = (
        filters <= max(panel, _MOST_FILTERS)
        and depth * vectors * target.vector_bytes <= _MOST_BYTES
    )
    is_wide = (width is None or width >= _LEAST_WIDTH) and params["strides"][-1] <= _MOST_STEP
    if not (is_run and is_even and is_small and is_wide):
        return None
    distance, pixels = params["strides"][-1] * channels, _pixels_for(target, vectors, width)
    return DirectTile(dtype, len(x.shape) - 2, distance, pixels, vectors)


def tile_span(step: TemplateStep, tile: DirectTile) -> Size:
    """How many elements of one line of the input a tile reads."""
    _, channels, *window = step.operands[1].shape
    return tile.distance * (tile.pixels - 1) + channels * window[-1]


class _Routine:
    """``routine(room, input, geometry, first pixel, pixels, panel, stride, result, stride)``."""

    def __init__(self, module: Module, tile: DirectTile) -> None:
        array = [tile.dtype]
        kinds = (array, array, [_word], _word, _word, array, _word, array, _word)
        self.function = function = module.function("routine", *kinds)
        self.tile, self.lanes = tile, module.target.lanes(tile.dtype)
        self.room, images, parameters, first, pixels = function.arguments[:5]
        self.panel, result = Matrix(*function.arguments[5:7]), Matrix(*function.arguments[7:])
        self.geometry, parameters = load_fields(Geometry, parameters)
        self.axes, _ = load_axes(parameters, tile.rank)
        done, last = function.variable(0), self.axes[-1]
        with function.when(pixels > 0), function.repeat() as again:  # For each row of pixels.
            image, self.place = locate(first + done.value, self.axes)
            self.image = images + image * self.geometry.image_stride
            count = (last.outputs - self.place[-1]).smaller(pixels - done.value)
            with function.loop(0, count, tile.pixels) as pixel:
                sums = self._sums((self.place[-1] + pixel) * last.step - last.padding)
                self._store(sums, Matrix(*result.from_row(done.value + pixel)), count - pixel)
            done.value += count
            again.value = done.value < pixels

    def _sums(self, column: Vector) -> list[list[Variable[Vector]]]:
        """The tile whose first window starts at this column of the input."""
        function, tile, last = self.function, self.tile, self.axes[-1]
        zero = function.constant(0, tile.dtype, self.lanes)
        sums = [[function.variable(zero) for _ in range(tile.vectors)] for _ in range(tile.pixels)]
        weights = function.variable(self.panel.start)
        with ExitStack() as loops:
            line, width = self.image, last.size
            for index, axis in zip(self.place, self.axes[:-1]):
                tap = loops.enter_context(function.loop(0, axis.window))
                row = index * axis.step - axis.padding + tap * axis.dilation
                line += row * axis.input_stride
                width = select(is_inside(row, axis.size), width, 0)
            inputs = function.variable(self._padded(line, column, width))
            end = (inputs.value + last.window * self.geometry.channels).address()
            with function.repeat() as again:
                columns = [
                    (weights.value + n * self.lanes).load(self.lanes) for n in range(tile.vectors)
                ]
                for pixel, own in enumerate(sums):
                    x = (inputs.value + pixel * tile.distance).load()
                    for weight, total in zip(columns, own):
                        total.value = multiply_add(x, weight, total.value)
                weights.value = (weights.value + self.panel.stride).opaque()
                inputs.value = (inputs.value + 1).opaque()
                again.value = inputs.value.address() != end
        weights.finish()
        return sums

    def _padded(self, line: Pointer, column: Vector, width: Vector) -> Pointer:
        """The tile's inputs in a line of the image, or a copy with zeros for the padding."""
        function, channels, last = self.function, self.geometry.channels, self.axes[-1]
        span, source = last.step * (self.tile.pixels - 1) + last.window, line + column * channels
        is_cut = (column < 0) | (column + span > width)
        with function.when(is_cut):
            clear(function, self.room, span * channels)
            begin, end = (-column).larger(0) * channels, (width - column).smaller(span) * channels
            with function.when(begin < end):
                copy_run(function, self.room + begin, source + begin, end - begin)
        return source.unless(is_cut, self.room)

    def _store(self, sums: list[list[Variable[Vector]]], result: Matrix, count: Vector) -> None:
        for pixel, own in enumerate(sums):
            with self.function.when(count > pixel):
                for number, total in enumerate(own):
                    (result.start + result.stride * pixel + number * self.lanes).store(total.value)


def direct_module(target: Target, tile: DirectTile) -> Module:
    """The routine that the product driver calls in place of gathering patches and of its tiles."""
    module = Module(target)
    _Routine(module, tile)
    return module
