"""What is fused, what is stored, and what is compiled again."""

import numpy as np
import pytest

import fusile as fx

generator = np.random.default_rng(0)


def normal(*shape):
    return generator.standard_normal(shape).astype(np.float32)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def layernorm(x, scale, shift):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5) * scale + shift


def nearest(points, centres):
    return ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=-1).argmin(axis=1)


def adam(weights, gradient, mean, square):
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.99 * square**2 + 0.01 * gradient**2
    return weights - mean / (np.sqrt(square) + 1e-3), mean, square


def residual_norm(x, y, scale):
    total = x + y
    return total, layernorm(total, scale, 0)


def counted(function, *arguments):
    """A call's result, and how much it added to each total."""
    before = fx.stats()
    result = function(*arguments)
    fx.eval(result)
    after = fx.stats()
    return result, {
        name: after[name] - before[name] for name in ("launches", "compiles", "fallbacks", "traces")
    }


ONE_KERNEL = {
    "softmax": (softmax, [(64, 300)]),
    "softmax of few classes": (softmax, [(999, 10)]),
    "softmax of three axes": (softmax, [(5, 7, 129)]),
    "layernorm": (layernorm, [(64, 300), (300,), (300,)]),
    "nearest": (nearest, [(500, 16), (64, 16)]),
    "several outputs": (adam, [(70, 70)] * 4),
    "a stored intermediate": (residual_norm, [(40, 99), (40, 99), (99,)]),
    "extreme and its place": (lambda x: (x.max(axis=1), x.argmax(axis=1)), [(40, 99)]),
    "stencil": (lambda x: x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:] * x[1:-1, :-2], [(70, 70)]),
    "transposed": (lambda a, b: a + b.T, [(131, 150), (150, 131)]),
    "rolled": (lambda x: np.roll(x, 1, 0) + np.roll(np.roll(x, -1, 0), 2, 1), [(70, 70)]),
    "padded": (lambda x: np.pad(x * 2, 3)[1:] + 1, [(70, 70)]),
    "channels": (
        lambda x: np.stack([x[..., 2], x.sum(axis=-1), x[..., 0]], axis=-1),
        [(50, 50, 3)],
    ),
    "heads split": (
        lambda x: x.reshape(50, 4, 16).transpose(1, 0, 2).reshape(200, 16) * 2,
        [(50, 64)],
    ),
    "running sum": (lambda x: np.cumsum(x * x, axis=1), [(40, 99)]),
    "matmul and epilogue": (lambda x, w, b: np.tanh(x @ w + b) + x, [(3, 30, 70), (70, 70), (70,)]),
    "attention": (lambda q, k, v: softmax(q @ k.mT * 0.3) @ v, [(3, 40, 32)] * 3),
}


