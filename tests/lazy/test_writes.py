"""Lazy writes cost their own part, and are not lost or seen where they should not be."""

import numpy as np
import pytest

import fusile as fx
from fusile.runtime import buffers


def through_a_transpose(x, i):
    x.T[i] = i


def through_a_reshape(x, i):
    x.reshape(-1)[i] += 2


def through_flat(x, i):
    x.flat[i] = i


def from_the_row_before(x, i):
    x[i] = x[i - 1] * 0.5 + 1


@pytest.mark.parametrize("copy", [None, False])
@pytest.mark.parametrize(
    "step", [through_a_transpose, through_a_reshape, through_flat, from_the_row_before]
)
def test_a_loop_of_writes_neither_copies_nor_compiles(step, copy, monkeypatch):
    expected = np.zeros((64, 4096))
    x = fx.asarray(expected.copy(), copy=copy)
    sizes, copy_of = [], buffers.copy_of
    monkeypatch.setattr(buffers, "copy_of", lambda a, *r: sizes.append(a.size) or copy_of(a, *r))
    launches = fx.stats().launches
    for i in range(60):
        step(x, i)
        step(expected, i)
        if i % 3 == 0:
            fx.eval(x)
    np.testing.assert_array_equal(x, expected)
    assert x.size not in sizes
    assert copy is False or fx.stats().launches == launches


def test_a_write_through_a_reshape_leaves_exports_and_copies_alone():
    x = fx.asarray(np.zeros((2, 3)))
    kept = []
    for i, keep in enumerate([np.asarray, fx.Array.copy, lambda x: np.asarray(x[0]), np.asarray]):
        x.reshape(-1)[0] = i
        kept.append(keep(x))
    x.reshape(-1)[0] = 9
    assert x[0, 0] == 9 and [a.sum().item() for a in kept] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "failure",
    [lambda x: x[fx.arange(x.size) + 1], lambda x: fx.linalg.inv(fx.zeros((2, 2)) * x.sum())],
)
def test_a_failure_does_not_take_a_pending_write_with_it(failure):
    x, other = fx.asarray(np.zeros(5000)), fx.asarray(np.zeros(5000))
    for array in (x, other):
        array[1:] = fx.arange(4999.0) * 2
    with pytest.raises((IndexError, np.linalg.LinAlgError)):
        fx.eval(failure(x), other)
    assert x[2] == 2 and other[2] == 2


def test_copies_of_shared_memory_do_not_follow_it():
    memory = np.zeros(3)
    x, assigned = fx.asarray(memory, copy=False), fx.ones(3)
    copied = x.copy()
    assigned[...] = x
    memory[0] = 4
    assert (x[0], copied[0], assigned[0]) == (4, 0, 0)
