"""Operators that make tensors out of attributes and sizes."""

from __future__ import annotations

import math

import numpy as np

from fusile import ops as xp
from fusile.ir import Literal, dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.onnx import values
from fusile.onnx.errors import ModelError
from fusile.onnx.ops.common import along, axis_of, larger, positions, scalar, widened
from fusile.onnx.table import lowers
from fusile.onnx.tensors import dtype_for, supported
from fusile.onnx.values import FOLDED_SIZE, Item, Size, Sizes
from fusile.ops.operands import cast


@lowers("Constant")
def constant(
    *,
    value: Literal | None = None,
    sparse_value: Literal | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Literal:
    if literal := value or sparse_value:
        return literal
    for dtype, forms in (
        (dtypes.float32, (value_float, value_floats)),
        (dtypes.int64, (value_int, value_ints)),
        (dtypes.string, (value_string, value_strings)),
    ):
        for contents in forms:
            if contents is not None:
                return Literal(np.array(contents, dtype))
    raise ModelError("it has no value")


@lowers("Identity")
def identity(x: Item) -> Item:
    return x


@lowers("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Literal | None = None) -> Item:
    fill = value.array.reshape(()) if value else np.zeros((), np.float32)
    is_static = all(type(size) is int for size in shape)
    if supported(fill.dtype).kind in "biu" and is_static and 0 <= math.prod(shape) <= FOLDED_SIZE:
        return Literal(np.full(shape, fill))
    return bind(primitives.full, value=Literal(fill), shape=tuple(shape))


@lowers("Range")
def range_(start: Item, limit: Item, delta: Item, *, stash_type: int = 1) -> Item:
    dtype = values.dtype_of(start)
    if dtype.kind == "i" and type(delta) is Literal:
        first, last, step = values.size(start), values.size(limit), values.size(delta)
        if step == 0:
            raise ValueError("its step is zero")
        count = larger(-((first - last if step > 0 else last - first) // abs(step)), 0)
        if type(first) is type(count) is int and count <= FOLDED_SIZE:
            return Literal(np.arange(count, dtype=dtype) * step + first)
        ramp = positions(count) if step == 1 else positions(count) * step
        return cast(ramp if type(first) is int and first == 0 else ramp + first, dtype)
    first, last, step = (widened(scalar(values.as_tensor(x))) for x in (start, limit, delta))
    steps = -((first - last) // step) if dtype.kind == "i" else xp.ceil((last - first) / step)
    count = values.count(xp.maximum(cast(steps, dtypes.int64), 0))
    return cast(cast(positions(count), first.dtype) * step + first, dtype)


@lowers("EyeLike")
def eye_like(x: Array, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    ones = positions(rows, 0, 2) + k == positions(columns)
    return cast(ones, dtype_for(dtype) if dtype else x.dtype)


@lowers("OneHot")
def one_hot(indices: Array, depth: Size, choices: Array, *, axis: int = -1) -> Array:
    axis = axis_of(axis, indices.ndim + 1)
    indices = xp.expand_dims(cast(indices, dtypes.int64), axis=axis)
    classes = along(positions(depth), axis, indices.ndim)
    is_hot = xp.where(indices < 0, indices + depth, indices) == classes
    return xp.where(is_hot, choices[1], choices[0])
