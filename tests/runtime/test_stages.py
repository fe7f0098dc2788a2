"""Programs whose sizes depend on their data."""

import numpy as np
import pytest

import fusile as fx


def test_values_reach_later_stages(backend):
    def f(x):
        doubled = x * 2
        positive = doubled[doubled > 0]
        large = positive[::-1][positive[::-1] > 4]
        return large + doubled.sum(), positive[:, None] * large, x.T, doubled

    jitted = fx.jit(f)
    for values in ([1, 5, -2, 3], [9, 9, 9, 1], [-1, -1, -1, -1], [1, 2, 1, 0]):
        x = np.array(values).reshape(2, 2)
        for actual, expected in zip(jitted(x), f(x), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
            assert not np.shares_memory(actual, x)


def test_a_new_count_costs_no_trace_and_no_compile(backend):
    jitted = fx.jit(lambda x, limit: (x[x < limit] * 2).sum())
    x = np.arange(100.0)
    jitted(x, 50.0)
    before = fx.stats()
    assert [jitted(x, float(n)) for n in range(40)] == [n * (n - 1) for n in range(40)]
    assert (fx.stats().traces, fx.stats().compiles) == (before.traces, before.compiles)


def test_a_size_that_breaks_a_later_operation_raises(backend):
    jitted = fx.jit(lambda x: x[x > 0].max())
    assert jitted(np.array([-1.0, 2.0])) == 2
    with pytest.raises(ValueError, match="does not fit"):
        jitted(np.array([-1.0, -2.0]))


def test_one_of_several_results_is_used_in_a_later_stage(backend):
    def f(x):
        low, high = fx.cond(x.sum() > 0, lambda: (x - 1, x + 1), lambda: (x, x))
        return high[low > 0]

    assert fx.jit(f)(np.arange(4)).tolist() == [3, 4]
