"""Where layers get their first weights."""

from __future__ import annotations

import operator
from typing import Any

import fusile as fx
from fusile.lazy.array import Array
from fusile.lazy.tracing import entering
from fusile.random import Generator, default_rng

with entering(None):  # This module may be imported for the first time inside a traced function.
    _default = default_rng()


def manual_seed(seed: Any) -> None:
    """Seed the generator of layers that are made without an ``rng``."""
    global _default
    _default = default_rng(seed)


def generator(rng: Any) -> Generator:
    """The generator for a layer's ``rng`` argument: a generator, a seed or None."""
    return _default if rng is None else default_rng(rng)


def fan_in_uniform(rng: Generator, shape: tuple[int, ...], fan_in: int) -> Array:
    """PyTorch's default: float32 that is uniform within ``1 / sqrt(fan_in)`` of zero."""
    return rng.uniform(-(fan_in**-0.5), fan_in**-0.5, shape, fx.float32)


def check_positive(layer: object, **sizes: int) -> None:
    """Raise unless these arguments of a layer are positive integers."""
    for name, size in sizes.items():
        if not hasattr(size, "__index__") or operator.index(size) < 1:
            raise ValueError(
                f"{type(layer).__name__}: {name} must be a positive integer, not {size!r}"
            )
