"""Folds that keep NumPy's order take several rows at a time, and give its very bits."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare

generator = np.random.default_rng(0)


def written_over(x):
    y = x * 2
    y[1:] = np.cumsum(y[1:], axis=-1)
    return y


FUNCTIONS = {
    "prod": lambda x: np.prod(x, axis=-1),
    "prod of two axes": lambda x: np.prod(x, axis=(1, 2)),
    "prod backward": lambda x: np.prod(x[::-1, :, 1:] / 2, axis=-1) + x[:, :, 0],
    "over its prod": lambda x: x / np.prod(x, axis=-1, keepdims=True),
    "cumprod": lambda x: np.cumprod(x, axis=-1),
    "cumsum": lambda x: np.cumsum(x * x, axis=-1) - x,
    "cumsum in place": written_over,
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("rows", [8, 9, 10, 11, 301])
def test_a_fixed_number_of_rows(name, rows):
    compare(FUNCTIONS[name], generator.uniform(0.5, 1.6, (rows, 3, 131)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_any_number_of_rows(name):
    jitted = fx.jit(FUNCTIONS[name])
    for shape in [(40, 2, 100), (33, 3, 70), (2, 1, 500), (5, 1, 2), (7, 3, 90)]:
        compare(FUNCTIONS[name], generator.uniform(0.5, 1.6, shape), jitted=jitted)


def test_a_zero_keeps_only_its_own_row_from_overflowing():
    x = np.full((11, 200), 1e10, np.float32)
    x[::2, 1] = 0
    with np.errstate(over="ignore"):
        compare(FUNCTIONS["prod"], x)


def test_four_rows_share_a_loop():
    with fx.profile() as report:
        fx.jit(FUNCTIONS["prod"])(np.ones((64, 1000), np.float32))
    [kernel] = report.kernels
    assert kernel.llvm_ir().count("fmul float") == 4
