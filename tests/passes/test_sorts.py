"""Sorts of many short rows are compiled, and agree with NumPy's."""

import ml_dtypes
import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare, run_compiled

generator = np.random.default_rng(0)
ROWS = 4099


def stable_order(x, axis=-1):
    return np.argsort(x, axis=axis, kind="stable")


@pytest.mark.parametrize("length", range(2, 10))
def test_every_row_of_zeros_and_ones(length):
    # A network that sorts all of these sorts anything.
    x = (np.arange(ROWS)[:, None] >> np.arange(length) & 1).astype(np.int32)
    compare(lambda x: np.sort(x), x)


@pytest.mark.parametrize("length", [2, 5, 9])
def test_ties_keep_their_order(length):
    x = generator.integers(-1, 2, (ROWS, length))
    result = run_compiled(lambda x: np.argsort(x), x)
    np.testing.assert_array_equal(result, stable_order(x), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_nans_go_last_and_no_value_is_lost(dtype):
    values = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.0]
    wide = generator.choice(values, (ROWS, 5))
    rows, order = run_compiled(lambda x: (np.sort(x), np.argsort(x)), wide.astype(dtype))
    assert rows.dtype == dtype
    rows = rows.astype(np.float64)
    np.testing.assert_array_equal(rows, np.sort(wide))
    np.testing.assert_array_equal(order, stable_order(wide))
    negative_zeros = [((x == 0) & np.signbit(x)).sum(axis=1) for x in (rows, wide)]
    np.testing.assert_array_equal(*negative_zeros)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_the_whole_range_of_an_integer(dtype):
    limits = np.iinfo(dtype)
    x = generator.integers(limits.min, limits.max, (ROWS, 4), dtype, endpoint=True)
    x[0] = limits.max, 0, limits.min, 1
    rows, order = run_compiled(lambda x: (np.sort(x), np.argsort(x)), x)
    np.testing.assert_array_equal(rows, np.sort(x), strict=True)
    np.testing.assert_array_equal(order, stable_order(x), strict=True)


def test_other_axes_and_the_other_direction():
    x = generator.integers(0, 4, (70, 3, 61)).astype(np.float32)
    rows = run_compiled(lambda x: fx.sort(x, axis=1, descending=True), x)
    np.testing.assert_array_equal(rows, -np.sort(-x, axis=1))
    order = run_compiled(lambda x: fx.argsort(x, axis=1, descending=True), x)
    np.testing.assert_array_equal(order, stable_order(-x, axis=1))


def test_a_median_filter():
    def denoise(image):
        windows = [image[i : i + 70, j : j + 80] for i in range(3) for j in range(3)]
        return np.median(np.stack(windows), axis=0)

    image = generator.standard_normal((72, 82)).astype(np.float32)
    image[5, 7] = np.nan
    compare(denoise, image)


def test_any_number_of_rows_and_their_gradient():
    weights = np.array([1.0, 10.0, 100.0])
    total = fx.jit(fx.value_and_grad(lambda x: (fx.sort(x) * weights).sum()))
    for count in (ROWS, 5, 1, 0):
        x = generator.integers(0, 3, (count, 3)).astype(np.float64)
        value, gradient = total(x)
        assert value == (np.sort(x) * weights).sum()
        np.testing.assert_array_equal(gradient, weights[stable_order(stable_order(x))])


def test_rows_of_any_length():
    ordered = fx.jit(lambda x: np.sort(x))
    for length in (3, 7, 40, 1, 3):
        x = generator.standard_normal((ROWS, length))
        np.testing.assert_array_equal(ordered(x), np.sort(x))


@pytest.mark.parametrize("shape", [(ROWS, 10), (100, 3)])
def test_long_rows_and_few_rows_are_left_to_numpy(shape):
    x, before = generator.standard_normal(shape), fx.stats().fallbacks
    np.testing.assert_array_equal(fx.jit(lambda x: np.sort(x))(x), np.sort(x))
    assert fx.stats().fallbacks == before + 1
