"""The left operand of a convolution: for a block of output pixels, the inputs under the window.

Only a block that fits the cache is ever gathered. The input is channels-last, so the inputs under
one row of the window are usually one *run* of consecutive elements.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.conversions import convert
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.packing import clear, copy_run
from fusile.backends.cpu.templates.parameters import load_fields, quotient_and_remainder
from fusile.backends.cpu.vectors import Vector, select
from fusile.dims import Size
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType, dtypes


class Geometry(NamedTuple):
    """The first parameters of the routine; an `Axis` for each spatial axis follows."""

    channels: Any
    image_stride: Any
    # How many places of the window, along the last axis, make one run.
    run_taps: Any


class Axis(NamedTuple):
    """One spatial axis."""

    size: Any
    input_stride: Any
    outputs: Any
    window: Any
    step: Any
    dilation: Any
    padding: Any


def load_axes(parameters: Pointer, rank: int) -> tuple[list[Axis], Pointer]:
    """So many axes from the first parameters, and a pointer to the rest."""
    axes = []
    for _ in range(rank):
        axis, parameters = load_fields(Axis, parameters)
        axes.append(axis)
    return axes, parameters


def locate(pixel: Vector, axes: list[Axis]) -> tuple[Vector, list[Vector]]:
    """The image that an output pixel is in, and its index along each axis."""
    image, place = pixel, []
    for axis in reversed(axes):
        image, index = quotient_and_remainder(image, axis.outputs)
        place.append(index)
    return image, place[::-1]


def is_inside(index: Vector, size: Vector) -> Vector:
    """Whether an index lies in an axis, and not in its padding."""
    return index.bits_as(dtypes.uint64) < size.bits_as(dtypes.uint64)


def spatial_axes(step: TemplateStep) -> list[Size]:
    """The fields of an `Axis` for each spatial axis of a convolution."""
    x, window, params = step.operands[0], step.node.inputs[1].spec.shape[2:], step.node.params
    sizes = (x.shape[2:], x.strides[2:], step.node.spec.shape[2:], window)
    before = (widths[0] for widths in params["padding"])
    return [
        size
        for axis in zip(*sizes, params["strides"], params["dilations"], before)
        for size in axis
    ]


def patches_module(target: Target, stored: DType, dtype: DType, rank: int) -> Module:
    """``routine(destination, stride, input, geometry, first pixel, pixels, start, length)``."""
    module, word = Module(target), dtypes.int64
    function = module.function("routine", [dtype], word, [stored], [word], word, word, word, word)
    destination, stride, images, parameters, first_pixel, pixels, start, length = function.arguments
    geometry, parameters = load_fields(Geometry, parameters)
    axes, _ = load_axes(parameters, rank)
    lanes, last = target.lanes(dtype), axes[-1]
    run_length = geometry.run_taps * geometry.channels
    image, first_place = locate(first_pixel, axes)

    with function.loop(start // run_length, (start + length + run_length - 1) // run_length) as run:
        shifts: list[Any] = []
        tap = run * geometry.run_taps
        for axis in reversed(axes):
            tap, index = quotient_and_remainder(tap, axis.window)
            shifts.insert(0, index * axis.dilation - axis.padding)
        # The part of the run that lies in this block.
        low, high = (
            (start - run * run_length).larger(0),
            (start + length - run * run_length).smaller(run_length),
        )
        # Stores may overrun: the next run overwrites that, and a row has room after the last.
        whole = high - ((high - low) & (lanes - 1))
        tail = function.first_lanes(high - whole, lanes)
        place = [function.variable(index) for index in first_place]
        base, done = function.variable(image * geometry.image_stride), function.variable(0)
        with function.repeat() as again:  # Once for each row of output pixels.
            inputs = [i.value * axis.step + shift for i, axis, shift in zip(place, axes, shifts)]
            width = last.size
            for index, axis in zip(inputs[:-1], axes):
                width = select((index >= 0) & (index < axis.size), width, 0)
            corner = images + sum(
                (i * axis.input_stride for i, axis in zip(inputs[:-1], axes)), base.value
            )
            count = (last.outputs - place[-1].value).smaller(pixels - done.value)
            with function.loop(0, count) as pixel:
                row = destination + (done.value + pixel) * stride + (run * run_length - start)
                column = inputs[-1] + pixel * last.step
                source = corner + column * last.input_stride
                inside = (column >= 0) & (column + geometry.run_taps <= width)
                with function.when(inside):
                    with function.loop(low, whole, lanes) as index:
                        (row + index).store(convert((source + index).load(lanes), dtype))
                    with function.when(whole < high):
                        (row + whole).store(convert((source + whole).load(lanes, tail), dtype))
                with function.when(~inside):
                    clear(function, row + low, high - low)
                    begin = (-column * geometry.channels).larger(low)
                    end = ((width - column) * geometry.channels).smaller(high)
                    with function.when(begin < end):
                        copy_run(function, row + begin, source + begin, end - begin)
            place[-1].value, carry = function.integer(0), function.integer(1)
            for counter, axis in zip(place[-2::-1], axes[-2::-1]):
                wraps = counter.value + carry == axis.outputs
                counter.value, carry = select(wraps, 0, counter.value + carry), wraps.to(word)
            base.value, done.value = base.value + carry * geometry.image_stride, done.value + count
            again.value = done.value < pixels
    return module
