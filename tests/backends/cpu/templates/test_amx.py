"""Products on the matrix unit are as exact as float32's own, for every kind of number."""

import random

import ml_dtypes
import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import amx, machine, templates
from fusile.backends.cpu.target import AMX, host_target, target_named
from fusile.backends.cpu.templates import attention_launch, blocking
from fusile.backends.cpu.templates.amx_tiles import amx_module, names_for
from fusile.backends.cpu.templates.attention import Attention, attention_module
from fusile.backends.cpu.templates.product import product_module
from fusile.backends.cpu.templates.product_parameters import Product
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.runtime.checking import checking
from tests.backends.cpu.templates.test_products import LAYOUTS
from tests.backends.cpu.test_elementwise_targets import undefined_symbols
from tests.processes import run

needs_unit = pytest.mark.skipif(
    not (host_target().has_amx and amx.is_granted()), reason="needs a processor with AMX"
)
generator = np.random.default_rng(0)
ULP = 2.0**-23


@pytest.fixture(autouse=True)
def same_numbers():
    """The bounds are tight, so a test's numbers must not depend on the tests before it."""
    generator.bit_generator.state = np.random.PCG64(0).state


@pytest.fixture
def any_size(monkeypatch):
    """Use the unit even where it does not repay, so that small cases reach all its edges."""
    monkeypatch.setattr(blocking, "unit_repays", lambda *sizes: True)
    monkeypatch.setattr(attention_launch, "_uses_unit", lambda p, _: p.queries > 3)
    monkeypatch.setattr(templates, "suits_small_products", lambda *step: False)
    blocking.configurer.cache_clear()
    yield
    blocking.configurer.cache_clear()


def normal(*shape):
    return generator.standard_normal(shape, np.float32)


def uses_unit(jitted, *arguments):
    kinds = {"matmul": Product, "conv": Product, "attention": Attention}
    [launch] = [x for x in jitted.program_for(*arguments).launches if x.name in kinds]
    values = tuple(x.entry if isinstance(x, machine.Code) else x for x in launch.sizes)
    kind, parameters = kinds[launch.name], launch.configure(values, 2).parameters
    return bool(kind(*parameters[: len(kind._fields)]).uses_unit)


def on_unit(function, *arguments):
    """The result, which must have the same bits with guard pages and on any number of threads."""
    jitted = fx.jit(lambda *arrays: function(*arrays))
    assert uses_unit(jitted, *arguments)
    with checking():
        result = jitted(*arguments)
    for threads in (1, 2, 5):
        fx.set_num_threads(threads)
        np.testing.assert_array_equal(jitted(*arguments), result)
    return result


def assert_rounded(result, left, right, units=4):
    with np.errstate(all="ignore"):
        left, right = left.astype(np.float64), right.astype(np.float64)
        expected, bound = left @ right, units * ULP * (abs(left) @ abs(right)) + 2.0**-145
        is_finite = np.isfinite(expected.astype(np.float32))
        np.testing.assert_array_equal(result[~is_finite], expected.astype(np.float32)[~is_finite])
        assert (abs(result - expected) <= bound)[is_finite].all()


@needs_unit
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_edge_and_layout(layout, any_size):
    function, shapes = LAYOUTS[layout]
    choose = random.Random(layout).choice
    for _ in range(12):
        rows = choose([25, 32, 33, 48, 49, 64, 100, 530])
        depth = choose([9, 16, 17, 31, 32, 33, 100, 513, 1100])
        a, b = (normal(*x) for x in shapes(rows, depth, choose([33, 48, 64, 65, 80, 81, 97, 200])))
        exact = function(a.astype(np.float64), b.astype(np.float64))
        error = abs(on_unit(function, a, b) - exact)
        assert (error <= 4 * ULP * function(abs(a), abs(b))).all()


@needs_unit
@pytest.mark.parametrize("depth", [70, 2100])
@pytest.mark.parametrize("columns", [10, 30, 200])
def test_constant_weights_and_an_epilogue(depth, columns, any_size):
    a, weights, bias = normal(75, depth), normal(depth, columns), normal(columns)
    result = on_unit(lambda a: np.maximum(a @ weights + bias, 0), a)
    expected = np.maximum(a.astype(np.float64) @ weights + bias, 0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=16 * ULP * depth**0.5)


