"""Scatters keep NumPy's order, though threads share the rows that never meet, and count apart."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare, planned_calls

generator = np.random.default_rng(0)
ROWS, COLUMNS = 300, 37


@pytest.fixture
def scatters(monkeypatch):
    """The kernels that are written for stores through an index."""
    found = planned_calls(monkeypatch)
    return lambda: [x.kernel for x in found if any(store.binds for store in x.kernel.nest.stores)]


def updated(x, key, values, ufunc=None):
    x = x.copy()
    if ufunc is None:
        x[key] = values
    else:
        ufunc.at(x, key, values)
    return x


# The key for indices `k[ROWS, 50]` under COLUMNS, and whether threads can share a loop.
KEYS = {
    "columns": (lambda k: np.s_[:, k[0]], True),
    "two columns": (lambda k: np.s_[:, k[0, :2]], True),
    "along each row": (lambda k: (np.arange(ROWS)[:, None], k), True),
    "one in each row": (lambda k: (np.arange(ROWS), k[:, 0]), True),
    "rows backward": (lambda k: (np.arange(ROWS)[::-1, None], k), True),
    "along each column": (lambda k: (k[:, :COLUMNS], np.arange(COLUMNS)), False),
    "rows": (lambda k: k[0], False),
    "rows that overlap": (lambda k: (np.arange(20)[:, None] + np.arange(50), k[:20]), False),
    "the same row": (lambda k: (np.zeros((ROWS, 1), int), k), False),
    "pairs": (lambda k: (k, k[::-1]), False),
}


@pytest.mark.parametrize("ufunc", [None, np.add, np.maximum])
@pytest.mark.parametrize("name", KEYS)
def test_updates_that_meet_keep_their_order(name, ufunc, scatters):
    key, is_shared = KEYS[name]
    x = generator.standard_normal((ROWS, COLUMNS), np.float32)
    k = generator.integers(-COLUMNS, COLUMNS, (ROWS, 50))
    values = generator.standard_normal(x[key(k)].shape, np.float32)
    compare(lambda x, k, values: updated(x, key(k), values, ufunc), x, k, values)
    assert [kernel.parallel > 0 for kernel in scatters()] == [is_shared]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "int64"])
def test_any_number_of_updates(dtype):
    jitted = fx.jit(updated)
    for count in (100, 1, 3, 16, 17, 64, 131):
        values = generator.integers(0, 3, count).astype(dtype)
        arguments = np.zeros(9, dtype), generator.integers(-9, 9, count), values
        compare(updated, *arguments, jitted=jitted)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("ufunc", [np.add, np.multiply, np.minimum])
def test_runs_of_one_index(ufunc, dtype):
    k = np.repeat(generator.integers(-9, 9, 300), generator.choice([1, 1, 2, 9, 70], 300))
    x, values = (generator.uniform(0.9, 1.1, size).astype(dtype) for size in (9, len(k)))
    compare(lambda *arrays: updated(*arrays, ufunc), x, k, values)


def tally(x, *key):
    return updated(x, key, x.dtype.type(3), np.add)


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
@pytest.mark.parametrize("shape", [(1,), (1000,), (7, 9)])
def test_threads_count_into_tables_of_their_own(shape, dtype, scatters):
    key = [generator.integers(-size, size, 150_001) for size in shape]
    compare(tally, generator.integers(0, 99, shape).astype(dtype), *key)
    assert [kernel.parallel for kernel in scatters()] == [1]


def test_one_plan_counts_few_and_many():
    jitted, x = fx.jit(tally), np.arange(50)
    for count in (5, 6, 131_071, 131_072, 300_007, 0):
        k = generator.integers(0, 50, count)
        compare(tally, x, k, jitted=jitted)
        np.testing.assert_array_equal(tally(fx.asarray(x), fx.asarray(k)), tally(x, k))


def test_floats_are_counted_in_order(scatters):
    k, values = generator.integers(0, 9, 150_000), generator.standard_normal(150_000)
    compare(lambda *x: updated(*x, np.add), np.zeros(9), k, values)
    assert [kernel.parallel for kernel in scatters()] == [0]


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
def test_a_table_whose_size_depends_on_the_data(dtype):
    jitted = fx.jit(lambda k: np.bincount(k))
    for length in (1, 300, 2100, 60_000):
        k = generator.integers(0, length, 140_000).astype(dtype)
        compare(np.bincount, k, jitted=jitted)


def test_a_large_table_is_not_copied_for_each_chunk():
    k, count = generator.integers(0, 1 << 20, 140_000), fx.jit(lambda k: np.bincount(k))
    before = fx.stats(reset_peak=True).live_bytes
    np.testing.assert_array_equal(count(k), np.bincount(k))
    assert fx.stats().peak_bytes - before < 1.5 * (8 << 20)


def test_a_bad_index_in_a_late_chunk():
    k = generator.integers(0, 5, 150_000)
    k[-3] = 5
    with pytest.raises(IndexError, match="index 5 is out of bounds for axis 0 with size 5"):
        fx.jit(tally)(np.zeros(5, int), k)
