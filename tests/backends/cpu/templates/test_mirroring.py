"""A matrix times its own transpose, of which only the upper half is multiplied out."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.templates import blocking

generator = np.random.default_rng(0)
SIZES = [(97, 96), (130, 301), (0, 200), (95, 100), (200, 95), (192, 600), (1001, 97), (129, 5000)]
FORMS = {
    "rows": (lambda a: a @ a.T, lambda rows, depth: (rows, depth)),
    "columns": (lambda a: a.T @ a, lambda rows, depth: (depth, rows)),
    "batch": (lambda a: a[:, 1:] @ a[:, 1:].mT, lambda rows, depth: (3, rows + 1, depth)),
}


def kernels(jitted, *arguments):
    return [line.split()[0] for line in jitted.program_for(*arguments).describe()]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("form", FORMS)
def test_whole_numbers_are_exact(form, dtype):
    function, shape = FORMS[form]
    for_all_sizes = fx.jit(function)
    for sizes in SIZES:
        a = generator.integers(-1, 2, shape(*sizes)).astype(dtype)
        expected = function(a.astype(np.float64)).astype(dtype)
        np.testing.assert_array_equal(for_all_sizes(a), expected, strict=True)
        np.testing.assert_array_equal(fx.jit(function)(a), expected, strict=True)
    assert "mirror" in kernels(fx.jit(function), np.ones(shape(130, 301), dtype))


@pytest.fixture
def register_tiles(monkeypatch):
    """A matrix unit would take the halved product but not the whole one, and rounds otherwise."""
    monkeypatch.setattr(blocking, "unit_repays", lambda *sizes: False)
    blocking.configurer.cache_clear()
    yield
    blocking.configurer.cache_clear()


def test_the_bits_are_those_of_the_whole_product_on_any_threads(register_tiles):
    a = generator.standard_normal((333, 400), np.float32)
    whole = fx.jit(lambda a, b: np.exp(a @ b.T / 100))(a, a.copy())
    halved = fx.jit(lambda a: np.exp(a @ a.T / 100))
    assert "mirror" in kernels(halved, a)
    for threads in (1, 2, 7):
        fx.set_num_threads(threads)
        assert halved(a).tobytes() == whole.tobytes()


def test_the_result_is_symmetric_and_the_same_on_any_threads():
    a = generator.standard_normal((333, 400), np.float32)
    halved = fx.jit(lambda a: np.exp(a @ a.T / 100))
    assert "mirror" in kernels(halved, a)
    first = halved(a)
    np.testing.assert_allclose(first, np.exp(a.astype(np.float64) @ a.T / 100), rtol=1e-5)
    for threads in (1, 2, 7):
        fx.set_num_threads(threads)
        assert halved(a).tobytes() == first.T.tobytes()


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a[0] @ a[0],
        lambda a: a[0] @ a[1].T,
        lambda a: a @ a[::-1].mT,
        lambda a: a @ a[0].T,
        lambda a: a[0, :-1] @ a[0, 1:].T,
        lambda a: a[0, :-1] @ a[0].T,
    ],
)
def test_what_only_looks_symmetric_is_computed_whole(function):
    a, jitted = generator.integers(-3, 4, (2, 150, 150)).astype(np.float32), fx.jit(function)
    np.testing.assert_array_equal(jitted(a), function(a))
    assert "mirror" not in kernels(jitted, a)
