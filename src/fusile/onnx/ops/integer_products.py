"""Products and convolutions of quantised tensors.

They multiply the 8-bit codes as they are, and the zero points come in through sums.
"""

from __future__ import annotations

import math

from fusile import ops as xp
from fusile.dims import as_size
from fusile.ir import DType, dtypes
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.ops.common import along, scalar, surround, widened
from fusile.onnx.ops.convolution import Geometry, Ints
from fusile.onnx.ops.quantization import dequantize, dynamic_quantize, rounded
from fusile.onnx.structure import Node
from fusile.onnx.table import LOWERINGS, lowers
from fusile.onnx.values import Item
from fusile.ops import convolution
from fusile.ops.operands import cast

# A sum of so many products of bytes stays under 2**24.
_EXACT_IN_FLOAT = 256
# And a sum of so many, under 2**31.
_EXACT_IN_INTEGER = 1 << 15


def _are_bytes(*items: Item) -> bool:
    return all(values.dtype_of(x) in (dtypes.int8, dtypes.uint8) for x in items)


def _is_one(parameter: Item) -> bool:
    return all(as_size(size) == 1 for size in values.shape_of(parameter))


def _as(dtype: DType, codes: Array, zero: Array | None) -> tuple[Array, Array | None]:
    """The same values in signed or unsigned bytes. Unsigned times signed is the fastest product."""
    if codes.dtype == dtype or not _are_bytes(codes):
        return codes, None if zero is None or values.is_zero(zero) else zero
    shift = 128 if dtype == dtypes.uint8 else -128
    zero = xp.zeros((), dtype=codes.dtype) if zero is None else zero
    codes, moved = (cast(cast(x, dtypes.int16) + shift, dtype) for x in (codes, zero))
    return codes, None if values.is_zero(zero, -shift) else moved


def _centred(codes: Array, zero: Array | None, axis: int, dtype: DType) -> Array:
    return cast(codes, dtype) - (0 if zero is None else cast(along(zero, axis, codes.ndim), dtype))


def _for_rows(parameter: Array) -> Array:
    """A parameter of a left operand: a vector holds one value for each row."""
    return along(parameter, 0, 2) if parameter.ndim == 1 else parameter


