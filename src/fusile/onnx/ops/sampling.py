"""Operators that read an image at fractional positions, and the selection of boxes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import along, choose, equal_sizes, gather, positions, scalar, widened
from fusile.onnx.ops.convolution import Geometry, Ints
from fusile.onnx.ops.resizing import cubic_weight
from fusile.onnx.table import lowers
from fusile.onnx.values import Size
from fusile.ops.operands import cast
from fusile.transforms.control import while_loop

# Along one axis: whole positions, as floats, and the weight of each.
Taps = list[tuple[Array, Any]]


def _linear_taps(place: Array) -> Taps:
    below = xp.floor(place)
    return [(below, 1 - (place - below)), (below + 1, place - below)]


def _cubic_taps(place: Array) -> Taps:
    nearby = [xp.floor(place) + offset for offset in (-1, 0, 1, 2)]
    return [(tap, cubic_weight(tap - place, -0.75)) for tap in nearby]


def _terms(x: Array, leading: Sequence[Array], taps: Sequence[Taps]) -> list[Array]:
    """The weighted neighbours in the last axes of ``x``, with zeros for those outside it."""
    terms, space = [], x.shape[len(leading) :]
    for corner in itertools.product(*taps):
        indices, inside = [], xp.asarray(True)
        for (place, _), size in zip(corner, space):
            is_inside = (place >= 0) & (place < size)
            indices.append(cast(xp.where(is_inside, place, 0), dtypes.int64))
            inside = inside & is_inside
        found = gather(x, [*leading, *indices], range(x.ndim))
        terms.append(xp.where(inside, found * math.prod(weight for _, weight in corner), 0))
    return terms


def _sampled(x: Array, leading: Sequence[Array], taps: Sequence[Taps]) -> Array:
    first, *others = _terms(x, leading, taps)
    return sum(others, first)


@lowers("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    kinds = {"nearest": lambda x: [(xp.round(x), 1)], "linear": _linear_taps, "cubic": _cubic_taps}
    taps_at: Any = choose(kinds, mode.removeprefix("bi"), "mode")
    choose(dict.fromkeys(("zeros", "border", "reflection")), padding_mode, "padding_mode")

    def brought_inside(place: Array, size: Size) -> Array:
        if padding_mode == "reflection":
            low, span = (0, size - 1) if align_corners else (-0.5, size)
            period = xp.maximum(xp.asarray(2 * span, dtype=place.dtype), 1)
            place = xp.minimum((place - low) % period, (low - place) % period) + low
        return place if padding_mode == "zeros" else xp.clip(place, 0, size - 1)

    taps = []
    for axis, size in enumerate(x.shape[2:]):
        unit = widened(grid)[:, None, ..., x.ndim - 3 - axis] + 1
        place = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        taps.append([(brought_inside(i, size), weight) for i, weight in taps_at(place)])
    leading = [positions(x.shape[axis], axis, x.ndim) for axis in (0, 1)]
    return cast(_sampled(widened(x), leading, taps), x.dtype)


@lowers("RoiAlign")
def roi_align(
    x: Array,
    boxes: Array,
    images: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    call: Call,
) -> Array:
    placements = {"half_pixel": call.version >= 16, "output_half_pixel": False}
    is_centred = choose(placements, coordinate_transformation_mode, "the coordinate mode")
    corners = widened(boxes) * spatial_scale - 0.5 * is_centred
    # The axes are box, channel, bin row, bin column, sample row and sample column.
    taps, used, total = [], xp.asarray(True), xp.asarray(1, dtype=corners.dtype)
    for axis, bins in enumerate((output_height, output_width)):
        start, end = along(corners[:, 1 - axis], 0, 6), along(corners[:, 3 - axis], 0, 6)
        width = (end - start if is_centred else xp.maximum(end - start, 1)) / bins
        samples = xp.full_like(width, sampling_ratio) if sampling_ratio > 0 else xp.ceil(width)
        most = sampling_ratio if sampling_ratio > 0 else _largest(samples)
        steps = cast(positions(most, 4 + axis, 6), width.dtype)
        place = start + cast(positions(bins, 2 + axis, 6), width.dtype) * width
        place, size = place + (steps + 0.5) * width / samples, x.shape[2 + axis]
        used = used & (steps < samples) & (place >= -1) & (place <= size)
        total = total * xp.maximum(samples, 1)
        taps.append(_linear_taps(xp.clip(place, 0, size - 1)))
    leading = [along(images, 0, 6), positions(x.shape[1], 1, 6)]
    if choose({"avg": True, "max": False}, mode, "mode"):
        shares = xp.where(used, _sampled(widened(x), leading, taps) / total, 0)
        return cast(xp.sum(shares, axis=(4, 5)), x.dtype)
    terms = xp.where(used, xp.stack(_terms(widened(x), leading, taps)), -math.inf)
    peaks = xp.max(terms, axis=(0, 5, 6))
    return cast(xp.where(peaks == -math.inf, 0, peaks), x.dtype)


def _largest(counts: Array) -> Size:
    """The largest of some counts, and at least one."""
    spare = xp.concat([xp.reshape(counts, (counts.size,)), xp.zeros(1, dtype=counts.dtype)])
    return values.count(cast(xp.maximum(xp.max(spare) - 1, 0), dtypes.int64)) + 1


@lowers("DeformConv")
def deformable_conv(
    x: Array,
    weight: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    grid = Geometry(x.shape[2:], weight.shape[2:], strides, dilations, pads)
    (batch, channels), rank = x.shape[:2], x.ndim - 2
    window, count = math.prod(grid.window), math.prod(grid.counts)
    # The axes are image, offset group, channel in that group, place in the window, and window.
    shifts = xp.reshape(widened(offsets), (batch, offset_group, 1, window, rank, count))
    taps = []
    for axis, place in enumerate(xp.broadcast_arrays(*grid.coordinates(grid.counts))):
        regular = cast(xp.reshape(place, (count, window)).mT, shifts.dtype)
        taps.append(_linear_taps(regular + shifts[..., axis, :]))
    grouped = xp.reshape(widened(x), (batch, offset_group, channels // offset_group, *grid.space))
    patches = _sampled(grouped, [positions(grouped.shape[i], i, 5) for i in range(3)], taps)
    if mask is not None:
        patches = patches * xp.reshape(mask, (batch, offset_group, 1, window, count))
    depth = channels // group * window
    y = xp.reshape(weight, (group, -1, depth)) @ xp.reshape(patches, (batch, group, depth, count))
    y = xp.reshape(y, (batch, weight.shape[0], *grid.counts))
    return cast(y if bias is None else y + along(bias, 1, y.ndim), x.dtype)


@lowers("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    limit: Array | None = None,
    overlap_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    if limit is None or equal_sizes(scores.size, 0):
        return xp.zeros((0, 3), dtype=dtypes.int64)
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = xp.minimum(first, second), xp.maximum(first, second)
    areas, slots = xp.prod(high - low, axis=-1), positions(scores.shape[2])
    images = positions(scores.shape[0], 0, 3)
    threshold = 0 if overlap_threshold is None else scalar(overlap_threshold)

    # Each step takes the best remaining box of every image and class, and drops those it covers.
    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        taken, remaining, chosen = state
        best = xp.argmax(xp.where(remaining, scores, -math.inf), axis=2, keepdims=True)
        chosen = xp.where((slots == taken) & xp.any(remaining, axis=2, keepdims=True), best, chosen)
        top_low, top_high, top_area = (gather(x[:, 0], [images, best], (0, 1)) for x in parts)
        sides = xp.maximum(xp.minimum(high, top_high) - xp.maximum(low, top_low), 0)
        shared = xp.prod(sides, axis=-1)
        is_covered = shared / (areas + top_area - shared) > threshold
        return taken + 1, remaining & ~is_covered & (slots != best), chosen

    parts = low, high, areas
    eligible = scores > (-math.inf if score_threshold is None else scalar(score_threshold))
    start = xp.asarray(0), eligible, xp.full(scores.shape, -1)
    chosen = while_loop(lambda x: (x[0] < scalar(limit)) & xp.any(x[1]), step, start)[2]
    image, category, rank = xp.nonzero(chosen >= 0)
    return xp.stack([image, category, chosen[image, category, rank]], axis=1)
