"""Describing a matmul or a convolution to the product driver."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fusile.backends.cpu.kernels import Launch
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates import packing
from fusile.backends.cpu.templates.blocking import ROWS_FOR_DOTS, configurer
from fusile.backends.cpu.templates.parameters import (
    address,
    batch_axes,
    prepare_epilogue,
    routine,
    tile_table,
)
from fusile.backends.cpu.templates.patches import Axis, Geometry, patches_module
from fusile.backends.cpu.templates.product import (
    AS_IT_LIES,
    PACKED_BEFORE,
    PACKED_HERE,
    PATCHES,
    Product,
    product_module,
)
from fusile.backends.cpu.templates.tiles import Arithmetic, dots_module
from fusile.dims import Size, product
from fusile.fusion.expressions import Buffer
from fusile.fusion.indices import Placement, dense_strides
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TemplateStep
from fusile.ir import DType, dtypes, primitives


class _Operands(NamedTuple):
    """Batches of matrices. Constant weights come as ``[batch..., depth, columns]`` too."""

    left: Placement
    right: Placement
    result: Placement
    weights: Any
    geometry: tuple[Size, ...] = ()


def _constant_view(placement: Placement) -> np.ndarray | None:
    """The operand as a NumPy view, if it is constant. Broadcast axes shrink to one."""
    layout = (*placement.shape, *placement.strides, placement.offset)
    if placement.buffer.data is None or not all(isinstance(size, int) for size in layout):
        return None
    flat = np.ascontiguousarray(placement.buffer.data.array).reshape(-1)[placement.offset :]  # type: ignore[misc]
    return np.lib.stride_tricks.as_strided(
        flat,
        placement.shape,
        [stride * flat.itemsize for stride in placement.strides],
        writeable=False,  # type: ignore[arg-type, misc]
    )


def _of_matmul(step: TemplateStep) -> _Operands:
    left, right = step.operands
    batch = tuple(
        1 if stride == 0 else size for size, stride in zip(right.shape[:-2], right.strides)
    )
    weights = _constant_view(right._replace(shape=(*batch, *right.shape[-2:])))
    return _Operands(left, right, step.output, weights)


def _of_convolution(step: TemplateStep) -> _Operands:
    (x, weight), params, shape = step.operands, step.node.params, step.node.spec.shape
    groups, (filters, channels, *window) = params["groups"], weight.shape
    rows, columns, depth = (
        product((shape[0], *shape[2:])),
        filters // groups,
        product((channels, *window)),
    )
    weights = _constant_view(weight)
    if weights is not None:
        weights = np.moveaxis(weights, 1, -1)
    right = Placement(
        weight.buffer, (groups, depth, columns), (columns * depth, 1, depth), weight.offset
    )
    result = Placement(step.output.buffer, (groups, rows, columns), (columns, filters, 1))
    pixels = (x.shape[0], *x.shape[2:])
    pixel_strides = batch_axes(pixels, (x.strides[0], *x.strides[2:]))
    if (
        depth == channels
        and pixels == (shape[0], *shape[2:])
        and len(pixel_strides) <= 2
        and not any(width != 0 for widths in params["padding"] for width in widths)
    ):
        left = Placement(
            x.buffer, (groups, rows, depth), (channels, (pixel_strides or [0])[-1], 1), x.offset
        )
        return _Operands(left, right, result, weights)
    is_run = params["dilations"][-1] == 1 and x.strides[-1] == channels
    geometry: list[Size] = [*Geometry(channels, x.strides[0], window[-1] if is_run else 1)]
    before = (widths[0] for widths in params["padding"])
    for axis in zip(
        x.shape[2:],
        x.strides[2:],
        shape[2:],
        window,
        params["strides"],
        params["dilations"],
        before,
    ):
        geometry += Axis(*axis)
    left = Placement(x.buffer, (groups, rows, depth), (channels, 0, 0), x.offset)
    return _Operands(left, right, result, weights, tuple(geometry))


def _arithmetic(total: DType, operands: _Operands) -> Arithmetic:
    if total.kind == "f":
        return Arithmetic(total, total, total)
    left, right = operands.left.buffer.dtype, operands.right.buffer.dtype
    has_instruction = "avx2" in host_target().features and left == dtypes.uint8
    if (
        has_instruction
        and operands.weights is not None
        and packing.cannot_saturate(operands.weights)
    ):
        return Arithmetic(total, left, right, 4)
    return Arithmetic(total, dtypes.int16, right, 2)


def _packed(
    operands: _Operands, original: Placement, is_convolution: bool, arithmetic: Arithmetic
) -> Placement:
    """Constant weights as panels, with the strides that lead to a panel's corner."""
    weights, (*batch, depth, columns) = operands.weights, operands.right.shape
    width = arithmetic.panel_columns(host_target())
    stored = batch if is_convolution else weights.shape[:-2]

    def pack() -> np.ndarray:
        if is_convolution:
            return packing.pack_panels(
                weights.reshape(*batch, columns, depth).swapaxes(1, 2), arithmetic, width
            )
        return packing.pack_panels(
            weights.reshape(math.prod(stored), depth, columns), arithmetic, width
        )

    assert original.buffer.data is not None
    form = (weights.shape, weights.strides, original.offset, tuple(stored), arithmetic)
    panels = packing.packed_once(original.buffer.data, form, pack)
    _, count, words, _, _ = panels.array.shape
    each = count * words * width * arithmetic.depth
    strides = [
        0 if size == 1 else stride * each
        for size, stride in zip(stored, dense_strides(tuple(stored)))
    ]
    buffer = Buffer(arithmetic.right, panels.array.size, panels)
    return Placement(buffer, operands.right.shape, (*strides, width, words * arithmetic.depth))


