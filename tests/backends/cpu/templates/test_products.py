"""Matmul and convolution against float64, at sizes around every tile and block edge."""

import gc
import itertools
import weakref

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.target import host_target

generator = np.random.default_rng(0)
EDGES = [0, 1, 2, 3, 5, 6, 7, 11, 12, 13, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 97, 127, 129, 193]
DEPTHS = [*EDGES, 383, 384, 385, 769]


def compiled(function, *arguments):
    before = fx.stats()
    result = function(*arguments)
    assert fx.stats().fallbacks == before.fallbacks
    assert fx.stats().launches > before.launches or not result.size
    return result


def assert_close(result, left, right, then=lambda x: x):
    """Within the rounding that a sum of these products may have."""
    unit = {2: 2.0**-8, 4: 2.0**-20, 8: 2.0**-49}[result.dtype.itemsize]
    left, right = left.astype(np.float64), right.astype(np.float64)
    expected = then(left @ right)
    assert result.shape == expected.shape
    assert (abs(result.astype(np.float64) - expected) <= unit * (abs(left) @ abs(right) + 2)).all()


def random_sizes(count):
    return [tuple(int(generator.choice(x)) for x in (EDGES, DEPTHS, EDGES)) for _ in range(count)]


LAYOUTS = {
    "plain": (lambda a, b: a @ b, lambda m, k, n: [(m, k), (k, n)]),
    "left transposed": (lambda a, b: a.T @ b, lambda m, k, n: [(k, m), (k, n)]),
    "right transposed": (lambda a, b: a @ b.T, lambda m, k, n: [(m, k), (n, k)]),
    "strided": (lambda a, b: a[::2, ::-1] @ b[:, ::3], lambda m, k, n: [(2 * m, k), (k, 3 * n)]),
    "broadcast": (lambda a, b: a @ b, lambda m, k, n: [(2, 1, m, k), (3, k, n)]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matmul(layout, dtype):
    function, shapes = LAYOUTS[layout]
    dtype, jitted = getattr(fx, dtype), fx.jit(function)
    for sizes in [(20, 21, 22), (23, 24, 25), *random_sizes(60 if dtype == fx.float32 else 15)]:
        a, b = (generator.standard_normal(shape).astype(dtype) for shape in shapes(*sizes))
        result = compiled(jitted, a, b)
        a, b = a.astype(np.float64), b.astype(np.float64)
        unit = {2: 2.0**-8, 4: 2.0**-21, 8: 2.0**-50}[dtype.itemsize]
        assert (
            abs(result.astype(np.float64) - function(a, b)) <= unit * function(abs(a), abs(b))
        ).all(), sizes


@pytest.mark.parametrize("sizes", [*random_sizes(12), (1, 800, 700), (300, 1024, 1100)])
def test_constant_weights_and_an_epilogue(sizes):
    rows, depth, columns = sizes
    x, w, b = (
        generator.standard_normal(s).astype(np.float32)
        for s in [(rows, depth), (depth, columns), columns]
    )
    result = compiled(fx.jit(lambda x: np.maximum(x @ w + b, 0)), x)
    assert_close(result, x, w, lambda product: np.maximum(product + b, 0))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("layout", ["plain", "left transposed", "right transposed", "broadcast"])
def test_a_deep_product_with_few_results_is_cut_into_parts(layout, dtype):
    function, shapes = LAYOUTS[layout]
    jitted = fx.jit(function)
    for depth in (5000, 4096, 0, 7, 1023, 1024, 1025, 20_001):
        a, b = (generator.standard_normal(shape).astype(dtype) for shape in shapes(13, depth, 20))
        result = compiled(jitted, a, b)
        assert "reduce" in "".join(jitted.program_for(a, b).describe())
        a, b = a.astype(np.float64), b.astype(np.float64)
        bound = 4 * np.finfo(dtype).eps * function(abs(a), abs(b))
        assert (abs(result - function(a, b)) <= bound).all(), depth


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_matrix_and_a_vector(dtype):
    def products(a, long, short):
        return a.T @ long, long @ a, a @ short, short @ a.T

    for function in (fx.jit(products), products):
        for rows, columns in [(5003, 130), (37, 4500), (9, 129), (0, 200), (200, 0), (1, 1)]:
            shapes = (rows, columns), rows, columns
            arrays = [generator.standard_normal(shape).astype(dtype) for shape in shapes]
            exact = [x.astype(np.float64) for x in arrays]
            results = function(*map(fx.asarray, arrays))
            for ours, theirs, scale in zip(results, products(*exact), products(*map(abs, exact))):
                assert (abs(np.asarray(ours) - theirs) <= 4 * np.finfo(dtype).eps * scale).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_threads_share_the_rows_of_a_matrix_that_one_row_multiplies(dtype):
    jitted = fx.jit(lambda a, b: np.maximum(a @ b, 0))
    # Whole parts of 250, then an open depth with a rest, with no whole part, and with nothing.
    for depth in (1000, 1009, 2048, 255, 0):
        a, b = (generator.standard_normal(s).astype(dtype) for s in [(1, depth), (depth, 601)])
        results = []
        for count in (1, 2):
            fx.set_num_threads(count)
            results.append(compiled(jitted, a, b))
        assert "reduce" in "".join(jitted.program_for(a, b).describe())
        assert np.array_equal(*results)
        assert_close(results[0], a, b, lambda product: np.maximum(product, 0))


@pytest.mark.parametrize("rows", [2, 6, 7, 12, 13, 18, 19, 32, 33])
def test_few_rows_times_a_matrix_beyond_the_caches(rows):
    a, b = (generator.standard_normal(s, np.float32) for s in [(rows, 1003), (1003, 1101)])
    assert_close(compiled(fx.jit(np.matmul), a, b), a, b)


def test_operands_are_not_copied_and_constants_are_packed_once():
    a, b = (generator.standard_normal((1500, 1500)).astype(np.float32) for _ in range(2))
    function = fx.jit(lambda a, b, rows: a.T[:rows] @ b[::-1].T)
    # With a matrix unit, each thread also holds its blocks arranged for that.
    threads = min(fx.get_num_threads(), 4)
    scratch = threads * (2 << 20) if host_target().has_amx else a.nbytes / 4
    # Only for many rows is the whole right operand packed, once, instead of in every task.
    for rows, panels in ((200, 0), (1500, b.nbytes)):
        start = fx.stats(reset_peak=True).live_bytes
        result = function(a, b, rows)
        assert fx.stats().peak_bytes - start - result.nbytes - panels < scratch
        assert_close(result, a.T[:rows], b[::-1].T)
    graph = fx.capture(lambda x: x @ b, fx.Spec(("n", 1500), fx.float32))
    graph(a[:5])
    start = fx.stats(reset_peak=True).live_bytes
    assert_close(graph(a[:9]), a[:9], b)
    assert fx.stats().peak_bytes - start < b.nbytes / 4


@pytest.mark.parametrize("weights", ["argument", "constant", "seven bits"])
@pytest.mark.parametrize("types", list(itertools.product([np.int8, np.uint8], repeat=2)))
def test_bytes_sum_exactly(types, weights):
    def product(a, b):
        return a.astype(np.int32) @ b.astype(np.int32)

    for rows, depth, columns in [(7, 1601, 70), (33, 64, 129), (1, 35, 17)]:
        a, b = (
            generator.choice([np.iinfo(t).min, np.iinfo(t).max, 1, 100], shape).astype(t)
            for t, shape in zip(types, [(rows, depth), (depth, columns)])
        )
        b = b // 2 if weights == "seven bits" else b
        if weights == "argument":
            result = compiled(fx.jit(product), a, b)
        else:
            result = compiled(fx.jit(lambda a, b=b: product(a, fx.asarray(b))), a)
        np.testing.assert_array_equal(result, product(a, b))


def direct_convolution(x, weight, stride, padding, dilation, groups):
    """One product for each place in the window, in float64."""
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding])
    window = weight.shape[2:]
    space = [
        (n - (k - 1) * d - 1) // s + 1 for n, k, s, d in zip(x.shape[2:], window, stride, dilation)
    ]
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    total = 0
    for tap in np.ndindex(*window):
        region = [
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilation, space, stride)
        ]
        inputs = x[(..., *region)].reshape(len(x), groups, weight.shape[1], *space)
        total = total + np.einsum("ngc...,goc->ngo...", inputs, grouped[(..., *tap)])
    return total.reshape(len(x), len(weight), *space)


