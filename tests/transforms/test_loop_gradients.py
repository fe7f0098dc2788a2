"""Python loops that write into an array, and their gradients, cost only what they touch."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare, kernel_work, whole_numbers

ROWS = 40


def smoothed(x):
    out = np.zeros_like(x)
    for t in range(1, ROWS):
        out[t] = np.tanh(0.9 * out[t - 1] + x[t])
    return out


def two_back(x):
    out = x * 1.0
    for t in range(2, ROWS):
        out[t] = out[t - 1] * np.cos(out[t - 2]) + out[t]
    return out


def bubbled(x):
    out = x.copy()
    for t in range(ROWS - 1):
        kept = out[t].copy()
        out[t] = out[t + 1] * 2
        out[t + 1] = kept + 1
    return out


def recurrent(x):
    states, weights = np.zeros_like(x).reshape(ROWS, 8, 64), np.outer(x[0, :64], x[1, :64]) / 64
    for t in range(1, ROWS):
        states[t] = np.tanh(x[t].reshape(8, 64) + states[t - 1] @ weights)
    return states


def filled_rows(x):
    out = np.empty_like(x)
    for t in range(ROWS):
        out[t] = (x[t] - x[t].mean()) / x[t].std()
    return out


@pytest.fixture
def operations(monkeypatch):
    return kernel_work(monkeypatch)


@pytest.mark.parametrize("loop", [smoothed, two_back, bubbled, recurrent, filled_rows])
def test_the_gradient_of_a_loop_passes_over_the_whole_array_a_few_times(loop, operations):
    x, direction = np.random.default_rng(0).standard_normal((2, ROWS, 512))

    def loss(x):
        return (loop(x).reshape(ROWS, -1) * direction).sum()

    gradient = fx.jit(fx.grad(loss))(x)
    slope = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose((gradient * direction).sum(), slope, rtol=1e-5)
    # A row's kernel does far less than the two instructions an element that a copy of all takes.
    assert len(operations) >= ROWS and sum(work >= 2 * x.size for work in operations) <= 8


def test_a_row_that_is_kept_across_a_write_does_not_copy_the_array(operations):
    x = whole_numbers(ROWS, 512)
    np.testing.assert_array_equal(fx.jit(bubbled)(x), bubbled(x))
    assert len(operations) >= ROWS and sum(work >= x.size for work in operations) == 1


def test_two_rows_of_an_argument_trade_places_without_a_copy_of_it(operations):
    def trade(x, i):
        kept = x[i].copy()
        x[i] = x[0]
        x[0] = kept

    ours = whole_numbers(ROWS, 512)
    theirs = ours.copy()
    fx.jit(trade)(ours, 7)
    trade(theirs, 7)
    np.testing.assert_array_equal(ours, theirs)
    assert max(operations) < ours.size


def test_rows_that_data_picks_keep_their_old_values():
    def pivoted(x):
        out, rows = x.copy(), []
        for t in range(8):
            best = t + out[t:, t].argmax()
            rows.append(out[best].copy())
            out[best] = out[t]
            out[t] = rows[-1] + 1
        return out, np.stack(rows)

    compare(pivoted, whole_numbers(30, 50))


@pytest.mark.parametrize("rounds", [5, 70])
@pytest.mark.parametrize("compiled", [fx.jit, lambda function: function])
def test_weights_that_each_round_uses_get_the_sum_of_their_gradients(rounds, compiled):
    generator = np.random.default_rng(0)
    weights, direction = generator.standard_normal((2, 32, 32)) / 6
    inputs = generator.standard_normal((rounds, 3, 32))

    def loss(weights, inputs):
        state = inputs[0] @ weights.T
        for row in inputs:
            state = np.tanh(state @ weights + row)
        return (state**2).sum() + (weights**2).sum()

    gradient = np.asarray(compiled(fx.grad(loss))(weights, inputs))
    above, below = (loss(weights + step * direction, inputs) for step in (1e-6, -1e-6))
    np.testing.assert_allclose((gradient * direction).sum(), (above - below) / 2e-6, rtol=1e-6)


def test_the_gradient_of_shared_weights_is_one_product():
    def loss(weights, state):
        for _ in range(10):
            state = np.tanh(state @ weights)
        return state.sum()

    graph = fx.capture(fx.grad(loss), fx.Spec((32, 32), fx.float32), fx.Spec((4, 32), fx.float32))
    products = [node.spec.shape for node in graph.nodes if node.primitive.name == "matmul"]
    assert products.count((32, 32)) == 1
