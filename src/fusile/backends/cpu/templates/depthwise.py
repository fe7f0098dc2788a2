"""Depthwise convolution: each channel has a filter of its own, so vectors run along the channels.

A task is a stretch of one row of output pixels. A few pixels at a time share each weight that is
loaded, and the epilogue gets them as soon as all their channels are done.
"""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.kernels import Configuration, Launch, grain_for, kernel_function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.parameters import (
    load_fields,
    prepare_epilogue,
    quotient_and_remainder,
    routine,
)
from fusile.backends.cpu.templates.patches import Axis, is_inside, spatial_axes
from fusile.backends.cpu.vectors import Vector, multiply_add
from fusile.dims import product
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType

_PIXELS, _STRETCH = 4, 64
_WORK_PER_RANGE = 1 << 16


class Depthwise(NamedTuple):
    """The parameters. An `Axis` for each spatial axis follows, and then the epilogue's own."""

    channels: Any
    input_offset: Any
    image_stride: Any
    weight_offset: Any
    epilogue: Any


class _Kernel:
    def __init__(self, module: Module, dtype: DType, rank: int) -> None:
        self.function = function = kernel_function(module)
        buffers, parameters, begin, end, scratch, _ = function.arguments
        self.p, parameters = p, _ = load_fields(Depthwise, parameters)
        self.axes: list[Axis] = []
        for _ in range(rank):
            axis, parameters = load_fields(Axis, parameters)
            self.axes.append(axis)
        images, weights, result = (function.pointer((buffers + i).load(), dtype) for i in range(3))
        self.weights, last = weights + p.weight_offset, self.axes[-1]
        self.lanes, vectors = module.target.lanes(dtype), module.target.registers // 8
        with function.loop(begin, end) as task:
            row, stretch = quotient_and_remainder(task, (last.outputs + _STRETCH - 1) // _STRETCH)
            image, self.corner = row, [row] * (rank - 1)
            for number, axis in reversed(list(enumerate(self.axes[:-1]))):
                image, index = quotient_and_remainder(image, axis.outputs)
                self.corner[number] = index * axis.step - axis.padding
            self.image = images + (p.input_offset + image * p.image_stride)
            stop = (stretch * _STRETCH + _STRETCH).smaller(last.outputs)
            with function.loop(stretch * _STRETCH, stop, _PIXELS) as pixel:
                first, count = row * last.outputs + pixel, (stop - pixel).smaller(_PIXELS)
                sums = scratch.to(dtype).unless(p.epilogue == 0, result + first * p.channels)
                whole = p.channels & -(vectors * self.lanes)
                with function.loop(0, whole, vectors * self.lanes) as channel:
                    self._block(sums, pixel, count, channel, vectors * self.lanes, None)
                with function.loop(whole, p.channels, self.lanes) as channel:
                    mask = function.first_lanes(p.channels - channel, self.lanes)
                    self._block(sums, pixel, count, channel, self.lanes, mask)
                with function.when(p.epilogue != 0):
                    block = (0, first, first + count, 0, p.channels)
                    function.call(p.epilogue, buffers + 3, parameters, *block, sums, p.channels)

    def _block(
        self,
        sums: Pointer,
        pixel: Vector,
        count: Vector,
        channel: Vector,
        lanes: int,
        mask: Vector | None,
    ) -> None:
        """A few pixels of a few channels. Inputs in the padding are read from a page of zeros."""
        function, last = self.function, self.axes[-1]
        totals = [
            function.variable(function.constant(0, sums.dtype, lanes)) for _ in range(_PIXELS)
        ]
        weight = function.variable(self.weights + channel)
        with contextlib.ExitStack() as loops:
            line, width = self.image + channel, last.size
            for axis, corner in zip(self.axes, self.corner):
                index = corner + loops.enter_context(function.loop(0, axis.window)) * axis.dilation
                line, width = (
                    line + index * axis.input_stride,
                    width * is_inside(index, axis.size).to(width.dtype),
                )
            tap = loops.enter_context(function.loop(0, last.window))
            factor = weight.value.load(lanes, mask)
            weight.value = weight.value + self.p.channels
            column = pixel * last.step - last.padding + tap * last.dilation
            source = line + column * last.input_stride
            for total in totals:
                place = source.unless(~is_inside(column, width), function.zeros(sums.dtype))
                total.value = multiply_add(place.load(lanes, mask), factor, total.value)
                column, source = column + last.step, source + last.step * last.input_stride
        for number, total in enumerate(totals):
            with function.when(count > number):
                (sums + channel + self.p.channels * number).store(total.value, mask)


def depthwise_module(target: Target, dtype: DType, rank: int) -> Module:
    """The kernel for a dtype and a number of spatial axes."""
    module = Module(target)
    _Kernel(module, dtype, rank)
    return module


def _configure(values: tuple[int, ...], threads: int) -> Configuration:
    rows, pixels, work, item_bytes, *parameters = values
    tasks = rows * -(-pixels // _STRETCH)
    grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
    return Configuration(tasks, grain, work, _PIXELS * parameters[0] * item_bytes, parameters)


def launch_depthwise(step: TemplateStep, tuning: Tuning) -> Launch:
    """The launch of a depthwise convolution, whose input and weights have their channels last."""
    (x, weight), shape, dtype = step.operands, step.node.spec.shape, step.node.spec.dtype
    helpers, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    epilogue = helpers[0].addresses["epilogue"] if helpers else 0
    parameters = Depthwise(shape[1], x.offset, x.strides[0], weight.offset, epilogue)
    work = product((*shape, *weight.shape[2:]))
    head = (product((shape[0], *shape[2:-1])), shape[-1], work, dtype.itemsize)
    return Launch(
        "depthwise",
        routine(depthwise_module, dtype, len(shape) - 2),
        [x.buffer, weight.buffer, step.writes[0], *extra_buffers],
        (*head, *parameters, *spatial_axes(step), *extra),
        _configure,
        step.nodes,
        flops=2 * work,
        helpers=helpers,
    )