@needs_unit
@pytest.mark.parametrize("depth", [512, 40_000])
@pytest.mark.parametrize("signs", [True, False])
def test_the_error_is_no_larger_than_a_chain_of_float32_sums_has(depth, signs):
    a, b = (x if signs else abs(x) for x in (normal(256, depth), normal(depth, 256)))
    exact = a.astype(np.float64) @ b
    chain = np.cumsum(a[:4, :, None] * b, axis=1, dtype=np.float32)[:, -1]
    error = fx.jit(np.matmul)(a, b) - exact
    assert np.sqrt(np.mean(error**2)) < np.sqrt(np.mean((chain - exact[:4]) ** 2))
    assert abs(error.mean()) < 0.1 * ULP * abs(exact).mean()


@needs_unit
def test_what_float32_holds_exactly_comes_out_exactly():
    a = normal(256, 256) * np.exp(4 * normal(256, 256))
    order = generator.permutation(256)
    shuffle = np.eye(256, dtype=np.float32)[order]
    np.testing.assert_array_equal(on_unit(np.matmul, shuffle, a), a[order])
    np.testing.assert_array_equal(on_unit(np.matmul, a, shuffle.T.copy()), a[:, order])
    for left, right in ((4000, 4), (4, 4000), (300, 300), (100_000, 1)):
        x, y = (generator.integers(-n, n + 1, (256, 256)) for n in (left, right))
        np.testing.assert_array_equal(on_unit(np.matmul, x.astype("f4"), y.astype("f4")), x @ y)


@needs_unit
def test_a_single_term_is_within_two_units_in_the_last_place():
    a, scales = normal(512, 512), normal(512)
    result, exact = on_unit(np.matmul, a, np.diag(scales)), a.astype(np.float64) * scales
    assert (abs(result - exact) <= 2 * np.spacing(abs(a * scales))).all()


@needs_unit
def test_equal_rows_and_columns_give_equal_bits(any_size):
    a, b = normal(197, 300), normal(300, 523)
    a[::7], b[:, ::9] = a[0], b[:, :1]
    result = on_unit(np.matmul, a, b)
    assert (result[::7] == result[0]).all()
    assert (result[:, ::9] == result[:, :1]).all()


@needs_unit
@pytest.mark.parametrize("left", ["float32", "float16", ml_dtypes.bfloat16])
@pytest.mark.parametrize("right", ["float32", "float16", ml_dtypes.bfloat16])
def test_numbers_with_fewer_pieces(left, right, any_size):
    a, b = normal(40, 70).astype(left).astype("f4"), normal(70, 90).astype(right).astype("f4")
    assert_rounded(on_unit(np.matmul, a, b), a, b, units=2)


@needs_unit
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    "bits", [0x7F800000, 0xFF800000, 0x7FC00000, 0x7F800001, 0x7FFF8000, 0xFFFFFFFF, 0x7F7FFFFF]
)
def test_infinities_nan_and_the_largest_number(side, bits, any_size):
    operands = normal(100, 70) / 8, normal(70, 150) / 8
    operands[1 - side][::3, ::2] = 0
    operands[side].view(np.uint32)[40, 66] = bits
    assert_rounded(on_unit(np.matmul, *operands), *operands)


@needs_unit
@pytest.mark.parametrize(
    "powers",
    [(-140, 100), (-135, 60), (-128, 20), (-110, 0), (-90, 0), (-62, -62), (-40, -40), (60, 58)],
)
@pytest.mark.parametrize("order", [1, -1])
def test_tiny_and_huge_numbers_keep_their_precision(powers, order, any_size):
    a, b = normal(100, 70), normal(70, 150)
    a[30:70], b[:, 100:] = (np.ldexp(x, n) for x, n in zip((a[30:70], b[:, 100:]), powers[::order]))
    assert_rounded(on_unit(np.matmul, a, b), a, b)


@needs_unit
def test_a_matrix_times_its_transpose_is_exactly_symmetric():
    a = normal(333, 400)
    result = on_unit(lambda a: a @ a.T, a)
    assert_rounded(result, a, a.T, units=8)
    assert (result == result.T).all()
    shallow = fx.jit(lambda a: a @ a.T + 1)(normal(1000, 90))
    assert (shallow == shallow.T).all()


