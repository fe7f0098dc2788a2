"""Faults that other tensor libraries have shipped: lazily and under jit, small and large."""

import numpy as np
import pytest

import fusile as fx
from fusile.runtime.checking import always_compile

NAN, INF = np.nan, np.inf
pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture(params=["lazy", "jit"])
def way(request):
    """Turns a function of fusile arrays into the one to call."""
    return fx.jit if request.param == "jit" else lambda function: function


@pytest.fixture(params=[1, 100_003], ids=["small", "large"])
def copies(request):
    """How often the input is repeated. Many reach the vector and threaded paths."""
    return request.param


def tiled(values, copies, dtype=None):
    return fx.asarray(np.tile(np.array(values, dtype), copies))


def check(actual, expected, copies=1):
    expected = np.tile(expected, copies) if copies > 1 else np.array(expected)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(np.asarray(actual), expected)


def test_a_long_sum_does_not_stall(way):
    check(way(lambda x: x.mean(0))(fx.ones((2**25, 2), dtype=fx.float32)), [1, 1])


def test_a_float16_intermediate_does_not_overflow(way, copies):
    result = way(fx.std)(tiled([-300, 300], copies, np.float16))
    assert result.dtype == fx.float16
    check(result, 300)


def test_an_arg_reduction_finds_the_first_nan(way, copies):
    check(way(fx.argmax)(tiled([2, NAN, 7], copies)), 1)
    check(
        way(lambda x: fx.argmax(x.reshape(-1, 3), axis=1))(tiled([2, NAN, 7], copies)), [1] * copies
    )


def test_a_nan_test_is_kept(way, copies):
    check(way(lambda x: fx.isnan(x - INF))(tiled([INF], copies)), [True], copies)


def test_a_product_with_zero_is_not_rewritten(way, copies):
    check(way(lambda x: x * 0)(tiled([INF, 2], copies)), [NAN, 0], copies)


def test_integer_division_floors(way, copies):
    quotient, rest = way(lambda x, y: divmod(x, y))(tiled([-9, 9], copies), tiled([4, -4], copies))
    check(quotient, [-3, -3], copies)
    check(rest, [3, -3], copies)


def test_a_division_does_not_trap(way, copies):
    x, y = tiled([7, -(2**31)], copies, np.int32), tiled([0, -1], copies, np.int32)
    check(way(lambda x, y: x % y)(x, y), [0, 0], copies)
    check(way(lambda x, y: x // y)(x, y), [0, -(2**31)], copies)


def test_folding_is_like_running(way, copies):
    def function(x):
        return fx.asarray(16777217.0, dtype=fx.float32).astype(fx.int32) + x

    check(way(function)(tiled([0], copies, np.int32)), [16777216], copies)
    x = tiled([16777217.0], copies)
    check(way(lambda x: x.astype(fx.float32).astype(fx.int32))(x), [16777216], copies)


def test_an_empty_contraction_is_zero(way, copies):
    product = way(lambda x, y: x @ y)
    for depth in (3, 4, 0):  # The last is served by a trace for any size.
        check(product(fx.ones((2 * copies, depth)), fx.ones(depth)), [depth, depth], copies)
    check(way(lambda x, y: x @ y)(fx.ones((2 * copies, 0)), fx.ones(0)), [0, 0], copies)


def test_a_0d_array_serves_as_a_scalar(way, copies):
    def assign(a, value):
        a[1] = value

    a = fx.zeros(2 * copies)
    way(assign)(a, fx.asarray(4.0))
    check(a, [0, 4] + [0, 0] * (copies - 1))


def test_the_dtype_is_in_every_cache_key(way, copies):
    function = way(lambda x: x.astype(fx.float32) * 2)
    for dtype in (np.int8, np.uint16):
        check(function(tiled([3, 5], copies, dtype)), [6, 10], copies)


def test_an_update_may_overlap_its_source(way, copies):
    def symmetrize(a):
        a += a.T

    side = min(copies, 301)
    a = fx.asarray(np.tile([[0, 1], [5, 0]], (side, side)))
    way(symmetrize)(a)
    check(a, np.tile([[0, 6], [6, 0]], (side, side)))


def test_an_imported_buffer_may_change_later(way, copies):
    n = np.zeros(max(1000, copies))
    t = way(lambda x: x + 0)(fx.asarray(n))
    n[0] = 9
    check(t[0], 0)


def test_an_output_is_not_reused(way, copies):
    f = way(lambda x: 2 * x)
    check(f(tiled([5], copies)) - f(tiled([1], copies)), [8], copies)
    check(f(np.tile([5], copies)) - f(np.tile([1], copies)), [8], copies)


def test_the_gradient_at_a_special_point(way, copies):
    check(way(fx.grad(lambda y: (0.0**y).sum()))(tiled([2.0], copies)), [0], copies)


def test_random_numbers_are_drawn_once(way, copies):
    rng = fx.random.default_rng(0)

    def dropped(x):
        y = x * (rng.uniform(size=x.shape) > 0.5)
        return y.sum(), y

    gradient, y = way(fx.grad(dropped, has_aux=True))(fx.ones(32 * min(copies, 4001)))
    assert 0 < y.mean() < 1
    check(gradient, np.asarray(y))


def test_a_pooling_window_may_hang_over_the_edge(way, copies):
    from onnx import parser

    model = fx.onnx.load(
        parser.parse_model("""
            <ir_version: 10, opset_import: ["": 19]>
            pool (float[n, 1, 3] x) => (float[n, 1, 2] y) {
                y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)
            }""")
    )
    x = tiled([2, 4, 6], copies, np.float32).reshape(-1, 1, 3)
    check(way(lambda x: model({"x": x})["y"])(x).reshape(-1), [3, 6], copies)


@pytest.mark.slow
def test_counts_have_64_bits(way):
    result = way(lambda x: x + 1)(fx.ones(2**31 + 8, dtype=fx.int8))
    fx.eval(result)
    check(result[-1], 2)


def test_a_wide_graph_does_not_overflow_the_stack(way):
    check(way(lambda: fx.stack([fx.ones(2) for _ in range(10_000)]).sum())(), 20_000)


def test_a_deep_graph_does_not_overflow_the_stack(way):
    check(way(lambda x: sum(x for _ in range(3000)))(fx.ones(2)), [3000, 3000])


@pytest.mark.parametrize("compiles", [False, True])
def test_shared_nodes_are_walked_once(way, copies, compiles):
    def doubled(x):
        for _ in range(60):
            x = x + x
        return x

    with always_compile() if compiles else np.errstate():
        check(way(doubled)(fx.ones(copies)), [2.0**60], copies)
