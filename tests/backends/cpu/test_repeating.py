"""Loops whose rounds all run in native code, against plain Python loops on NumPy."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import repeating

generator = np.random.default_rng(0)


@pytest.fixture
def native_loops(monkeypatch):
    """A list that grows with each loop that runs natively."""
    calls, run = [], repeating._run
    monkeypatch.setattr(repeating, "_run", lambda *x: calls.append(1) or run(*x))
    return calls


def python_scan(step, states, rows, reverse=False):
    results = []
    for row in rows[::-1] if reverse else rows:
        states, result = step(states, row)
        results.append(result)
    return states, np.stack(results[::-1] if reverse else results)


def written(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def two_writes(states, row):
    half = written(states[0], 0, row[1])
    return (written(half, 1, row[2] + half[3]), states[1]), half


STEPS = {
    "in place": lambda s, row: ((s[0] * 0.9 + row, s[1] - 1), s[0]),
    "a product": lambda s, row: ((np.tanh(s[0] @ s[1] + row), s[1]), row.sum(0)),
    "swapped": lambda s, row: ((s[1] + row, s[0]), s[1][::-1]),
    "only moves": lambda s, row: ((row, s[0]), s[1]),
    "the state as the row": lambda s, row: ((s[0].T + row, s[1] * 0.5), s[0].T + row),
    "a write": lambda s, row: ((written(s[1], 2, row[0]), s[0]), s[0].max()),
    "complex": lambda s, row: (s, (s[0] + 1j * row) ** 2),
    "a row from between two writes": two_writes,
    "a fallback": lambda s, row: ((np.sort(s[0] + row), s[1]), s[0]),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", STEPS)
def test_scan(name, reverse, native_loops):
    function = fx.jit(lambda a, b, rows: fx.scan(STEPS[name], (a, b), rows, reverse=reverse))
    for length, size in [(1, 5), (4, 5), (7, 300)]:
        a, b, rows = (generator.random((*n, size, size)) / size for n in ([], [], [length]))
        (x, y), stack = python_scan(STEPS[name], (a, b), rows, reverse)
        originals = [array.copy() for array in (a, b, rows)]
        (found_x, found_y), found_stack = function(a, b, rows)
        for found, expected in zip((found_x, found_y, found_stack), (x, y, stack)):
            np.testing.assert_allclose(found, expected, rtol=1e-10, strict=True)
        assert all(map(np.array_equal, originals, (a, b, rows)))
    assert len(native_loops) == (0 if name == "a fallback" else 3)


@pytest.mark.parametrize("start", [1, 2, 4, 27])
def test_while_loop(start, native_loops):
    def step(state):
        n, count, trail = state
        return np.where(n % 2 == 0, n // 2, 3 * n + 1), count + 1, np.roll(trail, 1) + n

    expected = state = (np.array(start), np.array(0), np.zeros(9))
    while expected[0] != 1:
        expected = step(expected)
    found = fx.jit(lambda state: fx.while_loop(lambda s: s[0] != 1, step, state))(state)
    assert all(map(np.array_equal, found, expected))
    assert len(native_loops) == (start != 1)


def test_a_loop_goes_on_after_it_has_let_python_in(native_loops):
    rounds, before = 5_000_001, fx.stats().launches
    last, _ = fx.jit(lambda n: fx.scan(lambda n, _: (n + 3, None), n, None, rounds))(np.array(0))
    assert (last, len(native_loops)) == (3 * rounds, 1)
    assert fx.stats().launches - before == rounds


def test_a_bad_index_ends_the_loop(native_loops):
    function = fx.jit(lambda table, at: fx.scan(lambda s, i: (s + table[i], s), table[0], at))
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        function(np.ones(5), np.array([0, 4, 7, 9]))
    assert function(np.ones(5), np.array([0, 4, 1, 2]))[0] == 5
    assert len(native_loops) == 2
