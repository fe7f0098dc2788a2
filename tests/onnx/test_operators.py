"""What the node suite leaves out: older opsets, onnxruntime's operators, and rare attributes."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import fusile as fx
from tests.onnx.building import agrees, assert_close, normal, one_node, parse

rng = np.random.default_rng(0)
f32, i32, i64 = np.float32, np.int32, np.int64
MS = "com.microsoft."


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    # Halved, since onnxruntime's products saturate on CPUs without VNNI.
    return rng.integers(limits.min // 2, limits.max // 2, shape, dtype)


def case(op, *inputs, **options):
    return pytest.param(op, inputs, options, id=op.removeprefix(MS))


image, text = normal(2, 4, 5, 6), normal(2, 3, 32)
positive = np.abs(normal(4)) + 0.5
mask = i32([[1, 1, 0], [1, 1, 1]])
angles = normal(16, 8)
turns = np.cos(angles), np.sin(angles)
steps, lengths = normal(5, 3, 4), i32([5, 2, 4])


def recurrent(gates, ways=2):
    size = 3 * gates
    return steps, normal(ways, size, 4), normal(ways, size, 3), normal(ways, 2 * size), lengths


OLDER = [
    case("Softmax", image, opset=11),
    case("LogSoftmax", image, opset=11, axis=2),
    case("Hardmax", image, opset=11, axis=-2),
    case("Clip", image, opset=7, min=-0.5, max=0.25),
    case("Slice", image, opset=9, starts=[1, -4], ends=[1000, -1], axes=[1, 3]),
    case("Pad", image, opset=7, pads=[0, 0, 1, -1, 0, 0, 2, 1], value=1.5),
    case("Pad", image, opset=7, pads=[0, 0, 1, 3, 0, 0, 2, 1], mode="reflect"),
    case("Split", image, opset=11, outputs=2, axis=2, split=[2, 3]),
    case("Squeeze", image[:1, :, :1], opset=11, axes=[-2]),
    case("Unsqueeze", image, opset=11, axes=[-1, 1]),
    case("ReduceSum", image, opset=11, axes=[1, -1], keepdims=0),
    case("ReduceMean", i32([[-7, 2], [7, 2]]), opset=11, axes=[1]),
    case("TopK", image, opset=9, outputs=2, k=2, axis=1),
    case("Dropout", image, opset=7, ratio=0.3),
    case("Upsample", image, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", image, f32([1, 1, 2, 3]), opset=9, mode="linear"),
    case("Resize", image, f32([1, 1, 0.6, 0.5]), opset=10),
    case("Resize", image, f32([]), f32([]), i64([2, 4, 7, 4]), opset=11, mode="linear"),
    case("Resize", normal(1, 1, 10, 3), None, f32([1, 1, 0.7, 2])),
    case("GroupNormalization", image, normal(4), positive, opset=21, num_groups=2),
    case("BatchNormalization", image, *[positive] * 4, opset=9, epsilon=0.1),
    case("RoiAlign", image, f32([[0, 1, 4, 3], [2, 0, 9, 5]]), i64([1, 0]), opset=10),
]
RARE = [
    case("Div", i32([-7, 7, -7]), i32([2, -2, -2])),
    case("Div", i64([-7, 7, -7]), i64([2, -2, -2]), constant=[0, 1]),
    case("Mod", i64([-7, 7, -7]), i64([2, -2, -2]), constant=[0, 1], fmod=1),
    case("Pow", i64([2, -1, 1, 3]), i64([-1, -3, -2, 3])),
    case("Slice", image, i64([-1, 9]), i64([-(2**63), 1]), i64([1, 2]), i64([-2, -1])),
    case("Slice", image[:, :0], i64([-1]), i64([-(2**63)]), i64([1]), i64([-1])),
    case("Expand", image[:, :1], i64([3, 1, 2, 1, 1])),
    case("Gather", image, i64([[-1]]), axis=2, constant=[1]),
    case("MaxPool", image, outputs=2, kernel_shape=[2, 3], pads=[1, 0, 1, 1], strides=[2, 1]),
    case("AveragePool", f32([[[2, 4, 6]]]), opset=19, kernel_shape=[2], strides=[2], ceil_mode=1,
         count_include_pad=1),
    case("Conv", image, normal(6, 2, 2, 3), auto_pad="SAME_LOWER", strides=[2, 1], group=2),
    case("ConvTranspose", image, normal(4, 2, 3, 3), auto_pad="SAME_LOWER", strides=[2, 2]),
    case("RNN", *recurrent(1), outputs=2, hidden_size=3, direction="bidirectional",
         activations=["LeakyRelu", "Tanh"], activation_alpha=[0.3]),
    case("GRU", *recurrent(3), normal(2, 3, 3), outputs=2, hidden_size=3,
         direction="bidirectional", linear_before_reset=1),
    case("LSTM", *recurrent(4), normal(2, 3, 3), normal(2, 3, 3, seed=1), normal(2, 9), outputs=3,
         hidden_size=3, direction="bidirectional", clip=0.8),
    case("LSTM", *recurrent(4, 1), outputs=3, hidden_size=3, direction="reverse", input_forget=1),
    case("MatMulInteger", codes(2, 3, 8), codes(8, 5, dtype=np.int8), np.uint8(7),
         codes(5, dtype=np.int8)),
    case("DynamicQuantizeLinear", np.zeros(4, f32), outputs=3),
    case("Unique", i64([[2, 1], [1, 9], [2, 1], [1, 3]]), outputs=4, axis=0, sorted=0),
    case("NonMaxSuppression", np.abs(normal(2, 30, 4)), normal(2, 3, 30), i64([4]),
         f32([0.3]), f32([0])),
    case("ai.onnx.ml.Scaler", normal(3, 2), offset=[1.0, 2.0], scale=[0.5, 3.0]),
    case("ai.onnx.ml.Normalizer", normal(3, 4), norm="L2"),
    case("ai.onnx.ml.LinearRegressor", normal(3, 2), coefficients=[1.0, 2.0, 3.0, 4.0], targets=2,
         intercepts=[0.5, 1.0]),
]  # fmt: skip
CONTRIB = [
    case(MS + "Gelu", text),
    case(MS + "FastGelu", text, normal(32)),
    case(MS + "BiasGelu", text, normal(32)),
    case(MS + "QuickGelu", text, alpha=1.0),
    case(MS + "FusedMatMul", normal(4, 2, 3), normal(2, 5, 3), alpha=0.5, transB=1, transBatchA=1),
    case("SimplifiedLayerNormalization", text, normal(32), epsilon=1e-3),
    case(MS + "SkipLayerNormalization", text, text[::-1].copy(), *normal(3, 32)),
    case(MS + "SkipSimplifiedLayerNormalization", text, text[::-1].copy(), *normal(2, 32)),
    case(MS + "EmbedLayerNormalization", mask * 5, mask, normal(9, 8), normal(4, 8), normal(2, 8),
         *normal(2, 8, seed=1), mask, outputs=3),
    case(MS + "Attention", text, normal(32, 24) / 6, normal(24), mask, num_heads=2),
    case(MS + "Attention", text, normal(32, 20) / 6, normal(20), i32([2, 3]), None,
         normal(1, 2, 3, 3), num_heads=2, qkv_hidden_sizes=[8, 8, 4]),
    case(MS + "Attention", text, normal(32, 24) / 6, normal(24), None, normal(2, 2, 2, 5, 4),
         outputs=2, num_heads=2, unidirectional=1),
    case(MS + "QAttention", codes(2, 3, 8), codes(8, 24), normal(24), f32(0.01), f32(0.02), mask,
         np.uint8(60), np.uint8(70), num_heads=2),
    case(MS + "QEmbedLayerNormalization", mask * 5, mask, codes(9, 8), codes(4, 8), codes(2, 8),
         *codes(2, 8), mask, *np.abs(normal(5)) / 50, *codes(5), outputs=2),
    case(MS + "MultiHeadAttention", text, *normal(2, 2, 3, 32), normal(96), mask, num_heads=4),
    case(MS + "MultiHeadAttention", text, *normal(2, 2, 3, 32), None, None, None,
         *normal(2, 2, 4, 5, 8), outputs=3, num_heads=4, unidirectional=1, scale=0.2),
    case(MS + "MultiHeadAttention", text, *normal(2, 2, 4, 5, 8), num_heads=4),
    case(MS + "GroupQueryAttention", normal(2, 3, 64), *normal(2, 2, 3, 32),
         *normal(2, 2, 2, 0, 16), i32([2, 2]), i32(3), *turns, outputs=3,
         num_heads=4, kv_num_heads=2, do_rotary=1),
    case(MS + "GroupQueryAttention", normal(2, 1, 128), None, None, *normal(2, 2, 2, 5, 16),
         i32([5, 5]), i32(6), *turns, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1,
         rotary_interleaved=1, local_window_size=3, softcap=2.0),
    case(MS + "GroupQueryAttention", normal(2, 1, 64), *normal(2, 2, 1, 32),
         *normal(2, 2, 2, 9, 16), i32([5, 2]), i32(6), outputs=3, num_heads=4, kv_num_heads=2),
    case(MS + "RotaryEmbedding", text, i64([4]), *turns),
    case(MS + "RotaryEmbedding", text, i64([[0, 1, 2], [7, 3, 1]]), *turns, interleaved=1,
         num_heads=1, rotary_embedding_dim=16),
    case(MS + "MatMulNBits", text, codes(5, 2, 8), normal(10), K=32, N=5, block_size=16, bits=4,
         constant=[1, 2]),
    case(MS + "MatMulNBits", normal(3, 40), codes(5, 3, 8), normal(15), codes(10), None, normal(5),
         K=40, N=5, block_size=16, bits=4, constant=[1, 2, 3]),
    case(MS + "MatMulIntegerToFloat", codes(3, 8), codes(8, 5), f32([0.1]), normal(5), codes(1),
         codes(5), normal(5)),
    case(MS + "DynamicQuantizeMatMul", text, codes(32, 5, dtype=np.int8), normal(5), None,
         normal(5)),
    case(MS + "GatherBlockQuantized", codes(6, 16), i64([[4, 1]]), normal(6, 2), codes(6, 1),
         block_size=16, constant=[0, 2, 3]),
]  # fmt: skip


@pytest.mark.parametrize(("op", "inputs", "options"), OLDER + RARE + CONTRIB)
def test_agrees_with_onnxruntime(op, inputs, options, backend):
    agrees(*one_node(op, inputs, **options), atol=5e-5)


def test_constant_weights_of_four_bits_are_dequantised():
    proto = parse("m (float s) => (float[4] y) { y = DequantizeLinear(w, s) }", opset=21)
    proto.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [4], [-8, -1, 0, 7]))
    assert fx.onnx.load(proto)(s=0.5)["y"].tolist() == [-4, -0.5, 0, 3.5]


def test_random_numbers_are_new_on_each_call_and_follow_the_seed(backend):
    proto = parse("""m (float[n] x) => (float[n] y, float[n] u) {
        y = RandomNormalLike<mean = 3.0, scale = 2.0, seed = 1.0>(x)
        u = RandomUniformLike<low = 1.0, high = 2.0>(x) }""")
    model, x = fx.onnx.load(proto), np.zeros(20_000, f32)
    first, second = model(x=x), model(x=x)
    assert_close(
        f32([first["y"].mean(), first["y"].std(), first["u"].mean()]), f32([3, 2, 1.5]), 0.03
    )
    assert not np.array_equal(first["y"], second["y"])
    assert np.array_equal(fx.onnx.load(proto)(x=x)["y"], first["y"])
    assert model.to_graph()(x=x)["y"].std() == pytest.approx(2, rel=0.03)


def test_dropout_in_training_keeps_the_mean():
    proto, feed = one_node("Dropout", [np.ones(20_000, f32), f32(0.75), True], outputs=2)
    y, kept = fx.onnx.load(proto)(feed).values()
    assert np.array_equal(y, 4 * kept)
    assert kept.mean() == pytest.approx(0.25, abs=0.02)


def test_multinomial_follows_its_logits():
    proto, feed = one_node("Multinomial", [np.log(f32([[1, 3, 6]]))], sample_size=20_000)
    counts = np.bincount(fx.onnx.load(proto)(feed)["y0"][0])
    assert_close(counts / 20_000, np.array([0.1, 0.3, 0.6]), atol=0.02)
