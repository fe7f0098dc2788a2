"""Python loops that read a traced value in each round."""

import numpy as np
import pytest

import fusile as fx
from fusile.lazy import examples
from fusile.ops import operands


@pytest.fixture
def replayed(monkeypatch):
    """The number of operations in each graph that is run to get an example."""
    sizes, original = [], examples.run_graph

    def counting(graph, *arguments, **options):
        sizes.append(len(graph.nodes))
        return original(graph, *arguments, **options)

    monkeypatch.setattr(examples, "run_graph", counting)
    return sizes


def test_a_loop_under_grad_replays_only_its_last_round(replayed):
    def root(a):
        x, other = a * 1.0, a + 1.0
        for _ in range(60):
            if x.sum() > 0 and other.min() > 0:
                x, other = 0.5 * (x + a / x), 0.5 * other + 1
        return x.sum()

    a = np.arange(1.0, 9.0)
    np.testing.assert_allclose(fx.grad(root)(a), 0.5 / np.sqrt(a))
    assert len(replayed) == 120 and max(replayed) < 20


def test_a_loop_on_constants_under_jit_replays_only_its_last_round(replayed):
    def collatz(x):
        table = np.full(100, 27.0)
        while table[0] > 1:
            table = table / 2 if table[1] % 2 == 0 else 3 * table + 1
            x = x + 1
        return x

    np.testing.assert_array_equal(fx.jit(collatz)(np.zeros(3)), [111] * 3)
    assert max(replayed) < 20


def test_a_branch_on_an_earlier_example_still_depends_on_the_argument():
    def steps(x, rate):
        level = np.ones(2) * rate
        for _ in range(20):
            level = level * 2
            if level[0] < 1000:
                x = x + 1
        return x

    jitted = fx.jit(steps)
    for rate in (1.0, 100.0, 1.0):
        np.testing.assert_array_equal(jitted(np.zeros(2), rate), steps(np.zeros(2), rate))


def test_a_float_that_grows_in_a_loop_is_recorded_once_for_each_step(monkeypatch):
    def drift(x, step):
        time = 0.0
        for _ in range(50):
            time = time + step
            x = x + time
        return x

    recorded, original = [], operands._float_operation
    monkeypatch.setattr(operands, "_float_operation", lambda *x: recorded.append(x) or original(*x))
    np.testing.assert_array_equal(fx.jit(drift)(np.zeros(3), 0.1), drift(np.zeros(3), 0.1))
    assert len(recorded) == 50
