"""Indices that many rows share are checked once, in a kernel of their own."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare
from tests.fusion.test_gathers import checks_indices

generator = np.random.default_rng(0)

SHARED = {
    "columns": lambda x, k: x[:, k],
    "computed": lambda x, k: x[:, k // 2 + 1] * 2,
    "summed": lambda x, k: x[:, k].sum(1),
    "a grid": lambda x, k: x[k[:, None], k],
    "indices of indices": lambda x, k: x[:, k[k % 300]],
}


@pytest.mark.parametrize("name", SHARED)
def test_shared_indices(name):
    x, k = generator.integers(0, 99, (400, 400)), generator.integers(-400, 400, 300)
    compare(SHARED[name], x, k)


def test_the_rows_do_not_check_again():
    x, k = np.ones((400, 400)), generator.integers(0, 400, 300)
    with fx.profile() as report:
        fx.jit(SHARED["columns"])(x, k)
    assert sorted(checks_indices(kernel.llvm_ir()) for kernel in report.kernels) == [False, True]


def test_a_bad_index_fails_only_if_a_row_uses_it():
    take, k = fx.jit(lambda x, k: np.take(x, k, 1)), np.arange(300)
    for rows in (400, 500):
        np.testing.assert_array_equal(take(np.ones((rows, 400)), k), np.ones((rows, 300)))
    k[200] = 400
    for columns in (400, 0):
        assert take(np.ones((0, columns)), k).shape == (0, 300)
    with pytest.raises(IndexError, match="400 is out of"):
        take(np.ones((9, 400)), k)
