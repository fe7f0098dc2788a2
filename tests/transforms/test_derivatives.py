"""The derivative transforms, as users call them."""

import dataclasses
import gc

import numpy as np
import pytest

import fusile as fx
from fusile.lazy import trees
from fusile.nn import avg_pool, conv, max_pool
from fusile.ops.attention import attention
from tests.transforms.checks import assert_close, check_derivatives

rng = np.random.default_rng(1)


@dataclasses.dataclass
class Layer:
    weight: object
    extras: dict


def primitives_in(function, *arguments):
    return [node.primitive.name for node in fx.capture(function, *arguments).nodes]


def test_containers_argnums_and_aux(backend):
    def loss(layer, x, scale, *, shift):
        y = (layer.weight @ x) * scale + layer.extras["bias"][0] + shift
        return y.sum(), {"y": y, "note": "kept"}

    weight, x = rng.normal(size=(2, 3)), rng.normal(size=3)
    layer = Layer(weight, {"bias": [np.ones(2, np.float32)], "steps": np.arange(2), "name": "a"})
    function = fx.value_and_grad(loss, argnums=(0, -1), has_aux=True)
    for run in (function, fx.jit(function)):
        (value, aux), (of_layer, of_scale) = run(layer, x, 2.0, shift=1)
        assert_close(
            [value, aux["y"], of_layer.weight, of_scale],
            [
                2 * (weight @ x).sum() + 4,
                2 * weight @ x + 2,
                np.stack([2 * x] * 2),
                sum(weight @ x),
            ],
        )
        assert type(of_layer.weight) is np.ndarray and aux["note"] == "kept"
        assert of_layer.extras["bias"][0].dtype == np.float32
        assert of_layer.extras["steps"].tolist() == [0, 0] and of_layer.extras["name"] is None


def test_python_branches_and_numpy_code_outside_jit():
    def piecewise(x):
        out = np.zeros(2)
        out[0] = x**3 if x > 0 else -x
        return np.sum(out)

    assert [fx.grad(piecewise)(x).item() for x in (2.0, -2.0)] == [12, -1]
    assert fx.grad(fx.grad(piecewise))(2.0).item() == 12


def test_assignment_views_and_sorting():
    def function(x):
        y = x * 1
        row = y.T[1]
        row *= y[0, 0]
        y[[0, 0, 1], 2] = fx.sin(x[1])
        y[y > 1] = 0.5
        return [fx.sort(y, axis=0, descending=True) ** 2, y.reshape(-1)[::-2]]

    check_derivatives(function, [rng.normal(size=(2, 3))])


def test_pooling_attention_and_linalg():
    def network(x, w):
        y = conv(x, w, padding=1)
        pooled = max_pool(y, 3, 2, 1) + avg_pool(y, 2)
        return [attention(pooled, pooled, pooled, causal=True)]

    def likelihood(a, b):
        kernel = a @ a.T + fx.eye(3)
        factor, spectrum = fx.linalg.cholesky(kernel), fx.linalg.eigh(kernel)[0]
        return [b @ fx.linalg.solve(kernel, b) + fx.linalg.slogdet(kernel)[1], factor, spectrum]

    check_derivatives(network, [rng.normal(size=(1, 2, 4, 4)), rng.normal(size=(2, 2, 3, 3))], 1)
    check_derivatives(likelihood, [rng.normal(size=(3, 3)), rng.normal(size=3)], 1)


SPECIAL_POINTS = {
    "a tie in max": (lambda x: x.max(), [1.0, 3.0, 3.0], [0, 0.5, 0.5]),
    "a tie in maximum": (lambda x: fx.maximum(x, 0).sum(), [-1.0, 0.0, 1.0], [0, 0.5, 1]),
    "a running tie": (lambda x: fx.cumulative_max(x).sum(), [2.0, 1.0, 2.0], [2, 0, 1]),
    "a tie in sort": (lambda x: fx.sort(x) @ fx.arange(3.0), [1.0, 1.0, 0.0], [1, 2, 0]),
    "one zero in a product": (fx.prod, [2.0, 0.0, 3.0], [0, 6, 0]),
    "two zeros in a product": (fx.prod, [0.0, 0.0, 3.0], [0, 0, 0]),
    "a running product": (lambda x: fx.cumulative_prod(x).sum(), [2.0, 0.0, 3.0], [1, 8, 0]),
    "repeated reads": (lambda x: x[[0, 0, 2]].sum(), [1.0, 1.0, 1.0], [2, 0, 1]),
    "abs": (lambda x: abs(x).sum(), [-1.0, 0.0, 1.0], [-1, 0, 1]),
    "hypot": (lambda x: fx.hypot(x, x).sum(), [0.0], [0]),
    "a base of zero": (lambda y: (0.0**y).sum(), [2.0, 0.0], [0, 0]),
    "powers at zero": (lambda x: (x ** fx.arange(3.0)).sum(), [0.0, 0.0, 0.0], [0, 1, 0]),
    "a fixed power at zero": (lambda x: (x**0 + x**3).sum(), [0.0], [0]),
    "a root at zero": (lambda x: fx.sqrt(x).sum(), [0.0], [np.inf]),
    "a masked softmax": (lambda x: fx.softmax(x)[0], [0.0, -np.inf, 0.0], [0.25, 0, -0.25]),
    "softplus": (lambda x: fx.logaddexp(x, 0).sum(), [-np.inf, 0, 1e4], [0, 0.5, 1]),
    "stop_gradient": (lambda x: (x * fx.stop_gradient(x)).sum(), [3.0], [3]),
}


