"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fusile import ops as xp
from fusile.dims import as_size
from fusile.ir import primitives
from fusile.lazy.array import Array, bind
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import choose, larger, narrow, positions, surround, widened
from fusile.onnx.ops.indexing import scatter
from fusile.onnx.table import lowers
from fusile.onnx.values import Integers, Size, Sizes
from fusile.ops import convolution, pooling
from fusile.ops.operands import cast

Ints = list[int] | None
_AUTOMATIC = {"NOTSET": "", "": "", "VALID": "valid", "SAME_UPPER": "end", "SAME_LOWER": "start"}


class Geometry:
    """Where the windows of a convolution or a pooling lie, from ONNX's attributes."""

    def __init__(
        self,
        space: Sequence[Size],
        window: Sequence[Size],
        strides: Ints,
        dilations: Ints,
        pads: Ints,
        auto_pad: str = "NOTSET",
    ) -> None:
        rank = len(space)
        self.space, self.window = space, window
        self.strides, self.dilations = strides or [1] * rank, dilations or [1] * rank
        pads = pads or [0] * 2 * rank
        if not len(window) == len(self.strides) == len(self.dilations) == len(pads) / 2 == rank:
            raise ValueError(f"its window, strides, dilations and pads must be for {rank} axes")
        if min(*self.strides, *self.dilations) < 1:
            raise ValueError("its strides and dilations must be positive")
        self.spans = [(size - 1) * gap + 1 for size, gap in zip(window, self.dilations)]
        self.automatic = choose(_AUTOMATIC, auto_pad, "auto_pad")
        self.padding = [(0, 0)] * rank if self.automatic else list(zip(pads, pads[rank:]))
        if self.automatic in ("start", "end"):
            self.padding = [
                self.halves(larger((size + step - 1) // step * step - step + span - size, 0))
                for size, step, span in zip(space, self.strides, self.spans)
            ]

    def halves(self, total: Size) -> tuple[Size, Size]:
        """Padding in two parts; the odd element goes to the start unless told otherwise."""
        half = total // 2
        return (half, total - half) if self.automatic == "end" else (total - half, half)

    @property
    def counts(self) -> list[Size]:
        """How many windows each axis has."""
        return [
            (size + sum(widths) - span) // step + 1
            for size, widths, span, step in zip(self.space, self.padding, self.spans, self.strides)
        ]

    def coordinates(self, counts: Sequence[Size]) -> list[Array]:
        """For each axis, where each element of each window lies, as ``[*counts, *window]``."""
        rank = len(counts)
        return [
            positions(counts[axis], axis, 2 * rank) * self.strides[axis]
            + positions(self.window[axis], rank + axis, 2 * rank) * self.dilations[axis]
            - self.padding[axis][0]
            for axis in range(rank)
        ]


@lowers("Conv")
def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    grid = Geometry(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    return convolution.conv(x, weight, bias, grid.strides, grid.padding, grid.dilations, group)


@lowers("ConvTranspose")
def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    space, rank = x.shape[2:], x.ndim - 2
    grid = Geometry(space, weight.shape[2:], strides, dilations, pads, auto_pad)
    padding, extras = list(grid.padding), list(output_padding or [0] * rank)
    if output_shape or grid.automatic in ("start", "end"):
        for axis, (size, step, span) in enumerate(zip(space, grid.strides, grid.spans)):
            wanted = output_shape[axis - rank] if output_shape else size * step
            excess = (size - 1) * step + span + extras[axis] - wanted
            padding[axis] = grid.halves(larger(excess, 0))
            extras[axis] += larger(-excess, 0)
    return convolution.conv_transpose(
        x, weight, bias, grid.strides, padding, extras, grid.dilations, group
    )


@lowers("MaxPool")
def max_pool(
    x: Array,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    call: Call,
) -> Any:
    grid = Geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    y = pooling.max_pool(
        x, kernel_shape, grid.strides, grid.padding, grid.dilations, bool(ceil_mode)
    )
    return (y, _maximum_positions(x, y, grid, storage_order)) if call.wants(1) else y


def _maximum_positions(x: Array, y: Array, grid: Geometry, column_major: int) -> Array:
    space, rank = x.shape[2:], x.ndim - 2
    coordinates = grid.coordinates(y.shape[2:])
    clipped = [xp.clip(place, 0, size - 1) for place, size in zip(coordinates, space)]
    windows = x[(slice(None), slice(None), *clipped)]
    is_best = (windows == y[(..., *[None] * rank)]) | xp.isnan(windows)
    for place, inside in zip(coordinates, clipped):
        is_best = is_best & (place == inside)
    total = math.prod(space)
    flat = sum(place * math.prod(space[i + 1 :]) for i, place in enumerate(clipped))
    first: Any = xp.min(xp.where(is_best, flat, total), axis=tuple(range(-rank, 0)))
    if column_major:
        first = sum(
            first // math.prod(space[i + 1 :]) % space[i] * math.prod(space[:i])
            for i in range(rank)
        )
    planes = positions(x.shape[0], 0, x.ndim) * x.shape[1] + positions(x.shape[1], 1, x.ndim)
    return planes * total + first


@lowers("AveragePool")
def average_pool(
    x: Array,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    grid = Geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    flags = bool(ceil_mode), bool(count_include_pad)
    return pooling.avg_pool(x, kernel_shape, grid.strides, grid.padding, grid.dilations, *flags)


@lowers("LpPool")
def norm_pool(
    x: Array,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    grid = Geometry(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    counts = pooling.max_pool(
        x, kernel_shape, grid.strides, grid.padding, grid.dilations, bool(ceil_mode)
    ).shape[2:]
    margins = {
        axis + 2: (before, after + step * ceil_mode)
        for axis, ((before, after), step) in enumerate(zip(grid.padding, grid.strides))
    }
    y = surround(xp.abs(widened(x)) ** p, margins)
    for axis, (count, size, step, gap) in enumerate(
        zip(counts, kernel_shape, grid.strides, grid.dilations), 2
    ):
        where = {"count": as_size(count), "size": size, "step": step, "dilation": gap}
        y = bind(primitives.windows, y, axis=axis, **where)
    return cast(xp.sum(y, axis=tuple(range(x.ndim, y.ndim))) ** (1 / p), x.dtype)


@lowers("MaxUnpool")
def max_unpool(
    x: Array,
    indices: Array,
    output_shape: Sizes | None = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    grid = Geometry(x.shape[2:], kernel_shape, strides, None, pads)
    parts = zip(grid.space, grid.strides, grid.spans, grid.padding)
    inferred = [(size - 1) * step + span - sum(widths) for size, step, span, widths in parts]
    shape = tuple(output_shape or (*x.shape[:2], *inferred))
    return xp.reshape(scatter(xp.zeros(math.prod(shape), dtype=x.dtype), [indices], x), shape)


@lowers("Col2Im")
def columns_to_image(
    columns: Array,
    image_shape: Sizes,
    block_shape: Integers,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    grid = Geometry(image_shape, block_shape, strides, dilations, pads)
    rank, batch, channels = len(block_shape), columns.shape[0], columns.shape[1]
    channels //= math.prod(block_shape)
    blocks = xp.reshape(columns, (batch, channels, *block_shape, *grid.counts))
    order = (*range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank), 0, 1)
    padded = [size + sum(widths) for size, widths in zip(image_shape, grid.padding)]
    places = [x + before for x, (before, _) in zip(grid.coordinates(grid.counts), grid.padding)]
    canvas = xp.zeros((*padded, batch, channels), dtype=columns.dtype)
    image = scatter(canvas, places, xp.permute_dims(blocks, order), "add")
    for axis, (size, (before, _)) in enumerate(zip(image_shape, grid.padding)):
        image = narrow(image, axis, before, size)
    return xp.moveaxis(image, (-2, -1), (0, 1))
