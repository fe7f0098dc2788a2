"""The attention operators that onnxruntime's optimiser and model builder write into files."""

from __future__ import annotations

from fusile import ops as xp
from fusile.dims import as_size
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.onnx.errors import UnsupportedError
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.attention import (
    Arrays,
    attend,
    extended,
    merge_heads,
    merged_mask,
    rotated,
    split_heads,
)
from fusile.onnx.ops.common import along, larger, narrow, positions, surround, take, widened
from fusile.onnx.ops.indexing import tensor_scatter
from fusile.onnx.ops.integer_products import matmul_integer_to_float
from fusile.onnx.ops.slicing import pieces
from fusile.onnx.table import lowers
from fusile.onnx.values import Size, Sizes
from fusile.ops.operands import cast, same_size


def _refuse(**features: object) -> None:
    for name, value in features.items():
        if type(value) is Array or value:
            raise UnsupportedError(f"fusile does not support its {name}")


def _visible_keys(mask: Array, batch: Size, keys: Size) -> Array:
    """A padding mask in any of its forms, as flags that broadcast to the scores."""
    if mask.ndim in (2, 3):
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    if mask.ndim == 1 and same_size(mask.shape[0], batch):
        return positions(keys) < along(mask, 0, 4)
    if mask.ndim == 1 and same_size(mask.shape[0], 2 * batch):
        ends, starts = (along(half, 0, 4) for half in pieces(mask, [batch] * 2, 0))
        return (positions(keys) < ends) & (positions(keys) >= starts)
    raise UnsupportedError(f"fusile does not support a padding mask of the shape {mask.shape}")


def _attend_with_padding(
    heads: tuple[Array, Array, Array],
    mask: Array | None,
    bias: Array | None,
    penalty: float,
    is_causal: int,
    scale: float,
) -> Array:
    """Padding lowers a score by a finite penalty, so a row of nothing else is still attended."""
    q, k, v = heads
    if mask is not None:
        visible = _visible_keys(mask, q.shape[0], k.shape[2])
        padding = cast(xp.where(visible, 0.0, penalty), widened(q).dtype)
        bias = padding if bias is None else padding + bias
    latest = positions(q.shape[2], 0, 2) + (k.shape[2] - q.shape[2])
    allowed = [positions(k.shape[2]) <= latest] if is_causal else []
    return merge_heads(attend(q, k, v, merged_mask(bias, allowed), scale or None))


@lowers("com.microsoft.Attention")
def projected_attention(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    score_bias: Array | None = None,
    past_length: Array | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    call: Call,
) -> Arrays:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = x @ weight if bias is None else x @ weight + bias
    sizes = qkv_hidden_sizes or [weight.shape[1] // 3] * 3
    q, k, v = _heads_with_past(projected, sizes, num_heads, past)
    y = _attend_with_padding((q, k, v), mask, score_bias, mask_filter_value, unidirectional, scale)
    return y, xp.stack([k, v]) if call.wants(1) else None


def _heads_with_past(projected: Array, sizes: Sizes, heads: int, past: Array | None) -> list[Array]:
    q, k, v = (split_heads(part, heads) for part in pieces(projected, sizes, 2))
    return [q, k, v] if past is None else [q, extended(past[0], k), extended(past[1], v)]


@lowers("com.microsoft.QAttention")
def quantized_attention(
    x: Array,
    weight: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    call: Call,
) -> Arrays:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    q, k, v = _heads_with_past(projected, [weight.shape[1] // 3] * 3, num_heads, past)
    y = _attend_with_padding((q, k, v), mask, None, mask_filter_value, unidirectional, scale)
    return y, xp.stack([k, v]) if call.wants(1) else None


@lowers("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Array,
    k: Array | None = None,
    v: Array | None = None,
    bias: Array | None = None,
    mask: Array | None = None,
    score_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Arrays:
    _refuse(past_sequence_length=past_length, cache_indirection=cache_indirection)
    if k is None or v is None:
        # The last tensor given packs the rest, as [batch, length, heads, parts, size].
        packed = [
            xp.reshape(x, (*x.shape[:2], -1)) for x in xp.unstack(q if k is None else k, axis=3)
        ]
        q, k, v = packed if k is None else (q, *packed)
    if bias is not None:
        width = q.shape[2]
        q = q + bias[:width]
        if k.ndim == 3:  # Keys and values that come split into heads have their biases already.
            k, v = k + bias[width : 2 * width], v + bias[2 * width :]
    q, k, v = (split_heads(x, num_heads) if x.ndim == 3 else x for x in (q, k, v))
    k, v = extended(past_key, k), extended(past_value, v)
    y = _attend_with_padding((q, k, v), mask, score_bias, mask_filter_value, unidirectional, scale)
    return y, k, v


@lowers("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    last_keys: Array,
    total: Size,
    cos: Array | None = None,
    sin: Array | None = None,
    position_ids: Array | None = None,
    score_bias: Array | None = None,
    head_sink: Array | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> Arrays:
    _refuse(head_sink=head_sink, qk_output=qk_output, smooth_softmax=smooth_softmax == 1)
    counts = [num_heads, kv_num_heads, kv_num_heads]
    if k is None or v is None:
        q, k, v = pieces(split_heads(q, sum(counts)), counts, 1)
    else:
        q, k, v = map(split_heads, (q, k, v), counts)
    length = q.shape[2]
    # A first prompt that is padded on the right has fewer keys than queries, and starts at zero.
    starts = xp.maximum(cast(xp.reshape(last_keys, (-1,)), dtypes.int64) + 1 - length, 0)
    places = starts[:, None] + positions(length)
    if do_rotary and cos is not None and sin is not None:
        turns = places if position_ids is None else position_ids
        angles = take(cos, turns, 0), take(sin, turns, 0)
        q, k = (rotated(x, *angles, rotary_interleaved) for x in (q, k))
    k, v = _cached(past_key, k, starts, total), _cached(past_value, v, starts, total)
    keys, latest = positions(k.shape[2]), places[:, None, :, None]
    allowed = [keys <= latest]
    if local_window_size >= 0:
        allowed.append(keys > latest - local_window_size)
    if score_bias is not None:
        score_bias = surround(score_bias, {-1: (0, k.shape[2] - score_bias.shape[-1])})
    y = attend(q, k, v, merged_mask(score_bias, allowed), scale or None, softcap)
    return merge_heads(y), k, v


def _cached(past: Array | None, new: Array, starts: Array, total: Size) -> Array:
    """A cache, grown to ``total`` if it is shorter, with the new rows from each batch's start."""
    past = narrow(new, 2, 0, 0) if past is None else past
    room = surround(past, {2: (0, larger(total - past.shape[2], 0))})
    room = xp.where(positions(room.shape[2], 2, 4) < along(starts, 0, 4), room, 0)
    return tensor_scatter(room, new, starts, axis=2)


@lowers("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Array,
    places: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    _refuse(is_packed_batching=is_packed_batching)
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if places.ndim < 2 and as_size(places.size) == 1:
        places = xp.reshape(places, (1, 1)) + positions(heads.shape[2])
    pairs = rotary_embedding_dim // 2 or cos.shape[1]
    cos, sin = (take(narrow(table, 1, 0, pairs), places, 0) for table in (cos, sin))
    y = rotated(heads, cos, sin, interleaved)
    return y if x.ndim == 4 else merge_heads(y)
