"""Quantised products and convolutions, against the same sums in float64."""

import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import fusile as fx
import fusile.onnx
from fusile.runtime.checking import checking
from tests.onnx.building import agrees, one_node


def codes(generator, shape, dtype):
    return generator.integers(0, 256, shape).astype(dtype)


def convolved(x, weight, strides, pads, dilations, group):
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:2], pads[2:])])
    spans = [(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilations)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, axis=(2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    pairs = zip(np.split(windows, group, axis=1), np.split(weight, group))
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", a, b) for a, b in pairs], axis=1)


def model_of(nodes, x, constants):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    inputs = [helper.make_tensor_value_info("x", kind, ["n", *x.shape[1:]])]
    weights = [numpy_helper.from_array(np.asarray(y), name) for name, y in constants.items()]
    graph = helper.make_graph(nodes, "test", inputs, [onnx.ValueInfoProto(name="y")], weights)
    return fusile.onnx.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]))


def random_convolution(seed):
    choose, generator = random.Random(seed).choice, np.random.default_rng(seed)
    group, channels = choose([(1, 3), (1, 16), (1, 37), (1, 130), (2, 9), (12, 1), (1, 1)])
    window = choose([(1, 1), (3, 3), (3, 3), (2, 5)])
    filters = group * choose([1, 7, 16, 70])
    x = codes(generator, (2, group * channels, 9, 11), choose(["u1", "i1"]))
    weight = codes(generator, (filters, channels, *window), choose(["u1", "i1"]))
    x_zero = np.array(choose([0, 128, 77])).astype(x.dtype)
    zero = choose([np.zeros(filters), np.array(128), codes(generator, filters, "u1")])
    where = {
        "strides": choose([[1, 1], [2, 1], [2, 3]]),
        "pads": choose([[0] * 4, [1] * 4, [2, 0, 1, 3]]),
        "dilations": choose([[1, 1], [1, 1], [2, 2]]),
        "group": group,
    }
    return x, weight, x_zero, zero.astype(weight.dtype), where


def centred(x, zero):
    return x.astype(float) - zero.reshape(-1, *[1] * (x.ndim - 1))


@pytest.mark.parametrize("seed", range(24))
def test_integer_convolutions_are_exact(seed):
    x, weight, x_zero, zero, where = random_convolution(seed)
    node = helper.make_node("ConvInteger", ["x", "w", "xz", "wz"], ["y"], **where)
    model = model_of([node], x, {"w": weight, "xz": x_zero, "wz": zero})
    expected = convolved(centred(x, x_zero), centred(weight, zero), **where).astype(np.int32)
    with checking():
        results = [model({"x": x})["y"], model({"x": x})["y"]]
    for result in (*results, model({"x": x})["y"]):
        np.testing.assert_array_equal(result, expected, strict=True)


def dequantized_product(op, x, weight, x_zero, zero, axis, bias, **attributes):
    """The model, and the real values of its two operands."""
    scale = np.linspace(0.01, 0.03, zero.size, dtype=np.float32).reshape(zero.shape)
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "xs", "xz"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "ws", "wz"], ["b"], axis=axis),
        helper.make_node(op, ["a", "b", "c"][: 2 + (bias is not None)], ["y"], **attributes),
    ]
    constants = {"w": weight, "ws": scale, "wz": zero, "xs": np.float32(0.25), "xz": x_zero}
    model = model_of(nodes, x, constants | ({} if bias is None else {"c": bias}))
    moved = centred(np.moveaxis(weight, axis, 0), zero)
    real = np.moveaxis(moved * scale.reshape(-1, *[1] * (weight.ndim - 1)), 0, axis)
    return model, centred(x, x_zero) / 4, real


@pytest.mark.parametrize("seed", range(100, 108))
def test_dequantized_convolutions(seed):
    x, weight, x_zero, zero, where = random_convolution(seed)
    bias = np.arange(len(weight), dtype=np.float32)
    model, a, b = dequantized_product("Conv", x, weight, x_zero, zero, 0, bias, **where)
    expected = convolved(a, b, **where) + bias[:, None, None]
    np.testing.assert_allclose(model({"x": x})["y"], expected, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("dtypes", [("u1", "i1"), ("i1", "i1"), ("u1", "u1"), ("u1", "i2")])
@pytest.mark.parametrize("op, transposed", [("MatMul", 0), ("Gemm", 0), ("Gemm", 1)])
@pytest.mark.parametrize("axis", [0, 1])
def test_dequantized_products_run_in_integers_where_scales_allow(axis, op, transposed, dtypes):
    generator = np.random.default_rng(0)
    x, weight = codes(generator, (33, 70), dtypes[0]), codes(generator, (70, 70), dtypes[1])
    zeros = codes(generator, (), dtypes[0]), codes(generator, 70, dtypes[1])
    bias, extra = (np.ones(70, "f4"), {"transB": transposed}) if op == "Gemm" else (None, {})
    model, a, b = dequantized_product(op, x, weight, *zeros, axis, bias, **extra)
    result = model({"x": x})["y"]
    expected = a @ (b.T if transposed else b) + (bias is not None)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=2e-3)
    graph = fx.capture(lambda x: model({"x": x})["y"], x)
    [product] = (node for node in graph.nodes if node.primitive.name == "matmul")
    suits = axis != transposed and dtypes[1] != "i2"
    assert product.spec.dtype == ("int32" if suits else "float32")


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_arithmetic_on_codes(op, dtype):
    a, b = (codes(np.random.default_rng(seed), (5, 64), dtype) for seed in (0, 1))
    zero = np.array(9, dtype)
    inputs = [a, np.float32(0.25), zero, b[0], np.float32(0.125), zero, np.float32(1.7371), zero]
    inputs = list(map(np.asarray, inputs))
    agrees(*one_node(f"com.microsoft.{op}", inputs))


def test_an_average_and_a_dense_layer_on_codes():
    generator = np.random.default_rng(0)
    x, weight = codes(generator, (2, 8, 5, 7), "u1"), codes(generator, (6, 35), "i1") // 2
    scale, zero = np.array(0.25, "f4"), np.array(100, "u1")
    agrees(*one_node("com.microsoft.QLinearGlobalAveragePool", [x, scale, zero, scale, zero]))
    dense = [
        x.reshape(16, 35),
        scale,
        zero,
        weight,
        scale,
        np.array(0, "i1"),
        np.arange(6, dtype="i4"),
    ]
    agrees(*one_node("com.microsoft.QGemm", dense, transB=1))
    agrees(*one_node("com.microsoft.QGemm", [*dense, np.array(19.3, "f4"), zero], transB=1))
