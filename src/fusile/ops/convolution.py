"""Convolution and pooling over ``[batch, channels, *space]``, for fixed and symbolic sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fusile import dims
from fusile.dims import Shape, Size, as_size, ceil_divide, require
from fusile.ir import DType, dtypes, primitives
from fusile.lazy.array import Array, bind, spec_of
from fusile.ops.operands import as_array, cast, conform, fit, promote_types, same_size, scalar_array

# One number for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]
_Widths: TypeAlias = tuple[tuple[Size, Size], ...]


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Cross-correlate ``x`` with filters, over one, two or three spatial axes.

    Args:
        x: ``[batch, in, *space]``.
        weight: ``[out, in / groups, *window]``.
        bias: ``[out]``, or None.
        stride: The step between windows.
        padding: Zeros on both sides of every axis, or for each axis a number or a
            ``(before, after)`` pair. ``"valid"`` is none; ``"same"`` gives ``ceil(size / stride)``
            results, with an odd zero at the end.
        dilation: The step within a window.
        groups: How many separate blocks the channels form.
    """
    x, weight, bias, groups = _operands("conv", x, weight, bias, groups)
    shape, filters = spec_of(x).shape, spec_of(weight).shape
    if not (same_size(shape[1], filters[1] * groups) and same_size(filters[0] % groups, 0)):
        raise ValueError(
            f"conv: with groups={groups}, the input {spec_of(x)} and the weight {spec_of(weight)} "
            "do not fit [batch, in, *space] and [out, in / groups, *window]"
        )
    strides = _steps("conv", "stride", stride, x.ndim - 2)
    dilations = _steps("conv", "dilation", dilation, x.ndim - 2)
    widths = _widths("conv", padding, shape[2:], _spans(filters[2:], dilations), strides)
    y = bind(
        primitives.conv,
        x,
        weight,
        strides=strides,
        padding=widths,
        dilations=dilations,
        groups=groups,
    )
    return _add_bias("conv", y, bias)


