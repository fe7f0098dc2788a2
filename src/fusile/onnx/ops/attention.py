"""The standard's attention and rotary embedding."""

from __future__ import annotations

import functools
import math
import operator

from fusile import ops as xp
from fusile.dims import as_size
from fusile.lazy.array import Array
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import along, choose, narrow, positions, surround, take, widened
from fusile.onnx.table import lowers
from fusile.ops.attention import attention
from fusile.ops.operands import cast

Arrays = tuple[Array | None, ...]


def split_heads(x: Array, heads: int) -> Array:
    """``[batch, length, heads * size]`` as ``[batch, heads, length, size]``."""
    if heads < 1:
        raise ValueError("it needs the number of heads")
    return xp.permute_dims(xp.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(x: Array) -> Array:
    """The inverse of `split_heads`."""
    batch, heads, length, size = x.shape
    return xp.reshape(xp.permute_dims(x, (0, 2, 1, 3)), (batch, length, heads * size))


def extended(past: Array | None, new: Array) -> Array:
    """A cache with new keys or values at its end."""
    return new if past is None else xp.concat([past, new], axis=2)


def merged_mask(bias: Array | None, allowed: list[Array]) -> Array | None:
    """One mask for `attention`, from floats to add and conditions that must all hold."""
    if not allowed:
        return bias
    visible = functools.reduce(operator.and_, allowed)
    return visible if bias is None else xp.where(visible, bias, -math.inf)


def attention_stages(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float | None, softcap: float
) -> list[Array]:
    """Attention written out: the scores, then capped, then masked, the weights, and the result."""
    sharing = q.shape[1] // k.shape[1]
    k, v = (take(widened(x), positions(q.shape[1]) // sharing, 1) for x in (k, v))
    scores = (widened(q) @ k.mT) * (q.shape[-1] ** -0.5 if scale is None else scale)
    capped = masked = softcap * xp.tanh(scores / softcap) if softcap else scores
    if mask is not None:
        masked = xp.where(mask, capped, -math.inf) if mask.dtype.kind == "b" else capped + mask
    is_blind = xp.all(masked == -math.inf, axis=-1, keepdims=True)
    weights = xp.where(is_blind, 0, xp.softmax(xp.where(is_blind, 0, masked), axis=-1))
    return [cast(x, q.dtype) for x in (scores, capped, masked, weights, weights @ v)]


def attend(
    q: Array, k: Array, v: Array, mask: Array | None, scale: float | None, softcap: float = 0.0
) -> Array:
    """Attention over ``[batch, heads, length, size]``."""
    if softcap:
        return attention_stages(q, k, v, mask, scale, softcap)[-1]
    return cast(attention(q, k, v, mask, scale=scale), q.dtype)


@lowers("Attention")
def standard_attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    key_counts: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    call: Call,
) -> Arrays:
    is_flat = q.ndim == 3
    if is_flat:
        q, k, v = map(split_heads, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    k, v = extended(past_key, k), extended(past_value, v)
    keys, offset = positions(k.shape[2]), 0 if past_key is None else past_key.shape[2]
    bias, allowed = None, []
    if mask is not None:
        is_flags = mask.dtype.kind == "b"
        mask = mask if is_flags else cast(mask, widened(q).dtype)
        if call.version >= 24 or as_size(mask.shape[-1]) != 1:
            missing = k.shape[2] - mask.shape[-1]
            mask = surround(mask, {-1: (0, missing)}, False if is_flags else -math.inf)
        bias, allowed = (None, [mask]) if is_flags else (mask, [])
    if key_counts is not None:
        allowed.append(keys < along(key_counts, 0, 4))
        offset = along(key_counts, 0, 4) - q.shape[2]  # type: ignore[assignment]
    places = positions(q.shape[2], 0, 2) + offset
    if is_causal or right_window_size >= 0:
        allowed.append(keys <= (places if is_causal else places + right_window_size))
    if left_window_size >= 0:
        allowed.append(keys >= places - left_window_size)
    mask, stage = merged_mask(bias, allowed), None
    y = attend(q, k, v, mask, scale, softcap)
    if call.wants(3):
        stages = attention_stages(q, k, v, mask, scale, softcap)[:4]
        stage = choose(dict(enumerate(stages)), qk_matmul_output_mode, "qk_matmul_output_mode")
    return merge_heads(y) if is_flat else y, k, v, stage


def rotated(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """Heads with their first pairs of features turned by ``[batch, length, pairs]`` angles."""
    pairs, size = cos.shape[-1], x.shape[-1]
    cos, sin, wide = widened(cos)[:, None], widened(sin)[:, None], widened(x)
    first = narrow(wide, -1, 0, pairs, 2 if interleaved else 1)
    second = narrow(wide, -1, 1 if interleaved else pairs, pairs, 2 if interleaved else 1)
    turned = [cos * first - sin * second, sin * first + cos * second]
    if interleaved:
        turned = [xp.reshape(xp.stack(turned, axis=-1), (*x.shape[:-1], 2 * pairs))]
    if as_size(size - 2 * pairs) != 0:
        turned.append(narrow(wide, -1, 2 * pairs, size - 2 * pairs))
    return cast(xp.concat(turned, axis=-1), x.dtype)


@lowers("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    places: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    if places is not None:
        cos, sin = take(cos, places, 0), take(sin, places, 0)
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    y = rotated(heads, narrow(cos, -1, 0, pairs), narrow(sin, -1, 0, pairs), interleaved)
    return merge_heads(y) if x.ndim == 3 else y
