"""Scaled dot-product attention, written out in the form that the compiler recognises."""

from __future__ import annotations

import math
from typing import Any

from fusile import ops
from fusile.dims import decide
from fusile.ir import dtypes, primitives
from fusile.lazy.array import Array, bind, spec_of
from fusile.ops.operands import as_array, cast, merge_shapes, promote_types, same_size


def attention(
    q: Any, k: Any, v: Any, mask: Any = None, causal: bool = False, scale: Any = None
) -> Array:
    """``softmax(q @ k.mT * scale) @ v``, compiled without ever storing the scores.

    A query that may see no key gives zeros. 16-bit floats are computed in float32.

    Args:
        q: Queries, ``[..., heads, length, size]``.
        k: Keys, ``[..., key_heads, keys, size]``. Neighbouring query heads share a key head if
            ``key_heads`` divides ``heads``.
        v: Values, ``[..., key_heads, keys, value_size]``.
        mask: Broadcasts to ``[..., heads, length, keys]``. Bools are true where a query may look;
            floats are added to the scores.
        causal: Let no query see a later key. The last query is aligned with the last key, as
            decoding with a cache needs.
        scale: ``1 / sqrt(size)`` unless given.
    """
    q, k, v = as_array(q), as_array(k), as_array(v)
    _check_shapes(q, k, v)
    dtype = promote_types(q.dtype, k.dtype, v.dtype, float)
    if dtypes.kind(dtype) != "f":
        raise TypeError(f"attention needs real numbers, not {dtypes.name(dtype)}")
    wide = dtypes.float32 if dtypes.is_half(dtype) else dtype
    q, k, v = cast(q, wide), cast(k, wide), cast(v, wide)
    grouped = _is_grouped(q, k)
    if mask is not None:
        mask = _checked_mask(as_array(mask), q, k)
    if grouped:
        key_heads = k.shape[-3]
        q, k, v = (_split_heads(x, key_heads) for x in (q, k, v))
        mask = None if mask is None else _split_heads(mask, key_heads)
    if scale is None:
        scale = 1.0 if spec_of(q).shape[-1] == 0 else q.shape[-1] ** -0.5

    scores = (q @ k.mT) * (cast(as_array(scale), wide) if hasattr(scale, "dtype") else scale)
    allowed = None
    if mask is not None and mask.dtype == dtypes.bool_:
        allowed = mask
    elif mask is not None:
        scores = scores + cast(mask, wide)
    if causal:
        length, keys = spec_of(q).shape[-2], spec_of(k).shape[-2]
        last = bind(primitives.iota, size=length)[:, None] + (k.shape[-2] - q.shape[-2])
        earlier = bind(primitives.iota, size=keys) <= last
        allowed = earlier if allowed is None else allowed & earlier
    if allowed is not None:
        scores = ops.where(allowed, scores, -math.inf)
    no_keys = decide(spec_of(k).shape[-2], "==")
    y = cast((scores if no_keys else _softmax_or_zeros(scores)) @ v, dtype)
    return y.reshape((*y.shape[:-4], y.shape[-4] * y.shape[-3], *y.shape[-2:])) if grouped else y


def _softmax_or_zeros(scores: Array) -> Array:
    peak = bind(primitives.stop_gradient, ops.max(scores, axis=-1, keepdims=True))
    weights = ops.exp(scores - ops.where(peak == -math.inf, 0, peak))
    total = ops.sum(weights, axis=-1, keepdims=True)
    return weights / ops.where(total == 0, 1, total)


def _check_shapes(q: Array, k: Array, v: Array) -> None:
    if not (
        min(q.ndim, k.ndim, v.ndim) >= 2
        and same_size(q.shape[-1], k.shape[-1])
        and same_size(k.shape[-2], v.shape[-2])
    ):
        raise ValueError(
            "attention takes q [..., length, size], k [..., keys, size] and "
            f"v [..., keys, value_size], not {spec_of(q)}, {spec_of(k)} and {spec_of(v)}"
        )


def _is_grouped(q: Array, k: Array) -> bool:
    if min(q.ndim, k.ndim) < 3:
        return False
    heads, key_heads = spec_of(q).shape[-3], spec_of(k).shape[-3]
    if 1 in (heads, key_heads) or decide(heads - key_heads, "==") is not False:
        return False
    if key_heads == 0 or not same_size(q.shape[-3] % k.shape[-3], 0):
        raise ValueError(
            f"attention: the {key_heads} heads of k must divide the {heads} heads of q; "
            "the layout is [..., heads, length, size]"
        )
    return True


def _checked_mask(mask: Array, q: Array, k: Array) -> Array:
    if dtypes.kind(mask.dtype) not in "bf":
        raise TypeError(
            f"attention: the mask is bools (true where a query may look) or floats to add, not "
            f"{dtypes.name(mask.dtype)}; for ones and zeros pass mask != 0"
        )
    scores = (*spec_of(q).shape[:-1], spec_of(k).shape[-2])
    if merge_shapes(spec_of(mask).shape, scores) is None:
        raise ValueError(f"attention: the mask {spec_of(mask)} does not broadcast to {scores}")
    return mask


def _split_heads(x: Array, key_heads: int) -> Array:
    """``[..., heads, a, b]`` as ``[..., key_heads, group, a, b]``; a lone head still broadcasts."""
    if x.ndim < 3:
        return x
    is_lone = decide(spec_of(x).shape[-3] - 1, "==")
    split = (1, 1) if is_lone else (key_heads, x.shape[-3] // key_heads)
    return x.reshape((*x.shape[:-3], *split, *x.shape[-2:]))
