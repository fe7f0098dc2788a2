"""The arguments that place the windows of a convolution or a pooling."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from fusile import dims
from fusile.dims import Size, as_size, ceil_divide, require
from fusile.ir import primitives
from fusile.lazy.array import Array, bind
from fusile.ops.arguments import is_sequence
from fusile.ops.operands import scalar_array

# One number for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]
_Widths: TypeAlias = tuple[tuple[Size, Size], ...]


def per_axis(name: str, what: str, value: Any, rank: int) -> list[Any]:
    """One value for each spatial axis, from one for all or from a sequence."""
    items = list(value) if is_sequence(value) else [value] * rank
    if len(items) != rank:
        raise ValueError(f"{name}: {what}={value} needs one entry for each of {rank} spatial axes")
    return items


def positive_steps(name: str, what: str, value: Any, rank: int) -> tuple[int, ...]:
    """A stride, dilation or window size for each spatial axis."""
    steps = tuple(map(operator.index, per_axis(name, what, value, rank)))
    if min(steps) < 1:
        raise ValueError(f"{name}: {what} must be positive, not {value}")
    return steps


def window_spans(window: Sequence[Size], dilations: Sequence[int]) -> list[Size]:
    """How far a dilated window reaches along each axis."""
    return [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations)]


def padding_width(name: str, value: Any) -> Size:
    """One amount of padding, which must not be negative."""
    if not require(as_size(value), ">="):
        raise ValueError(f"{name}: padding cannot be negative, as {value} is; slice instead")
    return as_size(value)


def padding_widths(
    name: str, padding: Padding, space: Sequence[Size], spans: list[Size], strides: tuple[int, ...]
) -> _Widths:
    """Any form of padding as a (before, after) pair for each axis."""
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding is numbers, 'same' or 'valid', not {padding!r}")
        totals = [
            dims.maximum((ceil_divide(n, s) - 1) * s + span - n, 0) if padding == "same" else 0
            for n, span, s in zip(space, spans, strides)
        ]
        return tuple((total // 2, total - total // 2) for total in totals)
    items = per_axis(name, "padding", padding, len(space))
    pairs = [tuple(item) if is_sequence(item) else (item, item) for item in items]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"{name}: each axis of padding={padding} takes a number or (before, after)"
        )
    return tuple(
        (padding_width(name, before), padding_width(name, after)) for before, after in pairs
    )


def pad_space(x: Array, widths: Sequence[tuple[Size, Size]], value: Any) -> Array:
    """Pad the axes after the first two."""
    if all(pair == (0, 0) for pair in widths):
        return x
    before, after = zip((0, 0), (0, 0), *widths)
    return bind(primitives.pad, x, scalar_array(value, x.dtype), before=before, after=after)
