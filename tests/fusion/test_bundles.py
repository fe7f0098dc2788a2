"""Reductions that share a pass. Small whole numbers make every sum exact in any order."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare, run_compiled, whole_numbers

generator = np.random.default_rng(0)


def launches_of(function, *arguments):
    before = fx.stats().launches
    compare(function, *arguments)
    return fx.stats().launches - before


def statistics(x, y, axis):
    error = abs(x - y)
    counts = (x > y).sum(axis), (x == 4).any(axis)
    return error.sum(axis), (error * error).sum(axis), error.max(axis), y.min(axis), *counts


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((70_001,), None), ((300, 70), 0), ((3, 400, 21), 1), ((9, 5, 33), (0, 2))]
)
def test_statistics_of_two_arrays_at_any_size(shape, axis, dtype):
    def function(x, y):
        return statistics(x, y, axis)

    jitted = fx.jit(function)
    for sizes in (shape, [n + 3 for n in shape], [1] * len(shape)):
        compare(function, *(whole_numbers(*sizes, dtype=dtype) for _ in "xy"), jitted=jitted)


@pytest.mark.parametrize(("shape", "axis"), [((100_000,), None), ((1000, 100), 0)])
def test_they_take_one_pass_and_one_kernel_to_finish(shape, axis):
    x, y = whole_numbers(*shape), whole_numbers(*shape)
    assert launches_of(lambda x, y: statistics(x, y, axis), x, y) == 2


def test_constants_between_them_do_not_part_them():
    x, first, second = whole_numbers(3, 100_000)
    assert launches_of(lambda x: ((x * first).sum(), (x * second).sum()), x) == 2


def test_the_gradient_of_a_fit_stores_nothing_for_each_sample():
    x, y = generator.uniform(-1, 1, (2, 200_000))
    coefficients = generator.standard_normal(8)
    gradient = fx.jit(fx.grad(lambda c, x, y: ((np.polyval(c, x) - y) ** 2).sum() / 2))
    arrays = [fx.asarray(array) for array in (coefficients, x, y)]
    before = fx.stats(reset_peak=True)
    found = run_compiled(None, *arrays, jitted=gradient)
    assert fx.stats().launches - before.launches <= 3
    assert fx.stats().peak_bytes - before.live_bytes < x.nbytes
    np.testing.assert_allclose(found, (np.polyval(coefficients, x) - y) @ np.vander(x, 8))


def test_reductions_that_wait_for_each_other_in_both_directions():
    def function(x, y):
        low, high = x.min(0), y.max(0)
        return low, (x - high).sum(0), high, (y - low).sum(0), (x * y).sum(0), x.argmax(0)

    compare(function, whole_numbers(500, 40), whole_numbers(500, 40))


def test_a_result_that_is_used_before_the_last_of_its_bundle():
    def function(x):
        total = x.sum()
        return np.cumsum(x[:9] + total), x[abs(total).astype(int) % 7], (x * x).sum(), x.max()

    compare(function, whole_numbers(50_000))


def test_more_reductions_than_one_kernel_takes():
    x = whole_numbers(50_000)
    assert launches_of(lambda x: tuple((x > n / 4).sum() for n in range(-16, 17)), x) == 6
