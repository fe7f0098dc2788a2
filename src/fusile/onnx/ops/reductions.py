"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import DType, dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.onnx import values
from fusile.onnx.ops.common import axis_of, equal_sizes, larger, narrow, smaller, surround, widened
from fusile.onnx.table import lowers
from fusile.onnx.values import Integers, Item
from fusile.ops.operands import cast


def _limit(dtype: DType, highest: bool) -> Any:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).max if highest else np.iinfo(dtype).min)
    return highest if dtype.kind == "b" else math.inf if highest else -math.inf


def _extreme(name: str) -> Callable[..., Array]:
    def reduce(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
        empty = {i: (0, 1) for i in axis if equal_sizes(x.shape[i], 0) is not False}
        x = surround(x, empty, _limit(x.dtype, highest=name == "min"))
        return getattr(xp, name)(x, axis=axis, keepdims=keepdims)

    return reduce


def _mean(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    if x.dtype.kind not in "iu":
        return xp.mean(x, axis=axis, keepdims=keepdims)
    count = math.prod(x.shape[i] for i in axis)
    return xp.trunc_divide(xp.sum(x, axis=axis, keepdims=keepdims), count)


def log_sum_exp_parts(x: Array, axis: tuple[int, ...]) -> tuple[Array, Array]:
    """The largest element, and how far ``log(sum(exp(x)))`` lies above it. The axes stay."""
    peak = bind(primitives.stop_gradient, _extreme("max")(x, axis, True))
    peak = xp.where(xp.isfinite(peak), peak, 0)
    # The peak's own term of one is kept out of the sum, where it would swallow tiny terms.
    ones = cast(x == peak, x.dtype)
    others = xp.sum(xp.exp(x - peak) - ones, axis=axis, keepdims=True)
    return peak, xp.log1p(others + (xp.sum(ones, axis=axis, keepdims=True) - 1))


def _log_sum_exp(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    peak, excess = log_sum_exp_parts(x if x.dtype.kind == "f" else cast(x, dtypes.float64), axis)
    return peak + excess if keepdims else xp.squeeze(peak + excess, axis=axis)


def _reduction(function: Callable[..., Array], on_sizes: Any = None) -> Callable[..., Item]:
    def lowering(
        x: Item, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Item:
        rank = len(values.shape_of(x))
        axes = axes or ([] if noop_with_empty_axes else list(range(rank)))
        options = {"axis": tuple({axis_of(i, rank) for i in axes}), "keepdims": bool(keepdims)}
        if on_sizes and type(x) is values.Extents and rank == 1:
            return values.from_folded(on_sizes(x.array, **options), values.dtype_of(x))
        array = values.as_tensor(x)
        return cast(function(widened(array), **options), array.dtype)

    return lowering


lowers("ReduceSum")(_reduction(xp.sum, np.add.reduce))
lowers("ReduceProd")(_reduction(xp.prod, np.multiply.reduce))
lowers("ReduceMax")(_reduction(_extreme("max"), np.frompyfunc(larger, 2, 1).reduce))
lowers("ReduceMin")(_reduction(_extreme("min"), np.frompyfunc(smaller, 2, 1).reduce))
lowers("ReduceMean")(_reduction(_mean))
lowers("ReduceL1")(_reduction(lambda x, **where: xp.sum(xp.abs(x), **where)))
lowers("ReduceL2")(_reduction(lambda x, **where: xp.sqrt(xp.sum(x * x, **where))))
lowers("ReduceSumSquare")(_reduction(lambda x, **where: xp.sum(x * x, **where)))
lowers("ReduceLogSum")(_reduction(lambda x, **where: xp.log(xp.sum(x, **where))))
lowers("ReduceLogSumExp")(_reduction(_log_sum_exp))


def _position(find: Callable[..., Array]) -> Callable[..., Array]:
    def lowering(
        x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Array:
        if not select_last_index:
            return find(x, axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - find(xp.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims))

    return lowering


lowers("ArgMax")(_position(xp.argmax))
lowers("ArgMin")(_position(xp.argmin))


def _running(accumulate: Callable[..., Array], identity: int) -> Callable[..., Array]:
    def lowering(x: Array, axes: Integers, *, exclusive: int = 0, reverse: int = 0) -> Array:
        [axis] = (axis_of(axis, x.ndim) for axis in axes)
        x = xp.flip(x, axis=axis) if reverse else x
        if exclusive:
            x = narrow(surround(x, {axis: (1, 0)}, identity), axis, 0, x.shape[axis])
        y = accumulate(x, axis=axis, dtype=x.dtype)
        return xp.flip(y, axis=axis) if reverse else y

    return lowering


lowers("CumSum")(_running(xp.cumulative_sum, 0))
lowers("CumProd")(_running(xp.cumulative_prod, 1))


@lowers("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return xp.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@lowers("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return xp.max(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@lowers("GlobalLpPool")
def global_norm_pool(x: Array, *, p: int = 2) -> Array:
    powers = xp.abs(cast(x, dtypes.float64)) ** p
    return cast(xp.sum(powers, axis=tuple(range(2, x.ndim)), keepdims=True) ** (1 / p), x.dtype)