@lowers("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    if min(a.ndim, b.ndim) < 2:
        left, right = cast(a, dtypes.int32), cast(b, dtypes.int32)
        left = left if a_zero is None else left - scalar(a_zero)
        return left @ (right if b_zero is None else right - b_zero)
    if values.is_constant(b):
        (a, a_zero), (b, b_zero) = _as(dtypes.uint8, a, a_zero), _as(dtypes.int8, b, b_zero)
    left, right = cast(a, dtypes.int32), cast(b, dtypes.int32)
    y = left @ right
    if a_zero is not None:
        y = y - _for_rows(a_zero) * xp.sum(right, axis=-2, keepdims=True, dtype=dtypes.int32)
    if b_zero is not None and not values.is_zero(b_zero):
        sums = xp.sum(left, axis=-1, keepdims=True, dtype=dtypes.int32)
        if a_zero is not None:
            sums = sums - cast(_for_rows(a_zero), dtypes.int32) * a.shape[-1]
        y = y - sums * b_zero
    return y


@lowers("ConvInteger")
def conv_integer(
    x: Array,
    weight: Array,
    x_zero: Array | None = None,
    weight_zero: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    grid = Geometry(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    padding, depth = grid.padding, math.prod(weight.shape[1:])

    def convolve(x: Array, weight: Array) -> Array:
        return convolution.conv(x, weight, None, grid.strides, padding, grid.dilations, group)

    # Depthwise filters have a kernel for floats only, which hold their few products exactly.
    is_depthwise = weight.shape[1] == 1 and depth <= _EXACT_IN_FLOAT
    if is_depthwise or not _are_bytes(x, weight) or not (x_zero is None or _is_one(x_zero)):
        dtype = dtypes.float32 if is_depthwise and _are_bytes(x, weight) else dtypes.int32
        x, weight = _centred(x, x_zero, 1, dtype), _centred(weight, weight_zero, 0, dtype)
        return cast(convolve(x, weight), dtypes.int32)
    x, x_zero = _as(dtypes.uint8, x, x_zero)
    weight, weight_zero = _as(dtypes.int8, weight, weight_zero)
    if x_zero is not None:
        x = surround(x, dict(enumerate(padding, 2)), scalar(x_zero))
        padding, x_zero = [(0, 0)] * len(padding), cast(scalar(x_zero), dtypes.int32)
    x, weight = cast(x, dtypes.int32), cast(weight, dtypes.int32)
    y = convolve(x, weight)
    if x_zero is not None:
        totals = xp.sum(weight, axis=tuple(range(1, x.ndim)), dtype=dtypes.int32)
        y = y - x_zero * along(totals, 1, x.ndim)
    if weight_zero is not None:
        grouped = xp.reshape(x, (x.shape[0], group, weight.shape[1], *x.shape[2:]))
        ones = xp.ones((group, 1, *weight.shape[2:]), dtype=dtypes.int32)
        sums = convolve(xp.sum(grouped, axis=2, dtype=dtypes.int32), ones)
        sums = sums if x_zero is None else sums - x_zero * depth
        sums = sums if group == 1 else xp.repeat(sums, weight.shape[0] // group, axis=1)
        y = y - sums * along(weight_zero, 1, x.ndim)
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
    return rounded(product * factor, _for_rows(y_zero), y_zero.dtype)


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
    return rounded(cast(y, dtypes.float32) * factor, scalar(y_zero), y_zero.dtype)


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


@lowers("com.microsoft.QGemm")
def quantized_gemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    c: Array | None = None,
    y_scale: Array | None = None,
    y_zero: Array | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    y = cast(y if c is None else y + c, dtypes.float32) * (alpha * a_scale * b_scale)
    return y if y_scale is None or y_zero is None else rounded(y / y_scale, y_zero, y_zero.dtype)


@lowers("fusile.ProductOfDequantized")
def product_of_dequantized(*items: Item, parts: tuple[Node, Node, Node]) -> Array:
    """A `Conv`, `MatMul` or `Gemm` after two `DequantizeLinear` nodes, in integers if it can be."""
    left, right, product = parts
    x, x_scale, x_zero, weight, scale, zero, bias = (*items, None, None)[:7]
    attributes, shape = product.attributes, values.shape_of(weight)
    rank = len(shape)
    filters = 0 if product.op == "Conv" or attributes.get("transB") else rank - 1
    suits = (
        _are_bytes(x, weight)
        and _is_one(x_scale)
        and rank >= 2
        and (shape[-2] if filters else math.prod(shape[1:])) <= _EXACT_IN_INTEGER
        and (_is_one(scale) or right.attributes.get("axis", 1) % rank == filters)
        and values.dtype_of(x_scale) == values.dtype_of(scale) == dtypes.float32
    )
    if not suits:
        x = dequantize(x, x_scale, x_zero, **left.attributes)
        weight = dequantize(weight, scale, zero, **right.attributes)
        return LOWERINGS[product.op]([x, weight, *items[6:]], attributes)
    x, x_scale, x_zero, weight, scale, zero, bias = values.as_arrays(
        [x, x_scale, x_zero, weight, scale, zero, bias]
    )
    x_zero, factor = None if x_zero is None else scalar(x_zero), scalar(x_scale) * scale
    if product.op == "Conv":
        y = conv_integer(x, weight, x_zero, zero, **attributes)
        y = cast(y, dtypes.float32) * along(factor, 1, y.ndim)
        return y if bias is None else y + along(bias, 1, y.ndim)
    y = matmul_integer(x, weight if filters else weight.mT, x_zero, zero)
    y = cast(y, dtypes.float32) * factor
    return y if bias is None else y + bias