@pytest.mark.parametrize("dtype", ["float32", "float16", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(400, 300), (2, 300, 1300), (1000, 200)])
def test_a_product_is_symmetric_though_the_transpose_is_another_array(shape, dtype):
    a = normal(*shape).astype(dtype)
    constant = a.mT.copy()
    for result in (
        fx.jit(np.matmul)(a, constant),
        fx.jit(lambda a, b: a @ b.mT)(a, a),
        fx.jit(lambda a: 2 * (a @ constant))(a) / 2,
        np.asarray(fx.asarray(a) @ a.mT),
    ):
        assert (result == result.mT).all()
        exact, unit = a.astype("f8") @ a.astype("f8").mT, float(ml_dtypes.finfo(dtype).eps)
        np.testing.assert_allclose(result.astype("f8"), exact, rtol=8 * unit, atol=1e-3)


@needs_unit
@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution(groups, any_size):
    x, weight = normal(2, 24 * groups, 13, 11), normal(70 * groups, 24, 3, 2)
    options = {"stride": (2, 1), "padding": 1, "groups": groups}
    with fx.use_backend("numpy"):
        expected = np.asarray(fx.nn.conv(x.astype("f8"), weight.astype("f8"), **options))
    result = on_unit(lambda x: fx.nn.conv(x, weight, **options), x)
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=2e-5)


@needs_unit
@pytest.mark.parametrize("sizes", [(25, 9, 33), (70, 64, 10), (100, 131, 97), (300, 4500, 200)])
def test_bytes_sum_exactly(sizes, any_size):
    a = generator.integers(0, 256, sizes[:2], np.uint8)
    weights = generator.integers(-128, 128, sizes[1:], np.int8)
    result = on_unit(lambda a: a.astype("i4") @ fx.asarray(weights).astype("i4"), a)
    np.testing.assert_array_equal(result, (a.astype("f8") @ weights).astype("i4"), strict=True)


@needs_unit
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sharpness", [1, 30])
@pytest.mark.parametrize("sizes", [(5, 20, 8, 8), (70, 300, 40, 100), (600, 600, 64, 64)])
def test_attention(sizes, sharpness, causal, any_size):
    queries, keys, size, value_size = sizes
    q, k, v = (
        normal(2, queries, size) * sharpness,
        normal(2, keys, size),
        normal(2, keys, value_size),
    )
    v[1, keys // 2, 3] = np.inf if sharpness == 1 and not causal else 0
    scores = q.astype(np.float64) @ k.mT / size**0.5
    scores[:, ~np.tri(queries, keys, keys - queries, bool) & causal] = -np.inf
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    result = on_unit(lambda *arrays: fx.nn.attention(*arrays, causal=causal), q, k, v)
    expected = weights / weights.sum(axis=-1, keepdims=True) @ v
    np.testing.assert_allclose(result, expected, rtol=0, atol=3e-6 * sharpness)


def print_use_of_unit():
    assert not uses_unit(fx.jit(np.matmul), normal(16, 512), normal(512, 512))
    print(uses_unit(fx.jit(np.matmul), normal(256, 256), normal(256, 256)))


@needs_unit
def test_small_products_and_a_named_level_do_without_the_unit(monkeypatch):
    assert run("tests.backends.cpu.templates.test_amx", "print_use_of_unit()").strip() == "True"
    monkeypatch.setenv("FUSILE_TARGET", "x86-64-v4")
    assert run("tests.backends.cpu.templates.test_amx", "print_use_of_unit()").strip() == "False"


def test_the_routines_and_drivers_compile_on_any_machine():
    level = target_named("x86-64-v4")
    target = level._replace(features=level.features | {*AMX, "avx512vnni"})
    floats = Arithmetic(*[np.dtype("f4")] * 3)
    for arithmetic in (floats, Arithmetic(*map(np.dtype, ("i4", "u1", "i1")), 4)):
        needed = undefined_symbols(machine.object_code(product_module(target, arithmetic)))
        assert set(names_for(arithmetic.total)) <= set(needed)
        assert not undefined_symbols(machine.object_code(amx_module(target, arithmetic.total)))
    needed = undefined_symbols(machine.object_code(attention_module(target, floats.total)))
    assert set(names_for(floats.total)) <= set(needed)
