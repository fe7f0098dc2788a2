"""Choosing Winograd's method for a convolution, and describing it to the driver."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.backends.cpu.kernels import Configuration, Launch, grain_for
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.blocking import even_block
from fusile.backends.cpu.templates.epilogue import prepare_epilogue
from fusile.backends.cpu.templates.parameters import routine, tile_table
from fusile.backends.cpu.templates.patches import Axis, spatial_axes
from fusile.backends.cpu.templates.product_launch import launch_product, packed_constant
from fusile.backends.cpu.templates.tiles import ROWS, Arithmetic
from fusile.backends.cpu.templates.weights import derived
from fusile.backends.cpu.templates.winograd import (
    Winograd,
    repair_module,
    transformed_weights,
    winograd_module,
)
from fusile.dims import ceil_divide, product
from fusile.fusion.expressions import Buffer
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import Literal, dtypes, primitives

_ARITHMETIC = Arithmetic(dtypes.float32, dtypes.float32, dtypes.float32)
# With fewer channels the transforms cost what is saved; with fewer pixels, the larger weights do.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 32, 100
# The transformed inputs and the outputs of a task each take about 200 KiB.
_MOST_SQUARES, _MOST_CHANNELS, _MOST_COLUMNS = 54, 256, 256
_WORK_PER_RANGE = 1 << 18
_ONE_PLANE = Axis(size=1, input_stride=0, outputs=1, window=1, step=1, dilation=1, padding=0)

_Configure = Callable[[tuple[int, ...], int], Configuration]


def suits_winograd(step: TemplateStep) -> bool:
    """Whether a step is a plain 3x3 convolution with many channels and constant float32 weights.

    A volume's first axis may have any window.
    """
    if step.node.primitive is not primitives.conv or step.node.spec.dtype != _ARITHMETIC.total:
        return False
    (x, weight), params = step.operands, step.node.params
    filters, channels, *window = weight.shape
    pixels, depth = product(step.node.spec.shape[2:]), product((channels, *window[:-2]))
    return (
        weight.is_constant
        and x.buffer.dtype == weight.buffer.dtype == _ARITHMETIC.total
        and len(window) <= 3
        and (window[-2:], params["groups"]) == ([3, 3], 1)
        and (*params["strides"][-2:], *params["dilations"][-2:]) == (1, 1, 1, 1)
        and min(filters, depth) >= _FEWEST_CHANNELS  # type: ignore[operator, type-var]
        and channels % host_target().lanes(_ARITHMETIC.total) == 0
        and (not isinstance(pixels, int) or pixels >= _FEWEST_PIXELS)
    )


def _configure(values: tuple[int, ...], threads: int) -> Configuration:
    fields, target = len(Winograd._fields), host_target()
    p, lanes = Winograd(*values[:fields]), target.lanes(_ARITHMETIC.total)
    width = _ARITHMETIC.panel_columns(target)
    squares = even_block(p.squares, _MOST_SQUARES, ROWS[0])
    blocks = -(-p.squares // squares)
    # Tasks that share squares each transform them, so columns are cut only to keep threads busy.
    pieces = -(-2 * threads // max(blocks, 1)) if threads > 1 else 1
    columns = even_block(p.columns, min(-(-p.columns // pieces) + width - 1, _MOST_COLUMNS), width)
    channels = even_block(p.channels, _MOST_CHANNELS, lanes)
    stride = (-(-channels // 16) | 1) * 16  # An odd number of cache lines.
    p = p._replace(
        tasks=blocks * -(-p.columns // columns),
        block_squares=squares,
        block_channels=channels,
        block_columns=columns,
        inputs_stride=stride,
        products_start=4 * squares * stride,
        outputs_start=4 * squares * (stride + width),
    )
    work = 16 * p.squares * p.channels * p.columns
    scratch = (p.outputs_start + 4 * squares * columns) * _ARITHMETIC.total.itemsize
    grain = grain_for(p.tasks, work, _WORK_PER_RANGE, threads)
    return Configuration(p.tasks, grain, work, scratch, (*p, *values[fields:]))


@functools.cache
def _as_repair(configure: _Configure) -> _Configure:
    def configure_repair(values: tuple[int, ...], threads: int) -> Configuration:
        direct = configure(values[1:], threads)
        # It hardly ever has work, so it does not wake the other threads.
        return direct._replace(
            grain=max(direct.tasks, 1), parameters=(values[0], *direct.parameters)
        )

    return configure_repair


def transformed_constant(step: TemplateStep) -> Literal:
    """The weights of the 16 products, made from the panels of the direct convolution."""
    routine(winograd_module, _ARITHMETIC.total)  # It can compile meanwhile.
    taps, width = packed_constant(step), _ARITHMETIC.panel_columns(host_target())
    assert taps is not None

    def transform() -> np.ndarray:
        shape: Any = (taps.shape[1], -1, 3, 3, step.operands[0].shape[1], taps.shape[3])
        return transformed_weights(np.moveaxis(taps.array.reshape(shape), 1, 3), width)

    return derived(taps, "winograd", transform)


def launch_winograd(step: TemplateStep, tuning: Tuning) -> list[Launch]:
    """The launch of the convolution, and that of the direct one which may have to repair it."""
    x, (images, columns, *planes, height, across) = step.operands[0], step.node.spec.shape
    width = _ARITHMETIC.panel_columns(host_target())
    [direct] = launch_product(step, tuning, is_rare=True)
    panels = transformed_constant(step)

    squares = product((images, *planes, ceil_divide(height, 2), ceil_divide(across, 2)))
    notes = Buffer(dtypes.int64, 1 + (squares // ROWS[0] + 1) * ceil_divide(columns, width))
    epilogue, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    channels = product(step.operands[1].shape[1:-2])
    parameters = Winograd(squares, channels, x.shape[1], columns, x.offset, x.strides[0], epilogue)
    axes = spatial_axes(step) if planes else [*_ONE_PLANE, *spatial_axes(step)]
    tiles = tile_table(_ARITHMETIC, None, tuning.known(columns))
    packed = Buffer(panels.dtype, product(panels.shape), panels)
    launch = Launch(
        "winograd",
        routine(winograd_module, _ARITHMETIC.total),
        [notes, x.buffer, packed, step.writes[0], *extra_buffers],
        (*parameters, *axes, *tiles, *extra),
        _configure,
        step.nodes,
        direct.flops,
    )
    repair = dataclasses.replace(
        direct,
        name="repair",
        code=routine(repair_module),
        buffers=[notes, *direct.buffers],
        sizes=(direct.code, *direct.sizes),
        configure=_as_repair(direct.configure),
        flops=0,
    )
    return [launch, repair]