@pytest.mark.parametrize("lazily", [False, True], ids=["jit", "lazy"])
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(name, lazily):
    function, shapes = ONE_KERNEL[name]
    arrays = [normal(*shape) for shape in shapes]
    if lazily:
        result, counts = counted(function, *map(fx.asarray, arrays))
    else:
        result, counts = counted(fx.jit(function), *arrays)
    assert (counts["launches"], counts["fallbacks"]) == (1, 0)
    expected = function(*(x.astype(np.float64) for x in arrays))
    for ours, exact in zip(*(x if type(x) is tuple else [x] for x in (result, expected))):
        np.testing.assert_allclose(np.asarray(ours), exact, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("lazily", [False, True], ids=["jit", "lazy"])
def test_nearest_never_builds_its_intermediate(lazily):
    points, centres = normal(20_000, 16), normal(64, 16)
    arguments = [fx.asarray(points), fx.asarray(centres)]
    start = fx.stats(reset_peak=True).live_bytes
    labels = np.asarray((nearest if lazily else fx.jit(nearest))(*arguments))
    assert fx.stats().peak_bytes - start < 1 << 20
    assert (labels[:2000] == nearest(points[:2000], centres)).all()


@pytest.mark.parametrize("lazily", [False, True], ids=["jit", "lazy"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, s: softmax(x * s),
        lambda x, s: layernorm(x, s, 1),
        lambda x, s: (x * s).sum(),
        lambda x, s: (x + s).mean(axis=0),
        lambda x, s: x[1:] - s * x[:-1],
        lambda x, s: np.maximum(x @ x[:70].T, s),
    ],
)
def test_new_row_counts_and_scalars_compile_nothing(function, lazily):
    call = (lambda x, s: function(fx.asarray(x), s)) if lazily else fx.jit(function)
    for rows in (100, 128):
        fx.eval(call(normal(rows, 96), 0.5 + rows))
    for rows in (96, 256, 1024, 5000, *range(72, 900, 18)):
        x, scalar = normal(rows, 96), rows / 1000
        result, counts = counted(call, x, scalar)
        assert (counts["compiles"], counts["traces"]) == (0, 0), rows
        assert counts["launches"] > 0
        np.testing.assert_allclose(
            np.asarray(result), function(x.astype(float), scalar), rtol=1e-3, atol=1e-3
        )


def test_a_costly_broadcast_operand_is_computed_once():
    plan = fx.explain(lambda x, b: x * np.exp(np.sin(b)), normal(500, 300), normal(300))
    assert plan.startswith("2 kernels") and "float32[300]: sin, exp" in plan


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def chain(x):
        for _ in range(200):
            x = np.tanh(x) + 0.1
        return x

    x = normal(100)
    result, counts = counted(fx.jit(chain), x)
    assert 5 < counts["launches"] < 20
    np.testing.assert_allclose(result, chain(x), rtol=1e-5)


def test_a_write_to_an_argument_touches_only_its_region():
    def set_row(x, row, value):
        x[row] = value

    compiled, x = fx.jit(set_row), np.zeros((2000, 500), np.float32)
    start = fx.stats(reset_peak=True).live_bytes
    for row in range(5):
        assert counted(compiled, x, row, row + 0.5)[1]["launches"] == 1
    assert fx.stats().peak_bytes == start
    assert x[:6, 7].tolist() == [0.5, 1.5, 2.5, 3.5, 4.5, 0]


def test_explain_and_profile_show_fallbacks_and_lines():
    def function(x):
        return np.sort(x * 2) + 1

    x = normal(50, 50)
    assert fx.explain(function, x).startswith("2 kernels, 1 fallback\n")
    with fx.profile() as report:
        result, counts = counted(fx.jit(function), x)
    assert counts["fallbacks"] == 1 and (result == function(x)).all()
    assert len(report.kernels) == 3 and "fallback: sort" in str(report)
    assert all(
        __file__ in kernel.sources[0] and kernel.bytes == 2 * x.nbytes for kernel in report.kernels
    )
    assert sum("define void @kernel" in kernel.llvm_ir() for kernel in report.kernels) == 2
    assert sum("kernel:" in kernel.assembly() for kernel in report.kernels) == 2


def on_both_backends(function, *arguments):
    with fx.use_backend("numpy"):
        expected = fx.jit(function)(*(x.astype(np.float64) for x in arguments))
    np.testing.assert_allclose(fx.jit(function)(*arguments), expected, rtol=1e-3, atol=1e-4)
    return fx.explain(function, *arguments)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_zero_padding_goes_into_the_convolution(value):
    def function(x, w):
        return fx.nn.conv(
            np.pad(x, [(0, 0), (0, 0), (0, 1), (2, 1)], constant_values=value), w, stride=2
        )

    assert ("pad" in on_both_backends(function, normal(2, 8, 9, 9), normal(20, 8, 3, 3))) == bool(
        value
    )


@pytest.mark.parametrize("groups", [1, 4, 32])
def test_a_group_norm_between_convolutions_is_stored_once(groups):
    def function(x, w):
        y = fx.nn.conv(x, w)
        return fx.nn.conv(layernorm(y.reshape(2, groups, -1), 1, 0).reshape(y.shape), w)

    plan = on_both_backends(function, normal(2, 32, 24, 24), normal(32, 32, 1, 1))
    assert (
        sum(" map " in line and "subtract" in line and "sqrt" in line for line in plan.splitlines())
        == 1
    )
    assert plan.count("conv kernel") == 2


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: np.rot90(x) + 1, (131, 70, 3)),
        (lambda x: np.rot90(x) + 1, (600, 70)),
        (lambda x: x[:, ::-1] * x[..., :1], (9, 131, 3)),
        (lambda x: np.repeat(np.repeat(x, 2, 0), 2, 1), (40, 50, 3)),
        (lambda x: np.pad(x, [(2, 1), (3, 2), (0, 0)]), (40, 50, 3)),
        (lambda x: np.cumsum(x, axis=1), (333, 7)),
        (lambda x: np.concatenate([x, -x, x + 1, x * x, 2 * x], axis=1), (333, 9)),
        (lambda x: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), (3, 21, 99)),
        (lambda x: x @ x, (333, 8, 8)),
    ],
)
def test_awkward_layouts_are_one_kernel(function, shape):
    x = normal(*shape)
    result, counts = counted(fx.jit(function), x)
    assert (counts["launches"], counts["fallbacks"]) == (1, 0)
    np.testing.assert_allclose(result, function(x), rtol=1e-4, atol=1e-5)
