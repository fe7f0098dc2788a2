"""The left operand of a convolution: for a block of output pixels, the inputs under the window.

Only a block that fits the cache is ever gathered. The input is channels-last, so the inputs under
one row of the window are usually one *run* of consecutive elements.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.templates.packing import clear, copy_run
from fusile.backends.cpu.templates.parameters import load_fields, quotient_and_remainder
from fusile.backends.cpu.vectors import select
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


def patches_module(target: Target, dtype: DType, rank: int) -> Module:
    """``routine(destination, stride, input, geometry, first pixel, pixels, start, length)``."""
    module, word = Module(target), dtypes.int64
    function = module.function("routine", [dtype], word, [dtype], [word], word, word, word, word)
    destination, stride, images, parameters, first_pixel, pixels, start, length = function.arguments
    geometry, parameters = load_fields(Geometry, parameters)
    axes = []
    for _ in range(rank):
        axis, parameters = load_fields(Axis, parameters)
        axes.append(axis)
    run_length = geometry.run_taps * geometry.channels
    first_place, image = [], first_pixel
    for axis in reversed(axes):
        image, index = quotient_and_remainder(image, axis.outputs)
        first_place.insert(0, index)

    with function.loop(start // run_length, (start + length + run_length - 1) // run_length) as run:
        shifts, tap = [], run * geometry.run_taps
        for axis in reversed(axes):
            tap, index = quotient_and_remainder(tap, axis.window)
            shifts.insert(0, index * axis.dilation - axis.padding)
        # The part of the run that lies in this block.
        low, high = (
            (start - run * run_length).larger(0),
            (start + length - run * run_length).smaller(run_length),
        )
        place = [function.variable(index) for index in first_place]
        base = function.variable(image * geometry.image_stride)
        with function.loop(0, pixels) as pixel:
            inputs = [
                index.value * axis.step + shift for index, axis, shift in zip(place, axes, shifts)
            ]
            begin = (-inputs[-1] * geometry.channels).larger(low)
            end = ((axes[-1].size - inputs[-1]) * geometry.channels).smaller(high)
            for index, axis in zip(inputs[:-1], axes):
                end = select((index >= 0) & (index < axis.size), end, begin)
            row = destination + pixel * stride + (run * run_length - start)
            with function.when(end - begin < high - low):
                clear(function, row + low, high - low)
            with function.when(begin < end):
                offset = sum(
                    (index * axis.input_stride for index, axis in zip(inputs, axes)), base.value
                )
                copy_run(function, row + begin, images + offset + begin, end - begin)
            carry = function.integer(1)
            for counter, axis in zip(reversed(place), reversed(axes)):
                wraps = counter.value + carry == axis.outputs
                counter.value, carry = select(wraps, 0, counter.value + carry), wraps.to(word)
            base.value = base.value + carry * geometry.image_stride
    return module
