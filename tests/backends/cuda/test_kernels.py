"""Each kind of kernel gives the right numbers: for fixed sizes, for open ones, and lazily."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cuda import launches
from fusile.runtime.checking import checking
from tests.backends.cuda.cases import ALL, OURS, ROUNDED, indices, open_specs, real, softmax, whole

pytestmark = pytest.mark.gpu


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def on_gpu(arrays):
    return [fx.asarray(x, device="cuda") for x in arrays]


def expected_of(name):
    function, *arrays = ALL[name]
    if name in OURS:
        with fx.use_backend("numpy"):
            return fx.jit(function)(*arrays)
    return function(*(x.astype(np.float64) if name in ROUNDED else x for x in arrays))


def check(name, run):
    before = fx.stats()
    with checking():
        results = as_tuple(run(*on_gpu(ALL[name][1:])))
        assert {result.device for result in results} == {"cuda"}
        results = [np.asarray(result) for result in results]
    assert fx.stats().launches > before.launches
    assert fx.stats().fallbacks == before.fallbacks
    for result, expected in zip(results, as_tuple(expected_of(name)), strict=True):
        if name in ROUNDED:
            np.testing.assert_allclose(result, expected, rtol=2e-6, atol=1e-8)
        else:
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("name", ALL)
def test_with_fixed_sizes(name):
    check(name, fx.jit(ALL[name][0]))


@pytest.mark.parametrize("name", ALL)
def test_with_open_sizes(name):
    function, *arrays = ALL[name]
    check(name, fx.capture(function, *open_specs(arrays)))


@pytest.mark.parametrize("name", ALL)
def test_lazily(name):
    check(name, ALL[name][0])


@pytest.mark.parametrize(
    "name", ["odd", "tiles", "total", "first_extreme_in_rows", "scatter_floats"]
)
def test_with_addresses_of_64_bits(name, monkeypatch):
    monkeypatch.setattr(launches, "_NARROW_LIMIT", 0)
    check(name, fx.jit(ALL[name][0]))


@pytest.mark.slow
def test_an_array_of_more_than_four_billion_elements():
    x = (fx.arange(2**32 + 10, device="cuda") % 251).astype("uint8")
    fx.eval(x)
    x[-3] = 255
    turns, rest = divmod(2**32 + 10, 251)
    assert x.argmax().item() == 2**32 + 7
    assert x.sum().item() == turns * sum(range(251)) + sum(range(rest)) + 255 - (2**32 + 7) % 251


def test_one_compile_serves_every_size():
    def function(x):
        return softmax(x), x.sum(0), np.cumsum(x, 1), x @ x.T

    jitted = fx.jit(function)
    for size in (20, 21):
        fx.eval(
            jitted(*on_gpu([real(size, size + 20)])), function(*on_gpu([real(size, size + 20)]))
        )
    before = fx.stats().compiles
    for shape in [(17, 5000), (900, 33), (300, 400)]:
        x = whole(*shape)
        for run in (jitted, function):
            fx.eval(results := run(*on_gpu([x])))
            for result, expected in zip(results, function(x)):
                np.testing.assert_allclose(result, expected, rtol=1e-5)
    assert fx.stats().compiles == before


def test_a_long_sum_of_floats_does_not_drift():
    x = fx.full(3_000_000, 0.1, "float32", device="cuda")
    fx.eval(x)
    exact = 3_000_000 * float(np.float32(0.1))
    for total in (x.sum(), x.cumsum()[-1], x.reshape(-1, 2).sum(0).sum()):
        assert total.item() == pytest.approx(exact, rel=2e-7)


def test_products_keep_all_bits_of_their_operands():
    a, b = real(96, 256), real(256, 80)
    exact = a.astype(np.float64) @ b
    error = np.linalg.norm(np.asarray(fx.matmul(*on_gpu([a, b]))) - exact)
    assert error < 1e-6 * np.linalg.norm(exact)


def test_a_product_of_no_terms_is_zero():
    multiply = fx.capture(fx.matmul, fx.Spec((3, "k"), "float32"), fx.Spec(("k", 2), "float32"))
    with checking():
        assert multiply(*on_gpu([real(3, 0), real(0, 2)])).tolist() == [[0, 0]] * 3


def test_a_bad_index_names_its_line_and_changes_nothing():
    @fx.jit
    def step(counts, table, places):
        table[places] += counts.sum()

    counts, table, places = on_gpu([np.ones(50), np.zeros(9), indices(40, 9)])
    places[17] = 9
    with pytest.raises(IndexError, match=r"index 9 is out of bounds.*size 9.*test_kernels"):
        step(counts, table, places)
    assert not table.any()
    places[17] = 8
    step(counts, table, places)
    assert table[8] == 50


def test_a_negative_integer_exponent_is_refused():
    with pytest.raises(ValueError, match="negative integer powers"):
        fx.jit(lambda x: x ** (x - 2))(*on_gpu([np.arange(100)]))


def test_what_has_no_kernel_goes_through_numpy_and_is_counted():
    def function(x):
        return np.fft.fft(x * 2).real + 1

    [x], before = on_gpu([real(64, dtype="float64")]), fx.stats()
    assert fx.explain(function, x).splitlines()[0] == "2 kernels, 1 fallback"
    result = fx.jit(function)(x)
    np.testing.assert_allclose(result, function(np.asarray(x)), atol=1e-12)
    assert (result.device, fx.stats().fallbacks) == ("cuda", before.fallbacks + 1)


def test_a_profile_shows_the_kernels():
    [x] = on_gpu([real(64, 100)])
    with fx.profile() as report:
        fx.jit(lambda x: softmax(x @ x.T))(x)
    kernels = {kernel.name.split()[0]: kernel for kernel in report.kernels}
    assert kernels["matmul"].flops == 2 * 64 * 64 * 100
    assert kernels["reduce"].bytes == 2 * 64 * 64 * 4
    assert "__global__" in kernels["reduce"].llvm_ir()
    assert "shfl.sync" in kernels["reduce"].assembly()
