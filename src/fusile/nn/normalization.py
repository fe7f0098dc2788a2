"""Normalisation layers. The statistics of 16-bit floats are computed in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import fusile as fx
from fusile.dims import as_size, require
from fusile.lazy.array import Array
from fusile.nn.initialization import check_positive
from fusile.nn.module import Module
from fusile.ops.operands import as_array, cast, promote_types, same_size


class _Norm(Module):
    def __init__(self, shape: int | Sequence[int], eps: float, weight: bool, bias: bool) -> None:
        self._shape = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        check_positive(self, size=min(self._shape))
        self.weight = fx.ones(self._shape, dtype=fx.float32) if weight else None
        self.bias = fx.zeros(self._shape, dtype=fx.float32) if bias else None
        self.eps = eps

    def _widened(self, x: Array, channels: bool = False) -> Array:
        """``x`` in float32 or wider, once its last axes or its channels are known to fit."""
        sizes = x.shape[1:2] if channels else x.shape[-len(self._shape) :]
        if len(sizes) != len(self._shape) or not all(map(same_size, sizes, self._shape)):
            own = ", ".join(map(str, self._shape))
            expected = f"[batch, {own}, ...]" if channels else f"[..., {own}]"
            raise ValueError(f"{type(self).__name__} takes {expected}, not the shape {x.shape}")
        return cast(x, promote_types(x.dtype, fx.float32))

    def _scaled(self, y: Array, x: Array, trailing_axes: int = 0) -> Array:
        """``y`` with the weight and the bias applied, in the float dtype of the input ``x``."""
        if self.weight is not None:
            y = y * _leading(self.weight, trailing_axes)
        if self.bias is not None:
            y = y + _leading(self.bias, trailing_axes)
        return cast(y, promote_types(x.dtype, float))


def _leading(x: Array, trailing_axes: int) -> Array:
    return x.reshape((*x.shape, *[1] * trailing_axes))


def _centered(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """``x`` less its mean, the mean, and the variance."""
    mean = x.mean(axis=axes, keepdims=True)
    centered = x - mean
    return centered, mean, (centered * centered).mean(axis=axes, keepdims=True)


class LayerNorm(_Norm):
    """Give the last axes a mean of 0 and a variance of 1, then scale and shift them."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, elementwise_affine and bias)

    def forward(self, x: Any) -> Array:
        """Normalise ``[..., *normalized_shape]``."""
        x = as_array(x)
        centered, _, variance = _centered(self._widened(x), tuple(range(-len(self._shape), 0)))
        return self._scaled(centered * fx.rsqrt(variance + self.eps), x)


class RMSNorm(_Norm):
    """Give the last axes a root mean square of 1, then scale them."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-6,
        elementwise_affine: bool = True,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, False)

    def forward(self, x: Any) -> Array:
        """Normalise ``[..., *normalized_shape]``."""
        x = as_array(x)
        wide = self._widened(x)
        power = (wide * wide).mean(axis=tuple(range(-len(self._shape), 0)), keepdims=True)
        return self._scaled(wide * fx.rsqrt(power + self.eps), x)


class GroupNorm(_Norm):
    """Normalise each group of channels in each sample, then scale and shift each channel."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__(num_channels, eps, affine, affine)
        check_positive(self, num_groups=num_groups)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups=} must divide {num_channels=}")
        self.num_groups = num_groups

    def forward(self, x: Any) -> Array:
        """Normalise ``[batch, channels, ...]``."""
        x = as_array(x)
        split = (self.num_groups, self._shape[0] // self.num_groups)
        groups = self._widened(x, channels=True).reshape((x.shape[0], *split, *x.shape[2:]))
        centered, _, variance = _centered(groups, tuple(range(2, groups.ndim)))
        y = centered * fx.rsqrt(variance + self.eps)
        return self._scaled(y.reshape(x.shape), x, x.ndim - 2)


class BatchNorm(_Norm):
    """Normalise each channel over the batch and any spatial axes, then scale and shift it.

    Training moves ``running_mean`` and ``running_var`` toward the batch's by ``momentum``.
    Evaluation uses them instead.
    """

    running_mean: Array
    running_var: Array

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True
    ) -> None:
        super().__init__(num_features, eps, affine, affine)
        self.momentum = momentum
        self.register_buffer("running_mean", fx.zeros(num_features, dtype=fx.float32))
        self.register_buffer("running_var", fx.ones(num_features, dtype=fx.float32))
        self.num_batches_tracked = fx.zeros((), dtype=fx.int64)

    def forward(self, x: Any) -> Array:
        """Normalise ``[batch, channels, ...]``."""
        x = as_array(x)
        wide, spatial = self._widened(x, channels=True), x.ndim - 2
        if self.training:
            count = math.prod((x.shape[0], *x.shape[2:]))
            if not require(as_size(count) - 2, ">="):
                raise ValueError(
                    "BatchNorm needs more than one value for each channel in training, but the "
                    f"shape is {x.shape}; use a larger batch, or call model.eval()"
                )
            centered, mean, variance = _centered(wide, (0, *range(2, x.ndim)))
            self._track(self.running_mean, mean)
            self._track(self.running_var, variance * (count / (count - 1)))
            self.num_batches_tracked[...] = self.num_batches_tracked + 1
        else:
            centered = wide - _leading(self.running_mean, spatial)
            variance = cast(_leading(self.running_var, spatial), wide.dtype)
        return self._scaled(centered * fx.rsqrt(variance + self.eps), x, spatial)

    def _track(self, running: Array, current: Array) -> None:
        current = fx.stop_gradient(current).reshape(running.shape)
        running[...] = running + self.momentum * (current - running)
