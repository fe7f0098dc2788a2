"""Multi-head attention, rotary positions, and the cache that decoding reuses."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

import fusile as fx
from fusile.dims import as_size, require
from fusile.ir import primitives
from fusile.lazy.array import Array, view
from fusile.nn.initialization import check_positive, generator
from fusile.nn.layers import Linear
from fusile.nn.module import Module
from fusile.ops.attention import attention
from fusile.ops.operands import as_array, promote_types, same_size


def rotary(x: Any, position: Any = 0, base: float = 10000.0) -> Array:
    """Rotate ``[..., length, size]`` by angles that grow with the position, from ``position`` on.

    Element ``i`` is paired with element ``i + size / 2``, as in Llama's published weights.
    """
    x = as_array(x)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(f"rotary takes [..., length, size] with an even size, not {x.shape}")
    half, dtype = int(x.shape[-1]) // 2, promote_types(x.dtype, float)
    # In float64, since the angles of late positions are large and only their phase counts.
    angles = (fx.arange(x.shape[-2]) + position)[..., None] * base ** (-np.arange(half) / half)
    cos, sin = fx.cos(angles).astype(dtype), fx.sin(angles).astype(dtype)
    first, second = x[..., :half], x[..., half:]
    return fx.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


@dataclasses.dataclass(init=False, repr=False, eq=False)
class KVCache:
    """Room for the keys and values of up to ``capacity`` tokens, written in place.

    The position is the caller's, and an ordinary integer. Under ``jit`` that is a run-time value,
    so one program serves every step. To start again, write at position 0.
    """

    keys: Array
    values: Array

    def __init__(
        self, batch: int, heads: int, capacity: int, size: int, dtype: Any = np.float32
    ) -> None:
        self.keys = fx.zeros((batch, heads, capacity, size), dtype=dtype)
        self.values = fx.zeros((batch, heads, capacity, size), dtype=dtype)

    def update(self, keys: Any, values: Any, position: int) -> tuple[Array, Array]:
        """Store ``[batch, heads, length, size]`` from ``position`` on; return all up to its end."""
        return _append(self.keys, keys, position), _append(self.values, values, position)


def _append(store: Array, new: Any, position: int) -> Array:
    new, (batch, heads, capacity, size) = as_array(new), store.shape
    if new.ndim != 4 or not all(
        map(same_size, (*new.shape[:2], new.shape[3]), (batch, heads, size))
    ):
        raise ValueError(f"this cache takes [{batch}, {heads}, length, {size}], not {new.shape}")
    length = new.shape[2]
    if not (
        require(as_size(position), ">=") and require(as_size(capacity - position - length), ">=")
    ):
        raise ValueError(
            f"{int(length)} tokens at position {int(position)} do not fit a cache with a capacity "
            f"of {int(capacity)}; make a larger cache"
        )

    def tokens(start: int, count: int) -> Array:
        sizes = (batch, heads, count, size)
        return view(store, primitives.slice_, starts=(0, 0, start, 0), sizes=sizes, steps=(1,) * 4)

    tokens(position, length)[...] = new
    return tokens(0, position + length)


class MultiheadAttention(Module):
    """Projections to queries, keys and values, `attention` in each head, and a projection back.

    Args:
        embed_dim: The size of each token, in and out.
        num_heads: Query heads.
        num_kv_heads: Key and value heads, if there are fewer.
        head_dim: The size of a head; ``embed_dim / num_heads`` unless given.
        bias: Whether the projections have biases.
        rotary_base: If given, queries and keys get `rotary` positions with this base.
        rng: A generator or a seed for the first weights.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        *,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        bias: bool = True,
        rotary_base: float | None = None,
        rng: Any = None,
    ) -> None:
        num_kv_heads = num_heads if num_kv_heads is None else num_kv_heads
        check_positive(self, embed_dim=embed_dim, num_heads=num_heads, num_kv_heads=num_kv_heads)
        if num_heads % num_kv_heads or (head_dim is None and embed_dim % num_heads):
            raise ValueError(
                f"MultiheadAttention: {num_kv_heads=} must divide {num_heads=}, which must divide "
                f"{embed_dim=} unless head_dim is given"
            )
        self.num_heads, self.num_kv_heads, self.rotary_base = num_heads, num_kv_heads, rotary_base
        self.head_dim = embed_dim // num_heads if head_dim is None else head_dim
        rng = generator(rng)
        self.q_proj = Linear(embed_dim, num_heads * self.head_dim, bias, rng=rng)
        self.k_proj = Linear(embed_dim, num_kv_heads * self.head_dim, bias, rng=rng)
        self.v_proj = Linear(embed_dim, num_kv_heads * self.head_dim, bias, rng=rng)
        self.o_proj = Linear(num_heads * self.head_dim, embed_dim, bias, rng=rng)

    def new_cache(self, batch: int, capacity: int) -> KVCache:
        """An empty cache that fits this layer."""
        dtype = self.k_proj.weight.dtype
        return KVCache(batch, self.num_kv_heads, capacity, self.head_dim, dtype)

    def forward(
        self,
        x: Any,
        context: Any = None,
        *,
        mask: Any = None,
        causal: bool = False,
        cache: KVCache | None = None,
        position: int | None = None,
    ) -> Array:
        """Let the tokens ``[batch, length, embed_dim]`` attend to themselves, or to ``context``.

        ``mask`` and ``causal`` are `attention`'s. ``position`` is that of the first token. With a
        ``cache``, the tokens are stored there and also attend to those before ``position``.
        """
        if position is None and cache is not None:
            raise TypeError("with a cache, also pass position=, the number of tokens already in it")
        position = 0 if position is None else position
        context = x if context is None else context
        q = self._heads(self.q_proj(x), self.num_heads)
        k = self._heads(self.k_proj(context), self.num_kv_heads)
        v = self._heads(self.v_proj(context), self.num_kv_heads)
        if self.rotary_base is not None:
            q, k = rotary(q, position, self.rotary_base), rotary(k, position, self.rotary_base)
        if cache is not None:
            k, v = cache.update(k, v, position)
        y = fx.moveaxis(attention(q, k, v, mask, causal), -3, -2)
        return self.o_proj(y.reshape((*y.shape[:-2], self.num_heads * self.head_dim)))

    def _heads(self, x: Array, count: int) -> Array:
        return fx.moveaxis(x.reshape((*x.shape[:-1], count, self.head_dim)), -2, -3)
