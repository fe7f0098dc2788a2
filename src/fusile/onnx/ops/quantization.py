"""Quantised tensors, and the products that work on them."""

from __future__ import annotations

import numpy as np

from fusile import ops as xp
from fusile.dims import as_size
from fusile.ir import DType, dtypes
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.errors import UnsupportedError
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
from fusile.onnx.ops.convolution import Ints, conv_integer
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


def _rounded(x: Array, zero: Array | int, dtype: DType) -> Array:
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
    return _rounded(ratio, 0 if zero is None else _spread(zero, x, axis, block_size), dtype)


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
    zero = _rounded(-low / scale, 0, dtypes.uint8)
    return _rounded(x / scale, zero, dtypes.uint8), scale, zero


def _for_rows(parameter: Array) -> Array:
    """A parameter of a left operand: a vector holds one value for each row."""
    return along(parameter, 0, 2) if parameter.ndim == 1 else parameter


@lowers("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    left, right = cast(a, dtypes.int32), cast(b, dtypes.int32)
    if min(a.ndim, b.ndim) < 2:
        left = left if a_zero is None else left - scalar(a_zero)
        return left @ (right if b_zero is None else right - b_zero)
    # The product runs on the 8-bit operands as they are; the zero points come in through sums.
    y = left @ right
    if a_zero is not None:
        y = y - _for_rows(a_zero) * xp.sum(right, axis=-2, keepdims=True, dtype=dtypes.int32)
    if b_zero is not None and not values.is_zero(b_zero):
        sums = xp.sum(left, axis=-1, keepdims=True, dtype=dtypes.int32)
        if a_zero is not None:
            sums = sums - cast(_for_rows(a_zero), dtypes.int32) * a.shape[-1]
        y = y - sums * b_zero
    return y


@lowers("QLinearMatMul")
def quantized_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    y_scale: Array,
    y_zero: Array,
) -> Array:
    product = cast(matmul_integer(a, b, a_zero, b_zero), dtypes.float32)
    factor = widened(_for_rows(a_scale)) * b_scale / _for_rows(y_scale)
    return _rounded(product * factor, _for_rows(y_zero), y_zero.dtype)


@lowers("QLinearConv")
def quantized_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    weight: Array,
    weight_scale: Array,
    weight_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    where = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    y = conv_integer(x, weight, x_zero, weight_zero, group=group, **where)  # type: ignore[arg-type]
    y = y if bias is None else y + along(bias, 1, y.ndim)
    factor = along(x_scale * weight_scale / y_scale, 1, y.ndim)
    return _rounded(cast(y, dtypes.float32) * factor, scalar(y_zero), y_zero.dtype)


@lowers("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    y = cast(matmul_integer(a, b, a_zero, b_zero), dtypes.float32) * (a_scale * b_scale)
    return cast(y if bias is None else y + bias, a_scale.dtype)


@lowers("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    codes, a_scale, a_zero = dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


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
