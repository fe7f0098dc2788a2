"""Pooling over ``[batch, channels, *space]``, for fixed and symbolic sizes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fusile import dims
from fusile.dims import Size, ceil_divide, require
from fusile.ir import DType, dtypes, primitives
from fusile.lazy.array import Array, bind, spec_of
from fusile.ops.operands import as_array, cast, fit, promote_types, scalar_array
from fusile.ops.windows import (
    Padding,
    PerAxis,
    pad_space,
    padding_widths,
    positive_steps,
    window_spans,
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
    return pool.reduce(pad_space(x, pool.padding, _lowest(x.dtype)), "maximum")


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
    sums = pool.reduce(pad_space(cast(x, wide), pool.padding, 0), "add")
    space = spec_of(x).shape[2:]
    if count_include_pad:
        space = tuple(before + n + after for n, (before, after) in zip(space, pool.widths))
    uncounted = [(0, n) for n in pool.overhangs] if count_include_pad else pool.padding
    counts: Any = dims.symbolic(dims.product(pool.window))
    if any(widths != (0, 0) for widths in uncounted):
        counts = pool.reduce(pad_space(scalar_array(1, wide, (1, 1, *space)), uncounted, 0), "add")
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
        self.window = positive_steps(name, "kernel", kernel, len(space))
        self.strides = positive_steps(
            name, "stride", kernel if stride is None else stride, len(space)
        )
        self.dilations = positive_steps(name, "dilation", dilation, len(space))
        spans = window_spans(self.window, self.dilations)
        self.widths = padding_widths(name, padding, space, spans, self.strides)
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