@pytest.mark.parametrize("name", SPECIAL_POINTS)
def test_special_points(backend, name):
    function, x, expected = SPECIAL_POINTS[name]
    assert_close(fx.jit(fx.grad(function))(np.array(x)), np.array(expected))
    assert_close(fx.grad(function)(np.array(x)), np.array(expected))
    if np.isfinite(expected).all():
        assert_close(fx.jacfwd(function)(np.array(x)), np.array(expected))


def test_the_last_of_repeated_writes_gets_the_gradient(backend):
    def function(values):
        y = fx.zeros(2)
        y[[0, 1, 0]] = values
        return y.sum()

    assert fx.jit(fx.grad(function))(np.ones(3)).tolist() == [0, 1, 1]


@pytest.mark.parametrize("size", [5, 70_000])
@pytest.mark.parametrize("compiled", [False, True])
def test_edge_cases_small_and_large(backend, size, compiled):
    wrap = fx.jit if compiled else lambda function: function
    assert not wrap(fx.grad(lambda y: (0.0**y).sum()))(np.full(size, 2.0)).any()
    generator, twin = fx.random.default_rng(0), fx.random.default_rng(0)

    def masked(x):
        y = x * (generator.uniform(size=size) > 0.5)
        return y.sum(), y

    function = wrap(fx.grad(masked, has_aux=True))
    for _ in range(2):
        gradient, y = function(np.ones(size))
        np.testing.assert_array_equal(gradient, y)
        np.testing.assert_array_equal(y, np.asarray(twin.uniform(size=size)) > 0.5)


@pytest.mark.parametrize("transform", [fx.grad, fx.jacfwd, fx.jacrev, fx.hessian])
@pytest.mark.parametrize("compiled", [False, True])
def test_writes_happen_once(transform, compiled):
    calls, x = fx.zeros(()), np.array([1.0, 2.0])

    def function(x):
        calls[...] += 1
        x *= 2
        return (x * x).sum()

    (fx.jit(transform(function)) if compiled else transform(function))(x)
    assert calls.item() == 1 and x.tolist() == [2, 4]


def test_later_writes_do_not_reach_a_pull_back():
    x = fx.asarray([0.0, 1.0])
    y, pull_back = fx.vjp(lambda x: fx.exp(x) * x, x)
    x += 5
    y[...] = 0
    assert_close(pull_back(fx.ones(2))[0], np.array([1, 2 * np.e]))


def test_nested_derivatives_keep_their_variables_apart():
    assert fx.grad(lambda x: x * fx.grad(lambda y: x + y)(1.0))(1.0).item() == 1
    assert fx.grad(lambda x: fx.jvp(lambda y: x * y * y, (x,), (1.0,))[1])(3.0).item() == 12


def test_jacobians_of_containers():
    def function(pair):
        return {"outer": pair[0][:, None] * pair[1], "total": pair[0].sum() ** 2}

    a, b = rng.normal(size=2), rng.normal(size=3)
    expected = {
        "outer": (np.einsum("ik,j->ijk", np.eye(2), b), np.einsum("i,jk->ijk", a, np.eye(3))),
        "total": (np.full(2, 2 * a.sum()), np.zeros(3)),
    }
    for transform in (fx.jacfwd, fx.jacrev):
        assert_close(transform(function)((a, b)), expected)
    blocks = fx.hessian(lambda a, s: (a @ a) * s, argnums=(0, 1))(a, 3.0)
    assert_close(blocks, ((6 * np.eye(2), 2 * a), (2 * a, 0.0)))
    assert fx.jacrev(lambda x: x[:0])(a).shape == (0, 2)


def _network(x, w):
    images = x[:, None, None, :] * x[:, None, :, None]
    y = max_pool(conv(images, w, stride=2, padding=1), 2)
    return fx.tanh(y).mean()


