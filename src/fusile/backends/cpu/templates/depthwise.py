"""Depthwise convolution: each channel has a filter of its own, so vectors run along the channels.

A task is a stretch of one row of output pixels. A few pixels at a time share each weight that is
loaded, and the epilogue gets them while they are in the cache.

Small groups of channels go the same way. Each of a group's filters has a vector of sums, with a
lane for each channel that it reads. Adding those lanes up leaves a lane for each filter.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import Configuration, Launch, grain_for, kernel_function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.packing import clear
from fusile.backends.cpu.templates.parameters import (
    load_fields,
    prepare_epilogue,
    quotient_and_remainder,
    routine,
)
from fusile.backends.cpu.templates.patches import is_inside, load_axes, locate, spatial_axes
from fusile.backends.cpu.vectors import Vector, multiply_add, select
from fusile.dims import product
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType, dtypes

_PIXELS, _STRETCH = 4, 64
_SUMS_BYTES = 8 << 10
_WORK_PER_RANGE = 1 << 16
_word = dtypes.int64


class Depthwise(NamedTuple):
    """The parameters. An `Axis` for each spatial axis follows, and then the epilogue's own."""

    channels: Any
    input_offset: Any
    image_stride: Any
    weight_offset: Any
    epilogue: Any
    taps: Any
    # The pixels that the epilogue gets at once, and where parts of the scratch memory start.
    batch_pixels: Any = 0
    zeros_start: Any = 0
    sums_start: Any = 0