@pytest.mark.parametrize("seed", range(36))
def test_convolution(seed):
    draw = np.random.default_rng(seed)
    rank, groups = 1 + seed % 3, int(draw.choice([1, 1, 1, 2, 9]))
    inner, outer = (
        int(draw.choice([1, 3, 16, 17, 65][: 5 if groups < 9 else 2])),
        int(draw.choice([1, 7, 16, 65])),
    )
    window, stride, dilation = (draw.integers(1, top, rank).tolist() for top in (4, 3, 3))
    padding = [tuple(pair) for pair in draw.integers(0, 3, (rank, 2)).tolist()]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    weight = draw.standard_normal((groups * outer, inner, *window)).astype(np.float32)
    if seed % 2:
        function, extra = fx.jit(lambda x: fx.nn.conv(x, weight, **options)), ()
    else:
        function, extra = fx.jit(lambda x, w: fx.nn.conv(x, w, **options)), (weight,)
    for batch in (2, 1):
        x = draw.standard_normal(
            (batch, groups * inner, *draw.integers(5, 40 // rank, rank))
        ).astype(np.float32)
        expected = direct_convolution(x, weight, **options)
        np.testing.assert_allclose(compiled(function, x, *extra), expected, rtol=1e-4, atol=2e-4)


def test_a_chain_of_convolutions_transposes_only_at_its_ends():
    weights = [generator.standard_normal((32, 32, k, k)).astype(np.float32) / 20 for k in (3, 1, 3)]

    def chain(x):
        for weight in weights:
            x = np.maximum(fx.nn.conv(x, weight, padding="same") + 1, 0)
        return x

    plan = fx.explain(chain, np.zeros((2, 32, 20, 20), np.float32))
    assert plan.count("conv kernel") + plan.count("winograd kernel") == 3
    assert plan.count("map kernel") == 2


@pytest.mark.parametrize("columns", [300, 256])
def test_packed_weights_replace_the_original_and_give_it_back(columns):
    weights = generator.standard_normal((columns, 201)).astype(np.float32)
    graph = fx.capture(lambda x: x @ weights.T, fx.Spec(("n", 201), fx.float32))
    [literal] = (node.params["value"] for node in graph.nodes if node.primitive.name == "constant")
    original = weakref.ref(literal.array)
    x = generator.standard_normal((20, 201)).astype(np.float32)
    assert_close(graph(x), x, weights.T)
    gc.collect()
    assert original() is None
    np.testing.assert_array_equal(literal.array, weights.T)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("size", "groups"), [(2, 3), (2, 41), (4, 2), (4, 37), (8, 5), (8, 16)])
def test_small_groups_keep_to_themselves(size, groups, dtype):
    draw = np.random.default_rng(size)
    weight = draw.standard_normal((groups * size, size, 3, 2)).astype(dtype)
    x = draw.standard_normal((2, groups * size, 7, 71)).astype(dtype)
    x[0, size, 3, 5] = np.nan
    options = {"stride": [2, 1], "padding": [(1, 1), (0, 2)], "dilation": [1, 2], "groups": groups}
    function = fx.jit(lambda x: fx.nn.conv(x, weight, **options) + 1)
    assert "depthwise kernel" in fx.explain(function, x)
    expected = direct_convolution(x, weight, **options) + 1
    assert np.isnan(expected).any((0, 2, 3)).sum() == size
    np.testing.assert_allclose(compiled(function, x), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_convolution(seed):
    draw, dtype = np.random.default_rng(seed), (np.float32, np.float64)[seed % 4 == 3]
    rank, groups, multiplier = 1 + seed % 3, int(draw.choice([8, 17, 64, 85])), 1 + seed // 9
    window, stride, dilation = (draw.integers(1, top, rank).tolist() for top in (6, 3, 3))
    padding = [tuple(pair) for pair in draw.integers(0, 3, (rank, 2)).tolist()]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    weight = draw.standard_normal((groups * multiplier, 1, *window)).astype(dtype)
    then = (lambda y: y, lambda y: np.maximum(y, 0))[seed % 2]
    function = fx.jit(lambda x, w: then(fx.nn.conv(x, w, **options)))
    for last in (9, 150):
        x = draw.standard_normal((2, groups, *[9] * (rank - 1), last)).astype(dtype)
        assert "depthwise kernel" in fx.explain(function, x, weight)
        expected = then(direct_convolution(x, weight, **options))
        np.testing.assert_allclose(compiled(function, x, weight), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("columns", [5, 10, 32])
def test_a_wide_transpose_times_a_few_columns(columns):
    jitted = fx.jit(lambda a, b: a.T @ b - 1)
    for samples in (600, 5000, 3, 0):
        a, b = (generator.standard_normal((samples, n), np.float32) for n in (130, columns))
        assert_close(compiled(jitted, a, b), a.T, b, lambda product: product - 1)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_rows_that_a_thread_has_packed_are_not_taken_for_those_of_the_next_launch(threads):
    function = fx.jit(lambda a, b, c: (a.T @ c, b.T @ c))
    fx.set_num_threads(threads)
    for _ in range(3):
        a, b, c = (generator.integers(-3, 4, (300, n)).astype("f4") for n in (200, 200, 1000))
        for result, left in zip(compiled(function, a, b, c), (a, b)):
            np.testing.assert_array_equal(result, left.T @ c)
