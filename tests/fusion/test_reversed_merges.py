"""Axes that are merged and then reversed, whose sizes are symbols."""

import numpy as np
import pytest

import fusile as fx


def reversed_rows(x):
    return x.transpose(2, 1, 0).reshape(-1, x.shape[0])[::-1]


@pytest.mark.parametrize(
    "use",
    [lambda v: v @ v.T, lambda v: v[:, :1] * v[:, 0], lambda v: v.sum(0), lambda v: 2 * v.T],
    ids=["product", "outer", "sum", "transposed"],
)
def test_results_match_numpy(use):
    jitted = fx.jit(lambda x: use(reversed_rows(x)))
    for shape in [(9, 3, 4), (5, 6, 53), (2, 2, 3)]:
        x = np.random.default_rng(shape).integers(-9, 9, shape, np.int32)
        np.testing.assert_array_equal(jitted(x), use(reversed_rows(x)))


def test_a_size_that_is_a_large_number_less_than_another():
    def total(x):
        return reversed_rows(x[:, :, 300:]).sum(0), 2 * reversed_rows(x[:, 300:]).T

    jitted = fx.jit(total)
    for shape in [(9, 303, 304), (5, 306, 353), (2, 302, 303)]:
        x = np.random.default_rng(shape).integers(-9, 9, shape, np.int32)
        for ours, theirs in zip(jitted(x), total(x)):
            np.testing.assert_array_equal(ours, theirs)
