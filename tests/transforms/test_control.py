"""``cond``, ``while_loop`` and ``scan``, against Python's own branches and loops."""

import numpy as np
import pytest

import fusile as fx
from tests.transforms.checks import assert_close


def test_cond_runs_one_branch(backend):
    taken = fx.zeros(2, dtype=fx.int64)

    def look_up(table, index):
        taken[0] += 1
        return {"value": table[index]}

    def default(table, index):
        taken[1] += 1
        return {"value": -1}

    function = fx.jit(lambda table, index: fx.cond(index < 3, look_up, default, table, index))
    table = np.array([1, 2, 3], np.float32)
    values = [function(table, np.array(index))["value"] for index in (1, 7, 2)]
    assert values == [2, -1, 3] and values[1].dtype == np.float32
    assert taken.tolist() == [2, 1]


def test_cond_writes_to_operands():
    def clear(x):
        x[0] = 0

    for flag, expected in [(True, [0, 1]), (False, [1, 1])]:
        x = np.ones(2)
        assert fx.cond(flag, clear, lambda x: None, x) is None
        assert x.tolist() == expected


def test_while_loop_compiles_once(backend):
    @fx.jit
    def collatz(start):
        def step(state):
            n, steps = state
            return fx.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return fx.while_loop(lambda state: state[0] != 1, step, (start, 0))[1]

    assert collatz(np.array(6)) == 8
    before = fx.stats()
    assert [collatz(np.array(n)) for n in (27, 1)] == [111, 0]
    assert all(fx.stats()[name] == before[name] for name in ("traces", "compiles"))


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_compiles_once_for_any_length(backend, reverse):
    def step(level, x):
        level = 0.5 * level + x["value"]
        return level, level

    smooth = fx.jit(lambda x: fx.scan(step, 0.0, {"value": x}, reverse=reverse))
    for count in (3, 5, 40, 0, 1):
        before, x = fx.stats(), np.arange(count, dtype=np.float32)
        level, expected = np.float32(0), np.zeros_like(x)
        for i in range(count)[:: -1 if reverse else 1]:
            level, expected[i] = step(level, {"value": x[i]})
        assert_close(result := smooth(x), (level, expected), 1e-6)
        assert result[0].dtype == np.float32
        if count == 40:
            assert all(fx.stats()[name] == before[name] for name in ("traces", "compiles"))


def test_a_python_number_adapts_to_the_body():
    total, _ = fx.scan(lambda total, x: (total + x, None), 0, np.full(3, 0.5))
    assert total == 1.5
    third = fx.while_loop(lambda x: x > 0.5, lambda x: x / 3, 1.0)
    assert third.item() == 1 / 3


def test_the_state_is_a_copy_that_can_be_written(backend):
    def fill(state, _):
        position, table = state
        table[position] = position**2
        position += 1
        return (position, table), None

    table = fx.zeros(4, dtype=fx.int64)
    (_, filled), nothing = fx.scan(fill, (0, table), length=4)
    assert filled.tolist() == [0, 1, 4, 9] and table.tolist() == [0] * 4 and nothing is None


def test_a_generator_advances_in_a_loop_and_its_gradient(backend):
    generator, twin = fx.random.default_rng(3), fx.random.default_rng(3)

    def total(xs):
        return fx.scan(lambda s, x: (s + x * generator.uniform(), None), 0.0, xs)[0]

    assert_close(fx.grad(total)(np.ones(3)), np.array([twin.uniform().item() for _ in range(3)]))
    assert generator.uniform().item() == twin.uniform().item()


def test_the_branch_not_taken_cannot_spoil_a_gradient():
    def root(x):
        return fx.cond(x > 0, fx.sqrt, lambda x: x, x)

    x = np.array([4.0, -1.0, 0.0])
    assert fx.grad(root)(-1.0).item() == 1
    assert fx.vmap(fx.grad(root))(x).tolist() == [0.25, 1, 1]
    assert fx.grad(lambda x: fx.vmap(root)(x).sum())(x).tolist() == [0.25, 1, 1]


def test_a_while_loop_off_the_path_of_a_gradient():
    def scaled(x):
        return x * fx.while_loop(lambda y: y < 9, lambda y: 2 * y, fx.stop_gradient(x))

    assert fx.grad(scaled)(1.0).item() == 16


def _reads_what_it_changes():
    count = fx.zeros(())

    def step(state, _):
        count[...] += 1 if count < 2 else 0
        return state, None

    fx.scan(step, 0, length=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fx.cond(np.ones(2) > 0, int, int), r"one truth value.*fx\.where"),
        (lambda: fx.cond(True, lambda: (1, 2), lambda: 1), "one structure"),
        (lambda: fx.cond(True, lambda: fx.ones(2), lambda: fx.ones(3)), "one shape and dtype"),
        (lambda: fx.cond(True, lambda: "a", lambda: "b"), "arrays or numbers"),
        (lambda: fx.cond(True, 1, 2), "takes a function"),
        (lambda: fx.while_loop(fx.any, lambda x: x / 2, np.arange(2)), r"int64\[2\] into float64"),
        (lambda: fx.while_loop(fx.any, lambda x: x[1:], np.arange(2)), "keep its shapes"),
        (lambda: fx.while_loop(fx.any, lambda x: (x, x), 1), "structure that it got"),
        (lambda: fx.while_loop(lambda x: x < 3 and x > 0, abs, 1), "not known"),
        (lambda: fx.scan(lambda s, x: s, 0, np.ones(2)), r"a pair \(state, y\)"),
        (lambda: fx.scan(lambda s, x: (s, x), 0), "number of steps"),
        (lambda: fx.scan(lambda s, x: (s, x), 0, np.ones(2), length=3), "must agree"),
        (lambda: fx.scan(lambda s, x: (s, x[x > 0]), 0, np.ones((2, 2))), "depends on the data"),
        (_reads_what_it_changes, "traced only once"),
    ],
)
def test_errors_say_what_to_do(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
