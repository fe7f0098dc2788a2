"""Convolution over ``[batch, channels, *space]``, for fixed and symbolic sizes."""

from __future__ import annotations

import math
from typing import Any

from fusile import dims
from fusile.dims import Shape, ceil_divide, require
from fusile.ir import primitives
from fusile.lazy.array import Array, bind, spec_of
from fusile.ops.operands import as_array, cast, conform, fit, promote_types, same_size
from fusile.ops.windows import (
    Padding,
    PerAxis,
    pad_space,
    padding_width,
    padding_widths,
    per_axis,
    positive_steps,
    window_spans,
)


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
    strides = positive_steps("conv", "stride", stride, x.ndim - 2)
    dilations = positive_steps("conv", "dilation", dilation, x.ndim - 2)
    widths = padding_widths(
        "conv", padding, shape[2:], window_spans(filters[2:], dilations), strides
    )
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

    With a stride, the filter is filled up with zeros, so an infinite or NaN input can also make
    NaN of outputs beside and between those that it reaches.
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
    strides = positive_steps(name, "stride", stride, rank)
    dilations = positive_steps(name, "dilation", dilation, rank)
    spans = window_spans(filters[2:], dilations)
    extras = [
        padding_width(name, n) for n in per_axis(name, "output_padding", output_padding, rank)
    ]
    widths = padding_widths(name, padding, [n * s for n, s in zip(space, strides)], spans, strides)
    if isinstance(padding, str) and padding == "same":
        extras = [n + dims.maximum(s - span, 0) for n, s, span in zip(extras, strides, spans)]

    # Output positions that are equal modulo the stride (a phase) share a sub-filter. So one plain
    # convolution computes all phases as channels, and no zeros are put between the inputs.
    phases = _phase_filters(weight, strides, dilations, groups)
    gaps = tuple(d if s == 1 else 1 for s, d in zip(strides, dilations))
    reaches = window_spans(spec_of(phases).shape[2:], gaps)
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
    spans = window_spans(window, gaps)
    if max(gaps) > 1:
        weight = _reshape(weight, (inputs, outputs, *(n for size in window for n in (size, 1))))
        weight = pad_space(weight, [widths for gap in gaps for widths in ((0, 0), (0, gap - 1))], 0)
        weight = _reshape(weight, (inputs, outputs, *(n * gap for n, gap in zip(window, gaps))))
        weight = conform(weight, (inputs, outputs, *spans))
    taps = [ceil_divide(span, s) for span, s in zip(spans, strides)]
    weight = pad_space(weight, [(0, n * s - span) for n, s, span in zip(taps, strides, spans)], 0)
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
    return x, weight, rest[0] if rest else None, positive_steps(name, "groups", groups, 1)[0]


def _add_bias(name: str, y: Array, bias: Array | None) -> Array:
    if bias is None:
        return y
    shape = spec_of(y).shape
    if bias.ndim != 1 or not same_size(spec_of(bias).shape[0], shape[1]):
        raise ValueError(f"{name}: the bias must have the shape ({shape[1]},), not {bias.shape}")
    column = _reshape(bias, (shape[1], *[1] * (y.ndim - 2)))
    return bind(primitives.add, y, fit(column, y.dtype, shape))


def _reshape(x: Array, shape: Shape) -> Array:
    return bind(primitives.reshape, x, shape=shape)
