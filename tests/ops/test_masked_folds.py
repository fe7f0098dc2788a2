"""Reductions of `x[mask]` and indexing by `nonzero`, which `jit` does without any positions."""

import numpy as np
import pytest

import fusile as fx
from fusile import extend
from tests.compiling import compare, run_compiled, whole_numbers

FOLDS = {
    "sum": lambda x, y: x[y > 0].sum(),
    "of two": lambda x, y: ((x[y > 0] - y[y > 0]) ** 2).sum(keepdims=True),
    "max": lambda x, y: x[y > 0].astype(np.int8).max(),
    "min": lambda x, y: abs(x[y > 0]).astype(np.uint8).min(),
    "prod": lambda x, y: np.sign(x[(y > 0) & (x != 0)]).prod(),
    "any": lambda x, y: (x[y > 0] > 3).any(),
    "all": lambda x, y: (x[x > 0] > 0).all(),
    "rows": lambda x, y: x[y[:, 0] > 0].sum(axis=0),
    "count": lambda x, y: x[0] * 1.0 * len(x[y > 0]),
    "dot": lambda x, y: x[y > 0] @ np.sign(y[y > 0]) % 1,
    "nonzero": lambda x, y: x[np.nonzero(y > 0)].sum(),
}


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("name", FOLDS)
def test_a_fold_of_a_selection_is_compiled_whole(name, dtype):
    compare(FOLDS[name], whole_numbers(500, 3, dtype=dtype), whole_numbers(500, 3, dtype=dtype))


def test_what_is_left_out_reaches_neither_the_result_nor_the_gradient():
    def statistics(x):
        kept = np.log(x[x > 0])
        return kept.mean() + kept.var()

    x = np.array([np.nan, 2.0, -np.inf, 0.0, 5.0, -1.0, 0.5])
    np.testing.assert_allclose(run_compiled(statistics, x), statistics(x))
    logs, expected = np.log(x[x > 0]), np.zeros(7)
    expected[x > 0] = (1 + 2 * (logs - logs.mean())) / 3 / x[x > 0]
    np.testing.assert_allclose(run_compiled(fx.grad(statistics), x), expected)


def test_an_empty_selection_has_a_sum_but_no_maximum():
    x = -np.ones(100)
    total, mean = fx.jit(lambda x: (x[x > 0].sum(), x[x > 0].mean()))(x)
    assert total == 0 and np.isnan(mean)
    with pytest.raises(ValueError, match="depends on the data"):
        fx.jit(lambda x: x[x > 0].max())(x)
    with pytest.raises(ValueError, match="depends on the data"):
        fx.jit(lambda x: x[x > 0].max())(x.astype(int))


@pytest.mark.parametrize(("extreme", "value"), [(np.max, -np.inf), (np.min, np.inf)])
def test_an_infinite_extreme_gets_its_whole_gradient(extreme, value):
    x, mask = np.array([value, 1, 2, 3]), np.arange(4) == 0
    assert fx.jit(fx.grad(lambda x, mask: extreme(x[mask])))(x, mask).tolist() == [1, 0, 0, 0]


def test_a_users_primitive_sees_only_what_is_selected():
    logit = extend.elementwise("strict_logit", 1)

    @extend.rule("numpy", logit)
    def _(backend, primitive, x):
        assert ((x > 0) & (x < 1)).all()
        return np.log(x / (1 - x))

    total = fx.jit(lambda x: extend.bind(logit, x[x > 0]).sum())(np.array([0.2, 0.5, -1.0]))
    np.testing.assert_allclose(total, np.log(0.25))


def test_a_fold_in_each_round_of_a_loop_adds_a_few_nodes():
    def newton(x, rounds):
        root = square = x[x > 0]
        error = 0
        for _ in range(rounds):
            root = (root + square / root) / 2
            error = error + abs(root * root - square).sum()
        return error

    x = whole_numbers(50, dtype="float64")
    short, long = (fx.capture(lambda x, n=n: newton(x, n), x) for n in (50, 100))
    assert len(long.nodes) < 2 * len(short.nodes)
    np.testing.assert_allclose(long(x), newton(x, 100))


def test_each_example_may_select_another_number_of_elements():
    x = whole_numbers(20, 50)
    means = fx.vmap(lambda row: row[row > 0].mean())(x)
    np.testing.assert_allclose(means, [row[row > 0].mean() for row in x], rtol=1e-6)
    spreads = fx.vmap(lambda row: row[row > 0].std(ddof=1))(x)
    np.testing.assert_allclose(spreads, [row[row > 0].std(ddof=1) for row in x], rtol=1e-5)


@pytest.mark.parametrize(
    "fold",
    [
        lambda x: (x[x > 0] * np.arange(len(x[x > 0]))).sum(),
        lambda x: (x[x > 0][::-1] * x[x > 0]).sum(),
        lambda x: (x[x > 0][:, None] * x[x > 0]).sum(axis=0),
        lambda x: x[np.nonzero(x > 0)[::-1]].sum(),
        lambda x: x[np.nonzero(x > 0)[0]].sum(),
        lambda x: x[np.nonzero(x[1:] > 0)].sum(),
    ],
)
def test_folds_that_need_the_positions_still_get_them(fold):
    x = whole_numbers(12, 12)
    np.testing.assert_array_equal(fx.jit(fold)(x), fold(x))


@pytest.mark.parametrize("shape", [(500,), (30, 17), (5, 6, 7)])
def test_a_write_at_nonzero_is_one_select(shape):
    def doubled(x):
        out, places = x.copy(), np.where(x > 0)
        out[places] = x[places] * 2
        return out

    before = fx.stats().launches
    compare(doubled, whole_numbers(*shape))
    assert fx.stats().launches - before == 1
