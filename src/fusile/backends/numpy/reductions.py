"""NumPy rules for reductions, sorting and contractions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fusile.backends.numpy.register import computes
from fusile.ir import DType, dtypes
from fusile.ir import primitives as p

Ints = tuple[int, ...]


def _accumulator(dtype: DType, operator: str) -> DType | None:
    """Float sums run in double precision, since NumPy's own drift along any axis but the last."""
    if dtypes.is_half(dtype) and operator == "multiply":
        return dtypes.float32
    if operator == "add" and dtypes.kind(dtype) in "fc":
        return dtypes.complex128 if dtype.kind == "c" else dtypes.float64
    return None if dtype.kind in "TV" else dtype


def _widened(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32) if dtypes.is_half(x.dtype) else x


@computes(p.reduce)
def _reduce(x: np.ndarray, axes: Ints, operator: str) -> np.ndarray:
    wide = _widened(x) if x.dtype.kind == "V" else x
    total = getattr(np, operator).reduce(wide, axes, _accumulator(x.dtype, operator), keepdims=True)
    return np.asarray(total, x.dtype).squeeze(axes)


@computes(p.accumulate)
def _accumulate(x: np.ndarray, axis: int, operator: str) -> np.ndarray:
    running = getattr(np, operator).accumulate(_widened(x), axis, _accumulator(x.dtype, operator))
    return running.astype(x.dtype, copy=False)


@computes(p.arg_reduce)
def _arg_reduce(x: np.ndarray, axis: int, operator: str) -> np.ndarray:
    find = np.argmax if operator == "maximum" else np.argmin
    return np.asarray(find(_widened(x), axis), np.int64)


computes(p.sort)(lambda x: np.sort(_widened(x)).astype(x.dtype, copy=False))
computes(p.argsort)(lambda x: np.argsort(_widened(x), stable=True).astype(np.int64, copy=False))


@computes(p.searchsorted)
def _searchsorted(haystack: np.ndarray, needles: np.ndarray, side: str) -> np.ndarray:
    positions = np.searchsorted(_widened(haystack), _widened(needles), side)  # type: ignore[call-overload]
    return np.asarray(positions, np.int64)


@computes(p.matmul)
def _matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.matmul(_widened(left), _widened(right)).astype(left.dtype, copy=False)


@computes(p.conv)
def _conv(
    x: np.ndarray,
    weight: np.ndarray,
    strides: Ints,
    padding: tuple[Ints, ...],
    dilations: Ints,
    groups: int,
) -> np.ndarray:
    rank = len(strides)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(weight.shape[2:], dilations)]
    padded = np.pad(_widened(x), ((0, 0), (0, 0), *padding))
    patches: Any = sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    patches = patches[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    patch_axes, weight_axes = [1, *range(2 + rank, 2 + 2 * rank)], list(range(1, 2 + rank))
    parts = [
        np.tensordot(inputs, filters, (patch_axes, weight_axes))
        for inputs, filters in zip(np.split(patches, groups, 1), np.split(_widened(weight), groups))
    ]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1).astype(x.dtype, copy=False)


@computes(p.attention)
def _attention(
    query: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    *extras: np.ndarray,
    scores: Any,
    empty_rows: str,
) -> np.ndarray:
    [logits] = scores([query @ keys, *extras])
    largest = logits.max(-1, keepdims=True)
    empty = (largest == -np.inf) & (empty_rows != "nan")
    weights = np.exp(logits - np.where(empty, 0, largest))
    weights /= np.where(empty, 1, weights.sum(-1, keepdims=True))
    return (np.nan_to_num(weights) if empty_rows == "nan_to_zero" else weights) @ values
