"""Folds down columns, which take a band of rows at a time."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import bands
from fusile.runtime.checking import checking
from tests.compiling import compare, constructions_of, whole_numbers

generator = np.random.default_rng(0)
FOLDS = {
    "sum": lambda x: x.sum(axis=-2),
    "extremes": lambda x: x.max(axis=-2) - x.min(axis=-2),
    "argmax": lambda x: x.argmax(axis=-2),
    "any": lambda x: (x > 48).any(axis=-2),
    "cumsum": lambda x: x.cumsum(axis=-2),
    "around": lambda x: (x * x[..., :1, :]).sum(axis=-2) + x[..., -1, :],
}
# Rows around a band's and a chunk's edge, and columns around a vector's and a strip's.
SHAPES = [(2, 120, 4200), (3, 9, 65), (1, 17, 2049), (2, 1, 300), (1, 257, 2048), (2, 300, 67)]


@pytest.fixture
def banded(monkeypatch):
    """The bands that kernels were written with."""
    return constructions_of(bands.Band, monkeypatch)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("name", FOLDS)
def test_folds_match_numpy(name, dtype, banded):
    jitted = fx.jit(FOLDS[name])
    for shape in SHAPES:
        x = generator.integers(-50, 50, shape).astype(dtype)
        if x.dtype.kind == "f":
            x.flat[generator.integers(0, x.size, 9)] = np.nan
        with checking():
            results = [jitted(x), jitted(x)]
        for result in (*results, jitted(x)):
            np.testing.assert_array_equal(result, FOLDS[name](x), strict=True)
    assert banded


@pytest.mark.parametrize("columns", [40, 48, 72, 80, 200, 4104])
@pytest.mark.parametrize("name", FOLDS)
def test_whole_vectors_that_do_not_fill_the_last_step(name, columns):
    x = generator.integers(-50, 50, (2, 150, columns)).astype(np.float32)
    before = fx.stats().launches
    with checking():
        np.testing.assert_array_equal(fx.jit(FOLDS[name])(x), FOLDS[name](x), strict=True)
    assert fx.stats().launches > before


def test_a_fold_over_axes_on_both_sides_of_a_kept_one(banded):
    jitted = fx.jit(lambda x: x.sum(axis=(0, 2)))
    for shape in [(30, 7, 45, 130), (40, 2, 3, 2100), (13, 3, 0, 70), (3, 2, 300, 17)]:
        x = generator.integers(-50, 50, shape).astype(np.float32)
        with checking():
            np.testing.assert_array_equal(jitted(x), x.sum(axis=(0, 2)))
    assert banded


def test_no_rows_give_the_identity():
    jitted = fx.jit(lambda x: (x.sum(axis=0), x.prod(axis=0)))
    for rows in (40, 50, 0):
        sums, products = jitted(np.ones((rows, 3000), np.float32))
        assert (sums == rows).all() and (products == 1).all()


def test_a_sum_is_added_in_place_only_once():
    @fx.jit
    def add_rows(total, x):
        total += x.sum(axis=0)

    total = fx.ones(20_000)
    add_rows(total, np.ones((100, 20_000)))
    assert (np.asarray(total) == 101).all()


@pytest.mark.parametrize("width", [512, 1024, 1500, 2048])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_whole_rows_fold_right_one_at_a_time(width, dtype):
    x = whole_numbers(1301, width, dtype=dtype)
    x[700, 5] = np.nan
    for fold in (np.max, np.sum):
        compare(lambda x, fold=fold: fold(x, axis=0), x)
        compare(lambda x, fold=fold: fold(x[::-1], axis=0), x)
