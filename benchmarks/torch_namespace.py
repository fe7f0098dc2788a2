"""PyTorch under the Array API names that the cases use."""

# ruff: noqa: F401

import torch
from torch import (
    abs,
    argmax,
    argmin,
    asin,
    clip,
    concat,
    cos,
    exp,
    float32,
    int32,
    log,
    maximum,
    mean,
    minimum,
    reshape,
    sin,
    sqrt,
    stack,
    sum,
    tanh,
    uint8,
    where,
)
from torch import amax as max
from torch import cumsum as cumulative_sum
from torch import permute as permute_dims


def astype(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Convert `x` to `dtype`."""
    return x.to(dtype)


def take(x: torch.Tensor, indices: torch.Tensor, axis: int) -> torch.Tensor:
    """Pick the slices `indices` along `axis`."""
    return torch.index_select(x, axis, indices)
