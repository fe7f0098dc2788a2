"""Convolution and pooling layers over ``[batch, channels, *space]``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from fusile.lazy.array import Array
from fusile.nn.initialization import check_positive, fan_in_uniform, generator
from fusile.nn.module import Module
from fusile.ops.convolution import conv, conv_transpose
from fusile.ops.operands import as_array
from fusile.ops.pooling import avg_pool, max_pool
from fusile.ops.windows import Padding, PerAxis


class _Spatial(Module):
    _rank: ClassVar[int]

    def _checked(self, x: Any) -> Array:
        x = as_array(x)
        if x.ndim != self._rank + 2:
            space = ("length", "height, width", "depth, height, width")[self._rank - 1]
            raise ValueError(
                f"{type(self).__name__} takes [batch, channels, {space}], not the shape {x.shape}"
            )
        return x


class _Filters(_Spatial):
    def _initialize(
        self, first: int, second: int, kernel_size: PerAxis, groups: int, rng: Any, biases: int
    ) -> None:
        """Make a weight of ``[first, second / groups, *window]``, and a bias unless of size 0."""
        window = kernel_size if isinstance(kernel_size, Sequence) else [kernel_size] * self._rank
        check_positive(self, channels=min(first, second), kernel_size=min(window), groups=groups)
        if len(window) != self._rank or first % groups or second % groups:
            raise ValueError(
                f"{type(self).__name__}: kernel_size={kernel_size} must be one size or "
                f"{self._rank}, and groups={groups} must divide both numbers of channels"
            )
        rng, shape = generator(rng), (first, second // groups, *window)
        self.weight = fan_in_uniform(rng, shape, math.prod(shape[1:]))
        self.bias = fan_in_uniform(rng, (biases,), math.prod(shape[1:])) if biases else None
        self.groups = groups


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        rng: Any = None,
    ) -> None:
        self._initialize(out_channels, in_channels, kernel_size, groups, rng, out_channels * bias)
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def forward(self, x: Any) -> Array:
        """Convolve ``x``."""
        options = (self.stride, self.padding, self.dilation, self.groups)
        return conv(self._checked(x), self.weight, self.bias, *options)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        *,
        rng: Any = None,
    ) -> None:
        self._initialize(in_channels, out_channels, kernel_size, groups, rng, out_channels * bias)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.output_padding = output_padding

    def forward(self, x: Any) -> Array:
        """Spread ``x`` out."""
        options = (self.stride, self.padding, self.output_padding, self.dilation, self.groups)
        return conv_transpose(self._checked(x), self.weight, self.bias, *options)


class _MaxPool(_Spatial):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, x: Any) -> Array:
        """Pool ``x``."""
        options = (self.stride, self.padding, self.dilation, self.ceil_mode)
        return max_pool(self._checked(x), self.kernel_size, *options)


class _AvgPool(_Spatial):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Any) -> Array:
        """Pool ``x``."""
        options = (self.stride, self.padding, 1, self.ceil_mode, self.count_include_pad)
        return avg_pool(self._checked(x), self.kernel_size, *options)


class Conv1d(_Conv):
    """`conv` as a layer, over ``[batch, channels, length]``."""

    _rank = 1


class Conv2d(_Conv):
    """`conv` as a layer, over ``[batch, channels, height, width]``."""

    _rank = 2


class Conv3d(_Conv):
    """`conv` as a layer, over ``[batch, channels, depth, height, width]``."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose` as a layer, over ``[batch, channels, length]``."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose` as a layer, over ``[batch, channels, height, width]``."""

    _rank = 2


class MaxPool1d(_MaxPool):
    """`max_pool` as a layer, over ``[batch, channels, length]``."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`max_pool` as a layer, over ``[batch, channels, height, width]``."""

    _rank = 2


class AvgPool1d(_AvgPool):
    """`avg_pool` as a layer, over ``[batch, channels, length]``."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """`avg_pool` as a layer, over ``[batch, channels, height, width]``."""

    _rank = 2
