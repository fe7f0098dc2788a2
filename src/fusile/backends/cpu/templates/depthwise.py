"""Depthwise convolution: each channel has a filter of its own, so vectors run along the channels.

A task is a stretch of one row of output pixels. A *tile* of neighbouring pixels loads each weight
and each input once, however many of its windows overlap there. The epilogue gets the sums while
they are in the cache.

Small groups of channels go the same way. Each of a group's filters has a vector of sums, with a
lane for each channel that it reads. Adding those lanes up leaves a lane for each filter.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module, Variable
from fusile.backends.cpu.kernels import kernel_function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.packing import clear
from fusile.backends.cpu.templates.parameters import load_fields, quotient_and_remainder
from fusile.backends.cpu.templates.patches import is_inside, load_axes, locate
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.ir import DType, dtypes

_word = dtypes.int64


class Depthwise(NamedTuple):
    """The parameters. An `Axis` for each spatial axis follows, and then the epilogue's own."""

    channels: Any
    input_offset: Any
    image_stride: Any
    weight_offset: Any
    epilogue: Any
    # The length of a tile's list of inputs.
    entries: Any
    # The pixels of a task, and those that the epilogue gets at once.
    stretch: Any
    batch_pixels: Any = 0
    # Where parts of the scratch memory start.
    zeros_start: Any = 0
    sums_start: Any = 0


class DepthwiseTile(NamedTuple):
    """What a kernel is compiled for.

    It has sums in registers for so many ``pixels``, ``filters`` of a ``group``, and ``lanes``. Its
    loop takes a *run* of ``taps`` along the window's last axis. ``readers`` lists the inputs under
    a run from left to right, each as the pairs of a pixel and a tap that read it.
    """

    dtype: DType
    rank: int
    group: int
    filters: int
    lanes: int
    pixels: int
    taps: int
    readers: tuple[tuple[tuple[int, int], ...], ...]


