"""A Python loop that adds up large terms keeps only a few of them alive."""

import numpy as np
import pytest

from fusile.backends.cpu import program
from tests.compiling import compare, whole_numbers

ROUNDS = 60


def added(total, term):
    return total + term


def added_in_front(total, term):
    return term - total * 1


def added_to_a_part(total, term):
    total[1:] += term[1:]
    return total


def shared(x):
    once = np.sign(np.tanh(np.arctan(x)))
    return once + once[::-1]


@pytest.mark.parametrize("step", [added, added_in_front, added_to_a_part])
@pytest.mark.parametrize("term", [lambda x: np.cumsum(x, axis=1), shared])
def test_the_terms_do_not_all_wait_for_the_end(step, term, monkeypatch):
    def loop(x):
        total = np.zeros_like(x)
        for k in range(ROUNDS):
            total = step(total, term(x - k))
        return total

    counts, original = [], program.share_rooms

    def counting(lifetimes):
        room_of, rooms = original(lifetimes)
        counts.append(len(rooms))
        return room_of, rooms

    monkeypatch.setattr(program, "share_rooms", counting)
    compare(loop, whole_numbers(200, 300))
    assert 0 < max(counts) <= 20