def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """The transpose of `conv`: each input element adds a scaled filter to the output.

    ``weight`` is ``[in, out / groups, *window]``. ``padding`` is cut from the output, and
    ``output_padding`` lengthens its end. ``padding="same"`` gives ``size * stride`` results.
    """
    name = "conv_transpose"
    x, weight, bias, groups = _operands(name, x, weight, bias, groups)
    batch, channels, *space = spec_of(x).shape
    filters, rank = spec_of(weight).shape, len(space)
    if not (same_size(channels, filters[0]) and same_size(filters[0] % groups, 0)):
        raise ValueError(
            f"{name}: with groups={groups}, the input {spec_of(x)} and the weight "
            f"{spec_of(weight)} do not fit [batch, in, *space] and [in, out / groups, *window]"
        )
    strides = _steps(name, "stride", stride, rank)
    dilations = _steps(name, "dilation", dilation, rank)
    spans = _spans(filters[2:], dilations)
    extras = [_width(name, n) for n in _per_axis(name, "output_padding", output_padding, rank)]
    widths = _widths(name, padding, [n * s for n, s in zip(space, strides)], spans, strides)
    if isinstance(padding, str) and padding == "same":
        extras = [n + dims.maximum(s - span, 0) for n, s, span in zip(extras, strides, spans)]

    # Output positions that are equal modulo the stride (a phase) share a sub-filter. So one plain
    # convolution computes all phases as channels, and no zeros are put between the inputs.
    phases = _phase_filters(weight, strides, dilations, groups)
    gaps = tuple(d if s == 1 else 1 for s, d in zip(strides, dilations))
    reaches = _spans(spec_of(phases).shape[2:], gaps)
    zeros, starts, sizes = [], [], []
    for n, s, span, reach, (before, after), extra in zip(
        space, strides, spans, reaches, widths, extras
    ):
        sizes.append((n - 1) * s + span - before - after + extra)
        if not (require(sizes[-1] - 1, ">=") and require(n - 1, ">=")):
            raise ValueError(f"{name}: nothing is left of {spec_of(x)} with padding={padding}")
        skipped = dims.minimum(before // s, reach - 1)
        trailing = ceil_divide(span - s - after + extra, s)
        zeros.append((reach - 1 - skipped, dims.maximum(trailing, 0)))
        starts.append(before - skipped * s)
    y = bind(
        primitives.conv,
        x,
        phases,
        strides=(1,) * rank,
        padding=tuple(zeros),
        dilations=gaps,
        groups=groups,
    )
    leading, coarse = (batch, filters[1] * groups), spec_of(y).shape[2:]
    interleaved = [axis for i in range(2, 2 + rank) for axis in (i + rank, i)]
    y = _reshape(y, (*leading, *strides, *coarse))
    y = bind(primitives.transpose, y, axes=(0, 1, *interleaved))
    y = _reshape(y, (*leading, *(n * s for n, s in zip(coarse, strides))))
    y = bind(
        primitives.slice_, y, starts=(0, 0, *starts), sizes=(*leading, *sizes), steps=(1,) * y.ndim
    )
    return _add_bias(name, y, bias)


def _phase_filters(
    weight: Array, strides: tuple[int, ...], dilations: tuple[int, ...], groups: int
) -> Array:
    """``[in, out / groups, *window]`` as flipped ``[out * phases, in / groups, *taps]``."""
    inputs, outputs, *window = spec_of(weight).shape
    rank = len(window)
    # On a strided axis the dilation is spelled out with zeros, since it mixes the phases.
    gaps = [1 if s == 1 else d for s, d in zip(strides, dilations)]
    spans = _spans(window, gaps)
    if max(gaps) > 1:
        weight = _reshape(weight, (inputs, outputs, *(n for size in window for n in (size, 1))))
        weight = _pad(weight, [widths for gap in gaps for widths in ((0, 0), (0, gap - 1))], 0)
        weight = _reshape(weight, (inputs, outputs, *(n * gap for n, gap in zip(window, gaps))))
        weight = conform(weight, (inputs, outputs, *spans))
    taps = [ceil_divide(span, s) for span, s in zip(spans, strides)]
    weight = _pad(weight, [(0, n * s - span) for n, s, span in zip(taps, strides, spans)], 0)
    split = [n for pair in zip(taps, strides) for n in pair]
    weight = _reshape(weight, (groups, inputs // groups, outputs, *split))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    weight = bind(primitives.transpose, weight, axes=(0, 2, *phase_axes, 1, *tap_axes))
    shape = (groups * outputs * math.prod(strides), inputs // groups, *taps)
    return bind(
        primitives.slice_,
        _reshape(weight, shape),
        starts=(0, 0, *(n - 1 for n in taps)),
        sizes=shape,
        steps=(1, 1, *[-1] * rank),
    )


def max_pool(
    x: Any,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest element of each window of ``[batch, channels, *space]``.

    ``stride`` is ``kernel`` unless given, and ``padding`` is as in `conv`. With ``ceil_mode``, a
    last window may hang over the end.
    """
    x = as_array(x)
    pool = _Pool("max_pool", x, kernel, stride, padding, dilation, ceil_mode)
    return pool.reduce(_pad(x, pool.padding, _lowest(x.dtype)), "maximum")


def avg_pool(
    x: Any,
    kernel: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of ``[batch, channels, *space]``; the arguments are `max_pool`'s.

    ``count_include_pad`` counts the padding as zeros. What hangs over the end in ``ceil_mode``
    never counts.
    """
    x = as_array(x)
    pool = _Pool("avg_pool", x, kernel, stride, padding, dilation, ceil_mode)
    dtype = promote_types(x.dtype, float)
    wide = dtypes.float32 if dtypes.is_half(dtype) else dtype
    sums = pool.reduce(_pad(cast(x, wide), pool.padding, 0), "add")
    space = spec_of(x).shape[2:]
    if count_include_pad:
        space = tuple(before + n + after for n, (before, after) in zip(space, pool.widths))
    uncounted = [(0, n) for n in pool.overhangs] if count_include_pad else pool.padding
    counts: Any = dims.symbolic(dims.product(pool.window))
    if any(widths != (0, 0) for widths in uncounted):
        counts = pool.reduce(_pad(scalar_array(1, wide, (1, 1, *space)), uncounted, 0), "add")
    return cast(bind(primitives.divide, sums, fit(counts, wide, spec_of(sums).shape)), dtype)


class _Pool:
    """Where the windows of a pooling lie."""

    def __init__(
        self,
        name: str,
        x: Array,
        kernel: PerAxis,
        stride: PerAxis | None,
        padding: Padding,
        dilation: PerAxis,
        ceil_mode: bool,
    ) -> None:
        space = spec_of(x).shape[2:]
        if not space:
            raise ValueError(f"{name} takes [batch, channels, *space], not {spec_of(x)}")
        self.window = _steps(name, "kernel", kernel, len(space))
        self.strides = _steps(name, "stride", kernel if stride is None else stride, len(space))
        self.dilations = _steps(name, "dilation", dilation, len(space))
        spans = _spans(self.window, self.dilations)
        self.widths = _widths(name, padding, space, spans, self.strides)
        self.counts: list[Size] = []
        self.overhangs: list[Size] = []
        for n, span, s, (before, after) in zip(space, spans, self.strides, self.widths):
            slack = before + n + after - span
            count = slack // s + 1
            if ceil_mode:  # No window starts beyond the input.
                count = ceil_divide(dims.minimum(slack + s, before + n), s)
            if not require(count - 1, ">="):
                raise ValueError(
                    f"{name}: the window {self.window} is larger than the padded input {spec_of(x)}"
                )
            self.counts.append(count)
            self.overhangs.append(dims.maximum((count - 1) * s - slack, 0) if ceil_mode else 0)
        self.padding = [(a, b + extra) for (a, b), extra in zip(self.widths, self.overhangs)]

    def reduce(self, padded: Array, combine: str) -> Array:
        """Fold each window of a padded array."""
        rank = padded.ndim
        for axis, (count, size, step, gap) in enumerate(
            zip(self.counts, self.window, self.strides, self.dilations), 2
        ):
            padded = bind(
                primitives.windows,
                padded,
                axis=axis,
                count=count,
                size=size,
                step=step,
                dilation=gap,
            )
        return bind(
            primitives.reduce, padded, axes=tuple(range(rank, padded.ndim)), operator=combine
        )


def _lowest(dtype: DType) -> Any:
    kind = dtypes.kind(dtype)
    if kind not in "biuf":
        raise TypeError(f"max_pool needs real numbers, not {dtypes.name(dtype)}")
    return -math.inf if kind == "f" else False if kind == "b" else int(np.iinfo(dtype).min)


def _operands(
    name: str, x: Any, weight: Any, bias: Any, groups: int
) -> tuple[Array, Array, Array | None, int]:
    arrays = [as_array(x), as_array(weight), *([] if bias is None else [as_array(bias)])]
    dtype = promote_types(*(array.dtype for array in arrays))
    x, weight, *rest = (cast(array, dtype) for array in arrays)
    if not 3 <= x.ndim <= 5 or weight.ndim != x.ndim:
        raise ValueError(
            f"{name} takes [batch, channels, *space] with 1 to 3 spatial axes and a weight of the "
            f"same rank, not {spec_of(x)} and {spec_of(weight)}; x[None] adds a batch axis"
        )
    return x, weight, rest[0] if rest else None, _steps(name, "groups", groups, 1)[0]


def _add_bias(name: str, y: Array, bias: Array | None) -> Array:
    if bias is None:
        return y
    shape = spec_of(y).shape
    if bias.ndim != 1 or not same_size(spec_of(bias).shape[0], shape[1]):
        raise ValueError(f"{name}: the bias must have the shape ({shape[1]},), not {bias.shape}")
    column = _reshape(bias, (shape[1], *[1] * (y.ndim - 2)))
    return bind(primitives.add, y, fit(column, y.dtype, shape))


def _per_axis(name: str, what: str, value: Any, rank: int) -> list[Any]:
    items = list(value) if _is_sequence(value) else [value] * rank
    if len(items) != rank:
        raise ValueError(f"{name}: {what}={value} needs one entry for each of {rank} spatial axes")
    return items


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def _steps(name: str, what: str, value: Any, rank: int) -> tuple[int, ...]:
    steps = tuple(map(operator.index, _per_axis(name, what, value, rank)))
    if min(steps) < 1:
        raise ValueError(f"{name}: {what} must be positive, not {value}")
    return steps


def _spans(window: Sequence[Size], dilations: Sequence[int]) -> list[Size]:
    return [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations)]


def _width(name: str, value: Any) -> Size:
    if not require(as_size(value), ">="):
        raise ValueError(f"{name}: padding cannot be negative, as {value} is; slice instead")
    return as_size(value)


def _widths(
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
    items = _per_axis(name, "padding", padding, len(space))
    pairs = [tuple(item) if _is_sequence(item) else (item, item) for item in items]
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            f"{name}: each axis of padding={padding} takes a number or (before, after)"
        )
    return tuple((_width(name, before), _width(name, after)) for before, after in pairs)


def _reshape(x: Array, shape: Shape) -> Array:
    return bind(primitives.reshape, x, shape=shape)


def _pad(x: Array, widths: Sequence[tuple[Size, Size]], value: Any) -> Array:
    """Pad the axes after the first two."""
    if all(pair == (0, 0) for pair in widths):
        return x
    before, after = zip((0, 0), (0, 0), *widths)
    return bind(primitives.pad, x, scalar_array(value, x.dtype), before=before, after=after)