class _Kernel:
    def __init__(self, module: Module, dtype: DType, rank: int, group: int) -> None:
        self.function = function = kernel_function(module)
        buffers, parameters, begin, end, scratch, _ = function.arguments
        self.p, parameters = p, _ = load_fields(Depthwise, parameters)
        self.axes, parameters = load_axes(parameters, rank)
        images, weights, result = (function.pointer((buffers + i).load(), dtype) for i in range(3))
        self.weights, last = weights + p.weight_offset, self.axes[-1]
        self.lanes, self.group = max(module.target.lanes(dtype), group), group
        # How many vectors of sums a pixel can have in registers.
        self.room = module.target.registers // 8
        self.widths = [n * self.lanes for n in (4, 2) if n * group <= self.room]
        # The scratch memory: a list of inputs, a row of zeros, and the sums.
        self.inputs = scratch.to(_word)
        self.zeros, self.sums = ((scratch + at).to(dtype) for at in (p.zeros_start, p.sums_start))
        clear(function, self.zeros, p.channels)
        with function.loop(begin, end) as task:
            row, stretch = quotient_and_remainder(task, (last.outputs + _STRETCH - 1) // _STRETCH)
            image, place = locate(row, self.axes[:-1])
            self.corner = [i * axis.step - axis.padding for i, axis in zip(place, self.axes)]
            self.image = images + (p.input_offset + image * p.image_stride)
            stop = (stretch * _STRETCH + _STRETCH).smaller(last.outputs)
            with function.loop(stretch * _STRETCH, stop, p.batch_pixels) as start:
                end, first = (start + p.batch_pixels).smaller(stop), row * last.outputs + start
                sums = self.sums.unless(p.epilogue == 0, result + first * p.channels)
                with function.loop(start, end, _PIXELS) as pixel:
                    self._pixels(sums + (pixel - start) * p.channels, pixel, end - pixel)
                with function.when(p.epilogue != 0):
                    block = (0, first, first + (end - start), 0, p.channels)
                    function.call(p.epilogue, buffers + 3, parameters, *block, sums, p.channels)

    def _pixels(self, sums: Pointer, pixel: Vector, count: Vector) -> None:
        function, p = self.function, self.p
        self._list_inputs(pixel)
        done: Vector | int = 0
        for lanes in self.widths:
            whole = p.channels & -lanes
            with function.loop(done, whole, lanes) as channel:
                self._block(sums, count, channel, lanes, None)
            done = whole
        with function.loop(done, p.channels, self.lanes) as channel:
            mask = function.first_lanes(p.channels - channel, self.lanes)
            self._block(sums, count, channel, self.lanes, mask)

    def _list_inputs(self, pixel: Vector) -> None:
        """For each place in the window, where each pixel's input lies: in padding, at zeros."""
        function, last, item = self.function, self.axes[-1], self.zeros.dtype.itemsize
        entry = function.variable(self.inputs)
        columns = function.constants(range(_PIXELS), _word) * last.step
        offsets, column = columns * (last.input_stride * item), pixel * last.step - last.padding
        with contextlib.ExitStack() as loops:
            line, width = self.image, last.size
            for axis, corner in zip(self.axes, self.corner):
                index = corner + loops.enter_context(function.loop(0, axis.window)) * axis.dilation
                line = line + index * axis.input_stride
                width = width * is_inside(index, axis.size).to(_word)
            first = column + loops.enter_context(function.loop(0, last.window)) * last.dilation
            addresses = offsets + (line + first * last.input_stride).address()
            inside = is_inside(columns + first, width)
            entry.value.store(select(inside, addresses, self.zeros.address()))
            entry.value = entry.value + _PIXELS
        entry.finish()

    def _block(
        self, sums: Pointer, count: Vector, channel: Vector, lanes: int, mask: Vector | None
    ) -> None:
        """A few pixels of a few channels."""
        totals = self._totals(range(self.group), channel, lanes, mask)
        for number, total in enumerate(totals):
            with self.function.when(count > number):
                (sums + channel + self.p.channels * number).store(total, mask)

    def _totals(
        self, filters: range, channel: Vector, lanes: int, mask: Vector | None
    ) -> list[Vector]:
        """For each pixel, the sums of these filters of each group, in alternating lanes."""
        if len(filters) > self.room:
            half = len(filters) // 2
            parts = (
                self._totals(x, channel, lanes, mask) for x in (filters[:half], filters[half:])
            )
            return [_merged(low, high, half) for low, high in zip(*parts)]
        function, p, dtype = self.function, self.p, self.sums.dtype
        zero = function.constant(0, dtype, lanes)
        pixels = [[function.variable(zero) for _ in filters] for _ in range(_PIXELS)]
        weight = function.variable(self.weights + channel)
        with function.loop(0, p.taps * _PIXELS, _PIXELS) as tap:
            factors = [(weight.value + p.channels * x).load(lanes, mask) for x in filters]
            weight.value = weight.value + p.channels * self.group
            for number, totals in enumerate(pixels):
                source = function.pointer((self.inputs + tap + number).load(), dtype) + channel
                inputs = source.opaque().load(lanes, mask)
                for total, factor in zip(totals, factors):
                    total.value = multiply_add(inputs, factor, total.value)
        weight.finish()
        return [_all_merged([total.finish() for total in totals]) for totals in pixels]


def _merged(low: Vector, high: Vector, distance: int) -> Vector:
    """Sums of two lanes so far apart: from ``low`` in the first of them, ``high`` in the second."""
    own = [lane + low.lanes * bool(lane & distance) for lane in range(low.lanes)]
    return low.shuffle(own, high) + low.shuffle([place ^ distance for place in own], high)


def _all_merged(totals: list[Vector]) -> Vector:
    if half := len(totals) // 2:
        return _merged(_all_merged(totals[:half]), _all_merged(totals[half:]), half)
    return totals[0]


def depthwise_module(target: Target, dtype: DType, rank: int, group: int) -> Module:
    """The kernel for a dtype, a number of spatial axes, and the channels in a group."""
    module = Module(target)
    _Kernel(module, dtype, rank, group)
    return module


def _configure(values: tuple[int, ...], threads: int) -> Configuration:
    (rows, pixels, work, item_bytes), fields = values[:4], len(Depthwise._fields)
    p = Depthwise(*values[4 : 4 + fields])
    row_bytes, list_bytes = (
        -(-size // 64) * 64 for size in (p.channels * item_bytes, p.taps * _PIXELS * 8)
    )
    batch = max(_SUMS_BYTES // max(row_bytes, 1) // _PIXELS, 1) * _PIXELS
    p = p._replace(batch_pixels=batch, zeros_start=list_bytes, sums_start=list_bytes + row_bytes)
    tasks = rows * -(-pixels // _STRETCH)
    grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
    scratch = p.sums_start + batch * row_bytes
    return Configuration(tasks, grain, work, scratch, (*p, *values[4 + fields :]))


def launch_depthwise(step: TemplateStep, tuning: Tuning) -> Launch:
    """The launch of a depthwise convolution, whose input and weights have their channels last."""
    (x, weight), shape, dtype = step.operands, step.node.spec.shape, step.node.spec.dtype
    epilogue, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    taps, group = product(weight.shape[3:]), weight.shape[2]
    parameters = Depthwise(shape[1], x.offset, x.strides[0], weight.offset, epilogue, taps)
    work = product((*shape, *weight.shape[2:]))
    head = (product((shape[0], *shape[2:-1])), shape[-1], work, dtype.itemsize)
    return Launch(
        "depthwise",
        routine(depthwise_module, dtype, len(shape) - 2, group),
        [x.buffer, weight.buffer, step.writes[0], *extra_buffers],
        (*head, *parameters, *spatial_axes(step), *extra),
        _configure,
        step.nodes,
        flops=2 * work,
    )
