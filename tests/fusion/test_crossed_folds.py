"""Folds over arrays that lie another way than their neighbours or their results."""

import numpy as np
import pytest

import fusile as fx
from fusile.fusion import expressions, kernels
from tests.compiling import compare, forget_kernels, whole_numbers

FUNCTIONS = {
    "scan_along": lambda x, y: np.cumsum(x.T, 2, dtype=x.dtype),
    "scan_across": lambda x, y: np.cumsum(x.T + y, 0, dtype=x.dtype),
    "centred": lambda x, y: x.T - x.T.max(2, keepdims=True),
    "reversed": lambda x, y: x.T[::-1] * y.min(2, keepdims=True),
    "sum": lambda x, y: (x.T + y).sum((0, 2)),
    "everything": lambda x, y: ((y == x.T).sum(), (x.T * y).max(), (y != x.T).any()),
}


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_at_any_size(function, dtype):
    jitted = fx.jit(function)
    for shape in [(128, 8, 256), (67, 9, 515), (1, 2, 3)]:
        x, y = whole_numbers(*shape, dtype=dtype), whole_numbers(*shape[::-1], dtype=dtype)
        compare(function, x, y, jitted=jitted)


@pytest.mark.parametrize(("shape", "launches"), [((64, 16, 256), 2), ((64, 4, 256), 1)])
def test_only_a_large_operand_is_copied_first(shape, launches):
    before = fx.stats().launches
    compare(FUNCTIONS["centred"], whole_numbers(*shape), whole_numbers(1))
    assert fx.stats().launches - before == launches


def test_a_sum_over_rolled_rows_runs_along_them(monkeypatch):
    nests, original = [], kernels.choose_vectors
    monkeypatch.setattr(kernels, "choose_vectors", lambda *x: nests.extend(x[0]) or original(*x))
    forget_kernels()
    compare(lambda x: (np.roll(x, 1, 1) * x).sum((1, 2)), whole_numbers(32, 100, 300))
    folds = [x for x in expressions.walk(nests[0].stores) if type(x) is expressions.Reduce]
    assert [x.binds[-1].limit for x in folds] == [300]


@pytest.mark.parametrize("channels", [10, 32, 50])
def test_normalising_along_the_rows_of_a_transposed_input(channels):
    def function(x):
        y = x.transpose(0, 2, 1)
        shifted = y - y.max(1, keepdims=True)
        return y - y.min(1, keepdims=True), np.cumsum(shifted, 2) + shifted

    compare(function, whole_numbers(3, 130, channels))
