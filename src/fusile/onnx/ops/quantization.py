"""Quantised tensors: making them, reading them, and what works on their real values."""

from __future__ import annotations

import numpy as np

from fusile import ops as xp
from fusile.dims import as_size
from fusile.ir import DType, dtypes
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.errors import UnsupportedError
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.arithmetic import converted
from fusile.onnx.ops.common import (
    along,
    axis_of,
    narrow,
    positions,
    repeated,
    scalar,
    take,
    widened,
)
from fusile.onnx.ops.indexing import gather_
from fusile.onnx.ops.normalization import embed_layer_norm
from fusile.onnx.table import lowers
from fusile.onnx.tensors import dtype_for
from fusile.onnx.values import Item
from fusile.ops.operands import cast


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point, for the tensor, an axis or blocks along it, ready to broadcast."""
    if as_size(parameter.size) == 1:
        return scalar(parameter)
    if not block_size:
        return along(parameter, axis, x.ndim)
    return repeated(parameter, axis_of(axis, x.ndim), block_size, x.shape[axis])


def rounded(x: Array, zero: Array | int, dtype: DType) -> Array:
    """The nearest integers, shifted and held to a dtype's range."""
    if dtype.kind not in "iu":
        raise UnsupportedError(f"fusile does not quantise to the dtype {dtype}")
    limits = np.iinfo(dtype)
    x = xp.round(cast(x, dtypes.float64) if dtype.itemsize > 2 else widened(x))
    return cast(xp.clip(x + zero, int(limits.min), int(limits.max)), dtype)


@lowers("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = dtype_for(output_dtype or 2) if zero is None else zero.dtype
    exact = dtype_for(precision) if precision else scale.dtype
    exact = exact if dtypes.kind(exact) == "f" else dtypes.float64
    ratio = cast(x, exact) / cast(_spread(scale, x, axis, block_size), exact)
    return rounded(ratio, 0 if zero is None else _spread(zero, x, axis, block_size), dtype)


@lowers("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Item,
    scale: Item,
    zero: Item | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    dtype = dtype_for(output_dtype) if output_dtype else values.dtype_of(scale)
    y = _as_floats(x)
    if zero is not None:
        y = y - _spread(_as_floats(zero), y, axis, block_size)
    return cast(y * _spread(_as_floats(scale), y, axis, block_size), dtype)


def _as_floats(x: Item) -> Array:
    """Any tensor in float32. A constant of 2-bit or 4-bit integers takes a byte an element."""
    if values.dtype_of(x).name in ("int2", "uint2", "int4", "uint4"):
        x = converted(x, dtypes.int8)
    return values.as_tensor(converted(x, dtypes.float32))


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    low, high = xp.minimum(xp.min(x), 0), xp.maximum(xp.max(x), 0)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero = rounded(-low / scale, 0, dtypes.uint8)
    return rounded(x / scale, zero, dtypes.uint8), scale, zero


@lowers("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantized_arithmetic(
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    y_scale: Array,
    y_zero: Array | None = None,
    *,
    call: Call,
) -> Array:
    left, right = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
    y = left + right if call.node.op.endswith("Add") else left * right
    return rounded(y / scalar(y_scale), 0 if y_zero is None else scalar(y_zero), a.dtype)


@lowers("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_average(
    x: Array, scale: Array, zero: Array, y_scale: Array, y_zero: Array, *, channels_last: int = 0
) -> Array:
    space = tuple(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))
    mean = xp.mean(dequantize(x, scale, zero), axis=space, keepdims=True)
    return quantize(mean, y_scale, y_zero)


@lowers("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    tokens: Array, segments: Array | None, *operands: Array | None, epsilon: float = 1e-12
) -> tuple[Array | None, ...]:
    # Three tables and the norm's two vectors; the mask; their five scales; their five zero points.
    parts = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    floats: list[Item] = [None if x is None else dequantize(x, *rest) for x, *rest in parts]
    return embed_layer_norm(tokens, segments, *floats, *operands[5:6], epsilon=epsilon)


def _unpacked(x: Array, bits: int) -> Array:
    """The codes in the bytes of the last axis, low bits first."""
    if bits not in (2, 4, 8) or x.dtype != dtypes.uint8:
        raise UnsupportedError(f"fusile unpacks 2, 4 or 8 bits of uint8, not {bits} of {x.dtype}")
    shifts = cast(positions(8 // bits) * bits, dtypes.uint8)
    codes = (x[..., None] >> shifts) & (2**bits - 1)
    return xp.reshape(codes, (*x.shape[:-1], x.shape[-1] * (8 // bits)))


@lowers("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Array,
    packed: Array,
    scales: Array,
    zeros: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    blocks = -(-K // block_size)

    def for_each_code(parameter: Array) -> Array:
        if groups is None:
            return repeated(parameter, 1, block_size, K)
        return take(parameter, narrow(groups, 0, 0, K), 1)

    codes = cast(narrow(_unpacked(xp.reshape(packed, (N, -1)), bits), 1, 0, K), dtypes.float32)
    if zeros is None:
        codes = codes - 2 ** (bits - 1)
    else:
        zeros = xp.reshape(zeros, (N, -1))
        zeros = _unpacked(zeros, bits) if zeros.dtype.kind == "u" else zeros
        codes = codes - for_each_code(narrow(zeros, 1, 0, blocks))
    y = a @ cast(codes * for_each_code(xp.reshape(scales, (N, blocks))), a.dtype).mT
    return y if bias is None else y + bias


@lowers("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    x: Item,
    indices: Item,
    scales: Array,
    zeros: Item | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    is_packed = values.dtype_of(x) == dtypes.uint8

    def codes(item: Item) -> Array:
        return _unpacked(values.as_tensor(item), bits) if is_packed else _as_floats(item)

    table = cast(codes(x), dtypes.float32)
    if zeros is not None:
        offsets = narrow(codes(zeros), quantize_axis, 0, scales.shape[quantize_axis])
        table = table - _spread(offsets, table, quantize_axis, block_size)
    elif is_packed:
        table = table - 2 ** (bits - 1)
    table = cast(table * _spread(scales, table, quantize_axis, block_size), scales.dtype)
    return gather_(table, indices, axis=gather_axis)
