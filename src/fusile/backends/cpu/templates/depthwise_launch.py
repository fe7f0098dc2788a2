"""Describing a depthwise convolution to its kernel."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from fusile.backends.cpu.kernels import Configuration, Launch, grain_for
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.templates.depthwise import Depthwise, DepthwiseTile, depthwise_module
from fusile.backends.cpu.templates.epilogue import prepare_epilogue
from fusile.backends.cpu.templates.parameters import routine
from fusile.backends.cpu.templates.patches import spatial_axes
from fusile.backends.cpu.templates.weights import derived, strided_view
from fusile.dims import product
from fusile.fusion.expressions import Buffer
from fusile.fusion.indices import Placement
from fusile.fusion.loops import Tuning
from fusile.fusion.operands import depthwise_order
from fusile.fusion.steps import TemplateStep
from fusile.ir import Node
from fusile.runtime import pool

_LONGEST_RUN, _STRETCH = 32, 64
_FEW_PIXELS, _FEW_TAPS = 4, 3
# Pixels that are a multiple of this apart fall into the same few cache sets.
_COLLIDING_BYTES = 2048
_SUMS_BYTES = 8 << 10
_WORK_PER_RANGE = 1 << 16


def tile_for(node: Node, target: Target, tuning: Tuning) -> DepthwiseTile:
    """The tile for a depthwise convolution. Its sums take half of the registers."""
    shape: Any = node.inputs[1].spec.shape
    (_, group, *window), dtype = shape, node.spec.dtype
    channels = node.params["groups"] * group
    step, dilation = node.params["strides"][-1], node.params["dilations"][-1]
    taps = tuning.known(window[-1]) or 1
    # Windows overlap only if one starts on another's tap.
    taps = taps if taps <= _LONGEST_RUN and step % dilation == 0 and step < taps * dilation else 1
    width = tuning.known(node.spec.shape[-1])
    # Many pixels share more of a long window. Several vectors read whole cache lines.
    is_long = taps > _FEW_TAPS and group == 1 and (width is None or width > _FEW_PIXELS)
    pixels = _FEW_PIXELS
    if is_long and channels * dtype.itemsize % _COLLIDING_BYTES:
        pixels = 7 if width and width % 7 == 0 else 8
    room = target.registers // 2 // pixels
    filters, register = min(group, room), target.lanes(dtype)
    lanes = _lanes(channels, max(register, group), register * (room // filters))
    readers = _readers(pixels, taps, step // dilation if taps > 1 else 1)
    return DepthwiseTile(dtype, len(window), group, filters, lanes, pixels, taps, readers)


def _lanes(channels: int, usual: int, most: int) -> int:
    """The last vector redoes channels, so it is only wider than usual if that repeats few."""
    lanes = max(usual, most)
    while lanes > channels or (lanes > usual and -channels % lanes > channels // 8):
        lanes //= 2
    return lanes


def _readers(pixels: int, taps: int, shift: int) -> tuple[tuple[tuple[int, int], ...], ...]:
    """Who reads each input, if each window starts so many taps after the one before."""
    columns: dict[int, list[tuple[int, int]]] = {}
    for pixel, tap in itertools.product(range(pixels), range(taps)):
        columns.setdefault(pixel * shift + tap, []).append((pixel, tap))
    return tuple(tuple(columns[column]) for column in sorted(columns))


def _in_order(weight: Placement) -> Placement:
    """Constant weights are put in the kernel's order once; others were copied into it."""
    if (original := weight.buffer.data) is None:
        return weight

    def reordered() -> np.ndarray:
        view = strided_view(original.array, *weight[1:])
        view = view.transpose(depthwise_order(view.ndim - 3))
        # Even a small block of the pool starts on a cache line.
        array = pool.shelf_for(view.nbytes).lend(view.shape, view.dtype)
        array[...] = view
        return array

    data = derived(original, ("depthwise", *weight[1:]), reordered)
    return weight._replace(buffer=Buffer(data.dtype, product(data.shape), data), offset=0)


def _configure(values: tuple[int, ...], threads: int) -> Configuration:
    (rows, width, pixels, work, item_bytes), fields = values[:5], len(Depthwise._fields)
    p = Depthwise(*values[5 : 5 + fields])
    row_bytes, list_bytes = (x + -x % 64 for x in (p.channels * item_bytes, p.entries * 8))
    batch = max(_SUMS_BYTES // max(row_bytes, 1) // pixels, 1) * pixels
    p = p._replace(batch_pixels=batch, zeros_start=list_bytes, sums_start=list_bytes + row_bytes)
    tasks = rows * -(-width // p.stretch)
    grain = grain_for(tasks, work, _WORK_PER_RANGE, threads)
    scratch = p.sums_start + batch * row_bytes
    return Configuration(tasks, grain, work, scratch, (*p, *values[5 + fields :]))


def launch_depthwise(step: TemplateStep, tuning: Tuning) -> Launch:
    """The launch of a depthwise convolution, whose input and weights have their channels last."""
    x, weight = step.operands[0], _in_order(step.operands[1])
    shape, dtype = step.node.spec.shape, step.node.spec.dtype
    epilogue, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    tile = tile_for(step.node, host_target(), tuning)
    parameters = Depthwise(
        channels=shape[1],
        input_offset=x.offset,
        image_stride=x.strides[0],
        weight_offset=weight.offset,
        epilogue=epilogue,
        entries=product(weight.shape[3:]) // tile.taps * len(tile.readers),
        stretch=_STRETCH // tile.pixels * tile.pixels,
    )
    work = product((*shape, *weight.shape[2:]))
    head = (product((shape[0], *shape[2:-1])), shape[-1], tile.pixels, work, dtype.itemsize)
    return Launch(
        "depthwise",
        routine(depthwise_module, tile),
        [x.buffer, weight.buffer, step.writes[0], *extra_buffers],
        (*head, *parameters, *spatial_axes(step), *extra),
        _configure,
        step.nodes,
        flops=2 * work,
    )
