"""Gathers from short tables and short rows pick from registers, and read nothing beyond them."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import columns
from fusile.backends.cpu.target import host_target
from tests.compiling import compare, forget_kernels

generator = np.random.default_rng(0)
DTYPES = ["bool", "uint8", "int16", "float16", "float32", "int64"]


@pytest.fixture
def tables(monkeypatch):
    """The tables that kernels are written to pick from."""
    found, original = [], columns.pick_from_table
    monkeypatch.setattr(
        columns, "pick_from_table", lambda *x: (found.append(x[1]), original(*x))[1]
    )
    forget_kernels()
    return found


def values(dtype, *shape):
    return generator.integers(0, 2 if dtype == "bool" else 250, shape).astype(dtype)


def indices(length, *shape, dtype="int64"):
    return generator.integers(-length, length, shape).astype(dtype)


def permutes(dtype, length):
    width, size = host_target().vector_bytes, np.dtype(dtype).itemsize
    if width == 64:
        return length * max(size, 2) <= 512
    return width == 32 and size <= 4 and length <= 32


def at_both_edges(function, *arguments):
    jitted = fx.jit(function)
    for _ in range(2):
        compare(function, *arguments, jitted=jitted)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [2, 16, 31, 33, 64, 100, 256, 257])
def test_a_codebook(length, dtype, tables):
    at_both_edges(lambda x, k: x[k], values(dtype, length), indices(length, 1003, dtype="int32"))
    assert bool(tables) == permutes(dtype, length)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [2, 3, 7, 21])
def test_the_same_columns_of_each_row(length, dtype, tables):
    at_both_edges(lambda x, k: x[:, k], values(dtype, 333, length), indices(length, length))
    assert tables or not permutes(dtype, length)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize(("length", "count"), [(2, 1), (4, 3), (8, 1), (30, 30)])
def test_each_rows_own_columns(length, count, dtype):
    def function(x, k):
        return np.take_along_axis(x, k, 1)

    jitted = fx.jit(function)
    for rows in (130, 1, 1, 17, 17, 64, 64, 0):
        arguments = values(dtype, rows, length), indices(length, rows, count)
        if rows:
            compare(function, *arguments, jitted=jitted)
        else:
            assert jitted(*arguments).shape == (0, count)


FORMS = {
    "two indices": lambda x, k: x[k, k[::-1] % 3],
    "a column": lambda x, k: x[:, 2][k],
    "rows": lambda x, k: x[k],
    "backward": lambda x, k: x[::-1, 0][k],
    "one index for all lanes": lambda x, k: x[k[0], k % 3],
    "a table for each term": lambda x, k: x.T[np.arange(3), k[:999].reshape(-1, 3)].sum(1),
    "overlapping windows": lambda x, k: x.reshape(-1)[np.arange(9) * 2 + k[:9] % 2],
}


@pytest.mark.parametrize("dtype", ["int8", "int32"])
@pytest.mark.parametrize("name", FORMS)
def test_tables_inside_a_matrix(name, dtype):
    at_both_edges(FORMS[name], values(dtype, 7, 3), indices(7, 1001))


def test_every_bit_of_a_float_survives():
    table = np.array([0x7FA00001, 0xFFC12345, 0x80000000, 1], np.uint32).view(np.float32)
    k = indices(4, 100)
    assert fx.jit(lambda x, k: x[k])(table, k).tobytes() == table[k].tobytes()


@pytest.mark.parametrize("bad", [16, -17, 1 << 16, 1 << 32])
def test_an_index_does_not_wrap_around(bad):
    k = indices(16, 1000)
    k[777] = bad
    with pytest.raises(IndexError, match=f"{bad} is out of"):
        fx.jit(lambda x, k: x[k])(values("int16", 16), k)