class _Kernel:
    def __init__(self, module: Module, tile: DepthwiseTile) -> None:
        self.function = function = kernel_function(module)
        buffers, parameters, begin, end, scratch, _ = function.arguments
        self.p, parameters = p, _ = load_fields(Depthwise, parameters)
        self.axes, parameters = load_axes(parameters, tile.rank)
        self.tile, dtype, last = tile, tile.dtype, self.axes[-1]
        images, weights, result = (function.pointer((buffers + i).load(), dtype) for i in range(3))
        self.weights = weights + p.weight_offset
        # The scratch memory: a list of inputs, a row of zeros, and the sums.
        self.inputs = scratch.to(_word)
        self.zeros, self.sums = ((scratch + at).to(dtype) for at in (p.zeros_start, p.sums_start))
        clear(function, self.zeros, p.channels)
        with function.loop(begin, end) as task:
            row, stretch = quotient_and_remainder(task, (last.outputs + p.stretch - 1) // p.stretch)
            image, place = locate(row, self.axes[:-1])
            self.corner = [i * axis.step - axis.padding for i, axis in zip(place, self.axes)]
            self.image = images + (p.input_offset + image * p.image_stride)
            stop = ((stretch + 1) * p.stretch).smaller(last.outputs)
            with function.loop(stretch * p.stretch, stop, p.batch_pixels) as start:
                end, first = (start + p.batch_pixels).smaller(stop), row * last.outputs + start
                sums = self.sums.unless(p.epilogue == 0, result + first * p.channels)
                with function.loop(start, end, tile.pixels) as pixel:
                    self._list_inputs(pixel)
                    self._all_channels(sums + (pixel - start) * p.channels, end - pixel)
                with function.when(p.epilogue != 0):
                    block = (0, first, first + (end - start), 0, p.channels)
                    function.call(p.epilogue, buffers + 3, parameters, *block, sums, p.channels)

    def _list_inputs(self, pixel: Vector) -> None:
        """For each run of the window, where the tile's inputs lie: in padding, at zeros."""
        function, tile, last = self.function, self.tile, self.axes[-1]
        pixels, taps = (function.constants(x, _word) for x in zip(*(y[0] for y in tile.readers)))
        columns = pixels * last.step + taps * last.dilation
        offsets = columns * (last.input_stride * tile.dtype.itemsize)
        entry = function.variable(self.inputs)
        with contextlib.ExitStack() as loops:
            line, width = self.image, last.size
            for axis, corner in zip(self.axes, self.corner):
                index = corner + loops.enter_context(function.loop(0, axis.window)) * axis.dilation
                line = line + index * axis.input_stride
                width = width * is_inside(index, axis.size).to(_word)
            tap = loops.enter_context(function.loop(0, last.window, tile.taps))
            first = pixel * last.step - last.padding + tap * last.dilation
            addresses = offsets + (line + first * last.input_stride).address()
            inside = is_inside(columns + first, width)
            entry.value.store(select(inside, addresses, self.zeros.address()))
            entry.value = entry.value + len(tile.readers)
        entry.finish()

    def _all_channels(self, sums: Pointer, pixels: Vector) -> None:
        function, p, tile = self.function, self.p, self.tile
        with function.loop(0, p.channels, tile.lanes) as start:
            # The last vector moves back to end on the last channel, and so redoes a few.
            channel = start.smaller(p.channels - tile.lanes)
            for number, total in enumerate(self._totals(range(tile.group), channel)):
                with function.when(pixels > number):
                    (sums + channel + p.channels * number).store(total)

    def _totals(self, filters: range, channel: Vector) -> list[Vector]:
        """For each pixel, the sums of these filters of each group, in alternating lanes."""
        function, p, tile = self.function, self.p, self.tile
        if len(filters) > tile.filters:
            half = len(filters) // 2
            parts = (self._totals(x, channel) for x in (filters[:half], filters[half:]))
            return [_merged(low, high, half) for low, high in zip(*parts)]
        zero = function.constant(0, tile.dtype, tile.lanes)
        sums = [[function.variable(zero) for _ in filters] for _ in range(tile.pixels)]
        weight = function.variable(self.weights + channel + p.channels * filters.start)
        # The registers that the sums and an input leave hold the weights of so many taps.
        vectors = -(-tile.lanes // function.target.lanes(tile.dtype))
        spare = function.target.registers // vectors - tile.pixels * len(filters) - 1
        share = max(spare // len(filters), 1)
        with function.loop(0, p.entries, len(tile.readers)) as entry:
            for first in range(0, tile.taps, share):
                factors = {}
                for tap in range(first, min(first + share, tile.taps)):
                    places = (weight.value + p.channels * x for x in range(len(filters)))
                    factors[tap] = [place.load(tile.lanes) for place in places]
                    weight.value = (weight.value + p.channels * tile.group).opaque()
                self._add_products(sums, factors, self.inputs + entry, channel)
        weight.finish()
        return [_all_merged([total.finish() for total in totals]) for totals in sums]

    def _add_products(
        self,
        sums: list[list[Variable[Vector]]],
        factors: dict[int, list[Vector]],
        entries: Pointer,
        channel: Vector,
    ) -> None:
        """Add what some taps of a run give. ``factors`` has their weights for each filter."""
        tile = self.tile
        for number, readers in enumerate(tile.readers):
            if own := [(sums[pixel], factors[tap]) for pixel, tap in readers if tap in factors]:
                source = self.function.pointer((entries + number).load(), tile.dtype)
                inputs = (source + channel).load(tile.lanes)
                for totals, weights in own:
                    for total, weight in zip(totals, weights):
                        total.value = multiply_add(inputs, weight, total.value)


def _merged(low: Vector, high: Vector, distance: int) -> Vector:
    """Sums of two lanes so far apart: from ``low`` in the first of them, ``high`` in the second."""
    own = [lane + low.lanes * bool(lane & distance) for lane in range(low.lanes)]
    return low.shuffle(own, high) + low.shuffle([place ^ distance for place in own], high)


def _all_merged(totals: list[Vector]) -> Vector:
    if half := len(totals) // 2:
        return _merged(_all_merged(totals[:half]), _all_merged(totals[half:]), half)
    return totals[0]


def depthwise_module(target: Target, tile: DepthwiseTile) -> Module:
    """The kernel for one kind of tile."""
    module = Module(target)
    _Kernel(module, tile)
    return module
