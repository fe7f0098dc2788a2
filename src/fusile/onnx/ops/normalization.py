"""Normalisation layers. 16-bit floats are normalised in float32, whatever ``stash_type`` says."""

from __future__ import annotations

from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.onnx.errors import UnsupportedError
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import (
    along,
    axis_of,
    choose,
    narrow,
    positions,
    surround,
    take,
    widened,
)
from fusile.onnx.table import lowers
from fusile.ops.operands import cast

Arrays = tuple[Array | None, ...]


def _standardized(x: Array, axes: range, epsilon: float) -> tuple[Array, Array, Array]:
    """The standardised values, their mean, and the inverse of their deviation."""
    x = widened(x)
    mean = xp.mean(x, axis=tuple(axes), keepdims=True)
    centred = x - mean
    inverse = xp.rsqrt(xp.mean(centred * centred, axis=tuple(axes), keepdims=True) + epsilon)
    return centred * inverse, mean, inverse


@lowers("LayerNormalization")
def layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    y, mean, inverse = _standardized(x, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    y = y * scale if bias is None else y * scale + bias
    return cast(y, x.dtype), cast(mean, dtypes.float32), cast(inverse, dtypes.float32)


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, Array]:
    wide, axes = widened(x), tuple(range(axis_of(axis, x.ndim), x.ndim))
    inverse = xp.rsqrt(xp.mean(wide * wide, axis=axes, keepdims=True) + epsilon)
    return cast(wide * inverse * scale, scale.dtype), cast(inverse, dtypes.float32)


@lowers("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> Arrays:
    total = x + skip if bias is None else x + bias + skip
    return (*layer_norm(total, scale, shift, epsilon=epsilon), total)


@lowers("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> Arrays:
    total = x + skip if bias is None else x + bias + skip
    y, inverse = rms_norm(total, scale, epsilon=epsilon)
    return y, xp.zeros_like(inverse), inverse, total


@lowers("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    tokens: Array,
    segments: Array | None,
    token_table: Array,
    position_table: Array,
    segment_table: Array | None,
    scale: Array,
    shift: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Arrays:
    places = positions(tokens.shape[1]) if position_ids is None else position_ids
    total = take(token_table, tokens, 0) + take(position_table, places, 0)
    if segments is not None and segment_table is not None:
        total = total + take(segment_table, segments, 0)
    counted = xp.zeros_like(tokens) if mask is None else mask == 1
    lengths = xp.sum(counted, axis=1, dtype=dtypes.int32)
    return layer_norm(total, scale, shift, epsilon=epsilon)[0], lengths, total


@lowers("InstanceNormalization")
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    y = _standardized(x, range(2, x.ndim), epsilon)[0]
    return cast(y * along(scale, 1, x.ndim) + along(bias, 1, x.ndim), x.dtype)


@lowers("GroupNormalization")
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    call: Call,
) -> Array:
    grouped = xp.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    y = _standardized(grouped, range(2, grouped.ndim), epsilon)[0]
    # Until opset 21 there is one scale and bias for each group, not for each channel.
    y = xp.reshape(y, x.shape) if call.version >= 21 else y
    y = y * along(scale, 1, y.ndim) + along(bias, 1, y.ndim)
    return cast(xp.reshape(y, x.shape), x.dtype)


@lowers("BatchNormalization")
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    call: Call,
) -> Arrays:
    if call.version < 14 and call.wants(1):
        raise UnsupportedError("the training form of BatchNormalization needs opset 14 or later")
    running: Arrays = ()
    if training_mode:
        axes = (0, *range(2, x.ndim))
        seen = xp.mean(widened(x), axis=axes), xp.var(widened(x), axis=axes)
        running = tuple(
            cast(old * momentum + new * (1 - momentum), old.dtype)
            for old, new in zip((mean, variance), seen)
        )
        mean, variance = seen
    factor = scale / xp.sqrt(widened(variance) + epsilon)
    if spatial and x.ndim > 1:
        factor, mean, bias = (along(vector, 1, x.ndim) for vector in (factor, mean, bias))
    return (cast((widened(x) - mean) * factor + bias, x.dtype), *running)


@lowers("fusile.FoldBatchNorm")
def fold_batch_norm(
    scale: Array,
    shift: Array,
    mean: Array,
    variance: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
) -> Arrays:
    """The weight and bias of a convolution that includes the batch normalisation after it."""
    factor = scale / xp.sqrt(widened(variance) + epsilon)
    offset = (-mean if bias is None else widened(bias) - mean) * factor + shift
    return cast(weight * along(factor, 0, weight.ndim), weight.dtype), cast(offset, weight.dtype)


@lowers("LRN")
def local_response_norm(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    wide = widened(x)
    squares = surround(wide * wide, {1: ((size - 1) // 2, size // 2)})
    total = sum(narrow(squares, 1, start, x.shape[1]) for start in range(size))
    return cast(wide / (bias + alpha / size * total) ** beta, x.dtype)


@lowers("LpNormalization")
def unit_norm(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    wide, is_euclidean = widened(x), choose({1: False, 2: True}, p, "p")
    total = xp.sum(wide * wide if is_euclidean else xp.abs(wide), axis=axis, keepdims=True)
    total = xp.where(total == 0, 1, total)
    return cast(wide / (xp.sqrt(total) if is_euclidean else total), x.dtype)