def launch_product(step: TemplateStep, tuning: Tuning) -> Launch:
    """The launch of a matmul or a convolution, with its epilogue."""
    is_convolution = step.node.primitive is primitives.conv
    operands = _of_convolution(step) if is_convolution else _of_matmul(step)
    left, right, result, weights, geometry = operands
    arithmetic = _arithmetic(step.node.spec.dtype, operands)
    (*batch, rows, depth), columns = left.shape, right.shape[-1]

    left_mode = (
        PATCHES if geometry else AS_IT_LIES if left.buffer.dtype == arithmetic.left else PACKED_HERE
    )
    if geometry:
        pack_left = address(patches_module, arithmetic.total, step.node.spec.ndim - 2)
    else:
        pack_left = address(packing.rows_module, left.buffer.dtype, arithmetic.left)
    pack_right = dots = 0
    if weights is not None:
        right, right_mode = (
            _packed(operands, step.operands[1], is_convolution, arithmetic),
            PACKED_BEFORE,
        )
    elif arithmetic.depth > 1:
        right_mode, pack_right = PACKED_HERE, address(packing.pairs_module, arithmetic.right)
    else:
        right_mode = AS_IT_LIES if right.buffer.dtype == arithmetic.right else PACKED_HERE
        pack_right = address(packing.rows_module, right.buffer.dtype, arithmetic.right)
        if right.strides[-2] == 1 and (tuning.known(rows) or 0) <= ROWS_FOR_DOTS:
            dots = address(dots_module, arithmetic.total)

    tiles = tile_table(
        arithmetic,
        rows if tuning.specialize and isinstance(rows, int) else None,
        [tuning.known(columns)],
    )
    axes = batch_axes(tuple(batch), left.strides, right.strides, result.strides)
    helpers, extra_buffers, extra = prepare_epilogue(step.epilogue, tuning)
    geometry_start = len(Product._fields) + len(tiles) + len(axes)
    parameters = Product(
        *(rows, columns, depth),
        *(left.offset, *left.strides[-2:], left.buffer.dtype.itemsize),
        *(right.offset, *right.strides[-2:], right.buffer.dtype.itemsize),
        result_stride=result.strides[-2],
        group_columns=columns if is_convolution else 0,
        batch_axes=len(axes) // 4,
        pack_left=pack_left,
        pack_right=pack_right,
        dots=dots,
        epilogue=helpers[0].addresses["epilogue"] if helpers else 0,
        geometry_start=geometry_start,
        epilogue_start=geometry_start + len(geometry),
        left_mode=left_mode,
        right_mode=right_mode,
    )
    return Launch(
        step.node.primitive.name,
        routine(product_module, arithmetic),
        [left.buffer, right.buffer, step.writes[0], *extra_buffers],
        (product(batch), *parameters, *tiles, *axes, *geometry, *extra),
        configurer(arithmetic),
        step.nodes,
        flops=product((2, *batch, rows, columns, depth)),
        helpers=helpers,
    )
