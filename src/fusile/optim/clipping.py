"""Limiting the size of gradients."""

from __future__ import annotations

from typing import Any

import fusile as fx
from fusile.lazy import trees
from fusile.lazy.array import Array
from fusile.ops.operands import as_array, promote_types


def global_norm(tree: Any) -> Array:
    """The Euclidean norm of all the arrays in a tree together, as a float64."""
    # Exploding gradients are the ones to clip, and their squares can overflow a float32.
    wide = (abs(as_array(x)).astype(fx.float64) for x in trees.flatten(tree)[0])
    return fx.sqrt(sum((fx.square(x).sum() for x in wide), fx.zeros(())))


def clip_by_norm(gradients: Any, max_norm: float) -> Any:
    """The gradients, scaled down together where their `global_norm` is above ``max_norm``."""
    _check_limit(max_norm)
    norm = global_norm(gradients)
    factor = fx.where(norm <= max_norm, 1.0, max_norm / norm)

    def scaled(x: Array) -> Array:
        return (x * factor.astype(promote_types(x.dtype, fx.float32))).astype(x.dtype)

    return trees.map_leaves(lambda x: scaled(as_array(x)), gradients)


def clip_by_value(gradients: Any, limit: float) -> Any:
    """The gradients, with each element kept between ``-limit`` and ``limit``."""
    _check_limit(limit)
    return trees.map_leaves(lambda x: fx.clip(x, -limit, limit), gradients)


def _check_limit(limit: Any) -> None:
    if isinstance(limit, int | float) and not limit >= 0:
        raise ValueError(f"gradients cannot be clipped to {limit}; the limit must not be negative")
