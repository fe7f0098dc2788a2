"""Operators that cut parts out of a tensor, or add margins to it."""

from __future__ import annotations

from typing import Any

from fusile import ops as xp
from fusile.dims import as_size, require
from fusile.lazy.array import Array
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import (
    at_least,
    axis_of,
    choose,
    larger,
    narrow,
    positions,
    scalar,
    smaller,
    surround,
    take,
)
from fusile.onnx.table import lowers
from fusile.onnx.values import Foldable, Integers, Size, Sizes
from fusile.ops.operands import same_size

# Exporters write "to the end" as the largest int32 or int64.
_LARGEST_INT32, _HUGE = 2**31 - 1, 2**62


@lowers("Slice")
def slice_(
    x: Foldable,
    starts: Sizes,
    ends: Sizes,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Foldable:
    axes = list(range(len(starts))) if axes is None else axes
    for start, end, axis, step in zip(starts, ends, axes, steps or [1] * len(starts), strict=True):
        if step == 0:
            raise ValueError("a step is zero")
        size = x.shape[axis_of(axis, x.ndim)]
        if step > 0:
            first, last = _bound(start, size, 0, size), _bound(end, size, 0, size)
        else:
            first, last = _bound(start, size, 0, size - 1), _bound(end, size, -1, size - 1)
        distance = larger(last - first if step > 0 else first - last, 0)
        if abs(step) >= _LARGEST_INT32:
            x = narrow(x, axis, first, smaller(distance, 1))
        else:
            x = narrow(x, axis, first, (distance + abs(step) - 1) // abs(step), step)
    return x


def _bound(index: Size, size: Size, low: Size, high: Size) -> Size:
    """An index that may count from the end, kept between two limits."""
    if type(index) is int and (abs(index) >= _HUGE or abs(index) in (_LARGEST_INT32, 2**31)):
        return high if index > 0 else smaller(low, high)
    is_forward = at_least(index, 0)
    if is_forward is None:
        index = index + size * smaller(larger(-index, 0), 1)
    elif not is_forward:
        index = index + size
    return smaller(larger(index, low), high)


def pieces(x: Foldable, sizes: Sizes, axis: int) -> list[Foldable]:
    """Consecutive parts of an axis, which they must fill."""
    if not same_size(sum(sizes), x.shape[axis]) or not all(
        require(as_size(size), ">=") for size in sizes
    ):
        raise ValueError(f"the sizes {sizes} do not add up to the axis of size {x.shape[axis]}")
    parts, start = [], 0
    for size in sizes:
        parts.append(narrow(x, axis, start, size))
        start = start + size
    return parts


@lowers("Split")
def split_(
    x: Foldable, split: Sizes | None = None, *, axis: int = 0, num_outputs: int = 0, call: Call
) -> tuple[Foldable, ...]:
    axis = axis_of(axis, x.ndim)
    if not split:
        total, count = x.shape[axis], num_outputs or len(call.node.outputs)
        size = (total + count - 1) // count
        split = [size] * (count - 1) + [total - size * (count - 1) if num_outputs else size]
    return tuple(pieces(x, split, axis))


def _reflected(index: Array, size: Size) -> Array:
    period = larger(2 * size - 2, 1)
    return xp.minimum(index % period, -index % period)


_MARGINS: dict[str, Any] = {
    "constant": None,
    "edge": lambda index, size: xp.clip(index, 0, size - 1),
    "reflect": _reflected,
    "wrap": lambda index, size: index % size,
}


@lowers("Pad")
def pad(
    x: Array,
    pads: Sizes,
    value: Array | None = None,
    axes: Integers | None = None,
    *,
    mode: str = "constant",
) -> Array:
    source = choose(_MARGINS, mode, "mode")
    axes = list(range(x.ndim)) if axes is None else [axis_of(axis, x.ndim) for axis in axes]
    if len(pads) != 2 * len(axes):
        raise ValueError(f"it needs {2 * len(axes)} pads, not {len(pads)}")
    margins = dict(zip(axes, zip(pads, pads[len(axes) :])))
    widths = {axis: (larger(a, 0), larger(b, 0)) for axis, (a, b) in margins.items()}
    if source is None:
        if type(value) is Array:
            value = scalar(value) if as_size(value.size) != 0 else None
        blank = "" if x.dtype.kind == "T" else 0
        return _cropped(surround(x, widths, blank if value is None else value), margins)
    x = _cropped(x, margins)
    for axis, (before, after) in widths.items():
        if as_size(before + after) != 0:
            size = x.shape[axis]
            x = take(x, source(positions(before + size + after) - before, size), axis)
    return x


def _cropped(x: Array, margins: dict[int, tuple[Size, Size]]) -> Array:
    """An array without what negative margins take away."""
    for axis, (before, after) in margins.items():
        start, cut = larger(-before, 0), larger(-after, 0)
        if as_size(start + cut) != 0:
            x = narrow(x, axis, start, x.shape[axis] - start - cut)
    return x


@lowers("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    offsets = positions(x.shape[-1]) - positions(x.shape[-2], 0, 2)
    diagonal = 0 if k is None else scalar(k)
    kept = offsets >= diagonal if upper else offsets <= diagonal
    return xp.where(kept, x, xp.zeros((), dtype=x.dtype))


@lowers("ReverseSequence")
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    ends = xp.reshape(lengths, (lengths.size, *[1] * (x.ndim - 1 - batch_axis)))
    times = positions(x.shape[time_axis], time_axis, x.ndim)
    order = xp.broadcast_to(xp.where(times < ends, ends - 1 - times, times), x.shape)
    return xp.take_along_axis(x, order, axis=time_axis)
