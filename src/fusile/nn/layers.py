"""Dense layers, embeddings, dropout and containers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import fusile as fx
from fusile.lazy.array import Array
from fusile.lazy.tracing import watch
from fusile.nn.initialization import check_positive, fan_in_uniform, generator
from fusile.nn.module import Module
from fusile.ops.operands import as_array, same_size


class Linear(Module):
    """``x @ weight.T + bias`` over the last axis. ``weight`` is ``[out_features, in_features]``.

    As for every layer, ``rng`` is a generator or a seed for the first weights.
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, rng: Any = None
    ) -> None:
        check_positive(self, in_features=in_features, out_features=out_features)
        rng = generator(rng)
        self.weight = fan_in_uniform(rng, (out_features, in_features), in_features)
        self.bias = fan_in_uniform(rng, (out_features,), in_features) if bias else None

    def forward(self, x: Any) -> Array:
        """Map ``[..., in_features]`` to ``[..., out_features]``."""
        x, features = as_array(x), self.weight.shape[1]
        if x.ndim == 0 or not same_size(x.shape[-1], features):
            raise ValueError(f"Linear takes [..., {features}], not the shape {x.shape}")
        y = x @ self.weight.T
        return y if self.bias is None else y + self.bias


class Embedding(Module):
    """A table of vectors, which starts out standard normal."""

    def __init__(self, num_embeddings: int, embedding_dim: int, *, rng: Any = None) -> None:
        check_positive(self, num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.weight = generator(rng).standard_normal((num_embeddings, embedding_dim), fx.float32)

    def forward(self, indices: Any) -> Array:
        """Map integers ``[...]`` to ``[..., embedding_dim]``."""
        indices = as_array(indices)
        if indices.dtype.kind not in "iu":
            raise TypeError(f"Embedding takes integers, not {indices.dtype}; cast them with astype")
        return self.weight[indices]


class Dropout(Module):
    """In training, zero each element with probability ``p`` and scale the rest up to match."""

    def __init__(self, p: float = 0.5, *, rng: Any = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"Dropout: p must lie between 0 and 1, not {p}")
        self.p = p
        [self.rng] = generator(rng).spawn(1)

    def forward(self, x: Any) -> Array:
        """Drop elements, other ones on each call."""
        x, p = as_array(x), watch(lambda: self.p)
        if not self.training or p == 0:
            return x
        return fx.where(self.rng.bernoulli(p, x.shape), 0, x * (1 / (1 - p) if p < 1 else 1.0))


class Flatten(Module):
    """Merge the axes from ``start_dim`` on."""

    def __init__(self, start_dim: int = 1) -> None:
        self.start_dim = start_dim

    def forward(self, x: Any) -> Array:
        """Reshape ``x``."""
        x = as_array(x)
        return x.reshape((*x.shape[: self.start_dim], math.prod(x.shape[self.start_dim :])))


class Sequential(Module):
    """Modules or plain functions, applied one after the other. It can be indexed and iterated."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for position, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(
                    f"Sequential takes layers as in Sequential(Linear(2, 3), ReLU()), not {layer!r}"
                )
            setattr(self, str(position), layer)

    def __iter__(self) -> Iterator[Any]:
        return (layer for name, layer in vars(self).items() if name.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = [*self][index]
        return Sequential(*chosen) if isinstance(index, slice) else chosen

    def forward(self, x: Any) -> Any:
        """The last layer's result."""
        for layer in self:
            x = layer(x)
        return x
