"""Batches of small matrices, which get a kernel for their sizes."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import templates

generator = np.random.default_rng(0)
SIZES = [(32, 32, 32), (1, 13, 17), (25, 2, 5), (7, 35, 50), (40, 9, 131), (49, 43, 47)]
LAYOUTS = {
    "plain": (lambda a, b: a @ b, lambda m, k, n: [(7, m, k), (7, k, n)]),
    "transposed": (lambda a, b: a.mT @ b.mT, lambda m, k, n: [(7, k, m), (7, n, k)]),
    "broadcast": (lambda a, b: a @ b, lambda m, k, n: [(2, 1, m, k), (3, k, n)]),
    "strided": (
        lambda a, b: a[1:, ::2, ::-1] @ b[::-2, ::-1, 1:],
        lambda m, k, n: [(4, 2 * m, k), (6, k, n + 1)],
    ),
    "epilogue": (lambda a, b: a @ b * 2 + b[:, :1], lambda m, k, n: [(5, m, k), (5, k, n)]),
}


@pytest.fixture
def launched(monkeypatch):
    steps, launch = [], templates.launch_small_products
    monkeypatch.setattr(
        templates, "launch_small_products", lambda *x: steps.append(x[0]) or launch(*x)
    )
    return steps


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_against_float64(layout, dtype, launched):
    function, shapes = LAYOUTS[layout]
    for sizes in SIZES:
        a, b = (generator.standard_normal(shape).astype(dtype) for shape in shapes(*sizes))
        result = fx.jit(function)(a, b)
        a, b = a.astype(np.float64), b.astype(np.float64)
        bound = 4 * np.finfo(dtype).eps * function(abs(a), abs(b))
        assert (abs(result - function(a, b)) <= bound).all(), sizes
    assert len(launched) == len(SIZES)


def test_one_kernel_serves_every_batch(launched):
    multiply = fx.jit(lambda a, b: a @ b)
    for number, batch in enumerate([20, 30, 0, 1, 1000]):
        a, b = (generator.integers(-9, 9, (batch, 19, 19)).astype(np.float32) for _ in range(2))
        before = fx.stats().compiles
        np.testing.assert_array_equal(multiply(a, b), a @ b)
        assert number == 0 or fx.stats().compiles == before
    assert len(launched) == 2
