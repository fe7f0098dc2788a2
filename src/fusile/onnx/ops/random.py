"""Random tensors. Each call of a model draws new numbers; a ``seed`` fixes their sequence."""

from __future__ import annotations

from typing import Any

from fusile import ops as xp
from fusile.ir import DType, Literal, dtypes
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import scalar, widened
from fusile.onnx.table import lowers
from fusile.onnx.tensors import dtype_for
from fusile.onnx.values import Item
from fusile.ops.operands import cast

Seed = float | None


def _form(like: Array | None, shape: Any, code: int) -> tuple[tuple[int, ...], DType, DType]:
    """The shape and dtype of a result, and the dtype to draw it in."""
    dtype = dtype_for(code) if code else dtypes.float32 if like is None else like.dtype
    drawn = dtypes.float64 if dtype == dtypes.float64 else dtypes.float32
    return tuple(shape) if like is None else like.shape, dtype, drawn


@lowers("RandomUniform", "RandomUniformLike")
def uniform(
    like: Array | None = None,
    *,
    shape: Any = (),
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: Seed = None,
    call: Call,
) -> Array:
    size, result, drawn = _form(like, shape, dtype)
    return cast(call.generator(seed).random(size, dtype=drawn) * (high - low) + low, result)


@lowers("RandomNormal", "RandomNormalLike")
def normal(
    like: Array | None = None,
    *,
    shape: Any = (),
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Seed = None,
    call: Call,
) -> Array:
    size, result, drawn = _form(like, shape, dtype)
    return cast(call.generator(seed).standard_normal(size, dtype=drawn) * scale + mean, result)


@lowers("Bernoulli")
def bernoulli(chances: Array, *, dtype: int = 0, seed: Seed = None, call: Call) -> Array:
    size, result, drawn = _form(chances, (), dtype)
    return cast(call.generator(seed).random(size, dtype=drawn) < chances, result)


@lowers("Multinomial")
def multinomial(
    logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: Seed = None, call: Call
) -> Array:
    edges = xp.cumulative_sum(xp.softmax(cast(logits, dtypes.float64), axis=1), axis=1)
    draws = call.generator(seed).random((logits.shape[0], sample_size, 1))
    return cast(xp.sum(draws >= edges[:, None, :-1], axis=2), dtype_for(dtype))


@lowers("Dropout")
def dropout(
    x: Array,
    ratio: Item | None = None,
    training: Item | None = None,
    *,
    seed: Seed = None,
    call: Call,
) -> tuple[Array, Array]:
    # The mask had the input's dtype until opset 10.
    everything = xp.ones(x.shape, dtype=dtypes.bool_ if call.version >= 10 else x.dtype)
    if training is None or (type(training) is Literal and not training.array.any()):
        return x, everything
    share = 0.5 if ratio is None else widened(scalar(values.as_tensor(ratio)))
    share = xp.where(scalar(values.as_tensor(training)), share, 0)
    kept = call.generator(seed).random(x.shape, dtype=dtypes.float32) >= share
    return xp.where(kept, cast(x / (1 - share), x.dtype), 0), kept