SYMBOLIC = {
    "slices": lambda x, w: (x[1:, ::2] * x[:-1, ::2]).sum() + (x[::-1] * x[0])[::2, 2:].sum(),
    "folds": lambda x, w: fx.cumulative_sum(x, axis=0).max(0).prod() + fx.sort(x).std(),
    "products": lambda x, w: fx.log_softmax(x @ x.T)[:, 0].mean() + fx.concat([x, x * x]).var(),
    "masks": lambda x, w: (x[x > 0] ** 2).mean() + x[x[:, 0] < 9].sum(),
    "loop": lambda x, w: fx.scan(lambda h, row: (fx.sin(h + row), h), x[0], x)[1].sum(),
    "network": _network,
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_one_trace_serves_all_sizes(backend, name):
    gradient = fx.grad(SYMBOLIC[name], (0, 1))
    compiled, w = fx.jit(gradient), rng.normal(size=(2, 1, 3, 3))
    before = fx.stats()["traces"]
    for rows, columns in [(5, 6), (6, 8), (9, 7), (4, 11), (7, 9)]:
        x = rng.normal(size=(rows, columns))
        actual = compiled(x, w)
        with fx.use_backend("numpy"):
            assert_close(actual, gradient(x, w))
    assert fx.stats()["traces"] - before == 2


def test_graphs_with_named_sizes():
    spec = fx.Spec(("n",), "float64")
    x = rng.normal(size=4)
    assert_close(fx.capture(fx.hessian(lambda x: (x**3).sum()), spec)(x), np.diag(6 * x))
    assert_close(fx.grad(fx.capture(lambda x: fx.sin(x)[1:].sum(), spec))(x)[1:], np.cos(x[1:]))


def test_the_backward_graph_is_lean():
    x = np.ones((4, 6))
    assert primitives_in(fx.grad(lambda x: fx.exp(x).sum()), x) == ["input", "exp"]
    halves = primitives_in(fx.grad(lambda x: (x[:, :3] * x[:, 3:]).sum()), x)
    assert halves == ["input", "slice", "slice", "concatenate"]
    assert "equal" not in primitives_in(fx.grad(lambda x: fx.softmax(x)[0, 0]), x)
    weights = fx.capture(fx.grad(lambda w, x: fx.tanh(x @ w.T).sum()), x, x)
    assert weights.outputs[0].primitive.name == "matmul"


def test_a_gradient_keeps_no_data_alive():
    w = fx.asarray(np.ones(1 << 16))
    gc.collect()
    gc.disable()
    try:
        levels = []
        for _ in range(6):
            w -= 0.1 * fx.grad(lambda w: (w * w).sum())(w)
            fx.eval(w)
            levels.append(fx.stats()["live_bytes"])
    finally:
        gc.enable()
    assert levels[-1] == levels[1]


def test_half_precision_and_mixed_dtypes():
    gradients = fx.grad(lambda xs: (xs[0] * xs[1]).max())((np.ones(4096, "f2"), np.float64(4096)))
    assert [x.dtype for x in trees.flatten(gradients)[0]] == [np.float16, np.float64]
    assert_close(gradients, (np.ones(4096), 1.0))


def _doubling(x):
    return fx.while_loop(lambda x: x < 9, lambda x: 2 * x, x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fx.grad(lambda x: x * 1.0)(1), r"floats, not int; write 1\.0"),
        (lambda: fx.grad(fx.sum)(np.arange(3)), r"not int64.*astype\(float\)"),
        (lambda: fx.jit(fx.grad(lambda x: x * 1.0))(1), r"floats, not int;"),
        (lambda: fx.grad(abs)(1j), "real and the imaginary part"),
        (lambda: fx.grad(lambda x: x * 1j)(1.0), "complex result"),
        (lambda: fx.grad(fx.sin)(np.ones(3)), r"scalar, not float64\[3\].*\.sum\(\).*jacrev"),
        (lambda: fx.grad(lambda x: (x, x))(1.0), r"not \(\*, \*\).*has_aux=True"),
        (lambda: fx.grad(fx.argmax)(np.ones(3)), "returns a float"),
        (lambda: fx.grad(fx.sin, has_aux=True)(1.0), r"\(value, aux\)"),
        (lambda: fx.grad(fx.sin, argnums=1)(1.0), "1 positional"),
        (lambda: fx.grad(_doubling)(1.0), "while_loop.*reverse mode.*fx.scan.*fx.jvp"),
        (lambda: fx.grad(lambda x: float(x) * x)(1.0), "stop_gradient"),
        (lambda: fx.grad(3.0), "takes a function"),
        (lambda: fx.jvp(fx.sin, 1.0, 1.0), "as tuples"),
        (lambda: fx.jvp(fx.sin, (np.ones(2),), (np.ones(3),)), r"float64\[2\], not float64\[3\]"),
        (lambda: fx.vjp(lambda x: (x, x), 1.0)[1](1.0), "must have the structure"),
    ],
)
def test_errors_say_what_to_do(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_number_that_was_read_out_can_be_logged_but_not_computed_with():
    log = []

    def logged(x):
        log.append(f"{x.sum().item():.1f} {x.tolist()}")
        return (x * fx.stop_gradient(x).max().item()).sum()

    assert fx.grad(logged)(np.array([1.0, 2.0])).tolist() == [2, 2] and log == ["3.0 [1.0, 2.0]"]
    for cut in (lambda x: x.sum() + x[0].item(), lambda x: 2 * sum(x.tolist())):
        with pytest.raises(fx.TraceError, match=r"test_derivatives.py:\d+: item"):
            fx.grad(cut)(np.ones(2))
