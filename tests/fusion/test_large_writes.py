"""Large writes pass over their array once, and fuse where they can."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare, kernel_work, whole_numbers

SHAPE = (500, 610)


def neighbours(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2]


def into_zeros(u):
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = neighbours(u)
    return out


def into_a_copy(u):
    out = u.copy()
    out[1:-1, 1:-1] += neighbours(u)
    return out


def five_steps(u):
    u = u.copy()
    for _ in range(5):
        u[1:-1, 1:-1] = neighbours(u)
        u[0], u[:, -1] = u[1], 2
    return u


def halves(u):
    out = np.empty_like(u)
    out[:, 200:], out[:, :200] = u[:, 200:] * 2, u[:, :200] + 1
    return out


def all_but_a_corner(u):
    out = np.full_like(u, 9)
    out[:-1], out[-1, 1:] = u[1:], u[0, 1:]
    return out


def overlapping(u):
    out = np.full_like(u, 9)
    out[2:], out[1:5], out[::-7] = u[2:], u[:4] * 2, u[::7]
    return out


def shifted(u):
    out = np.ones_like(u)
    out[3:, :-5] = u[:-3, 5:]
    return out * u


def accumulated(u):
    out = np.zeros_like(u)
    for shift in (np.s_[2:], np.s_[1:-1], np.s_[:-2]):
        out[1:-1] += u[shift]
        out[1:-1] *= 2
    return out


ALL = [into_zeros, into_a_copy, five_steps, halves, all_but_a_corner, overlapping]
ALL += [shifted, accumulated]


@pytest.mark.parametrize("function", ALL)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_fixed_and_open_sizes_give_numpys_results(function, dtype):
    jitted = fx.jit(function)
    for shape in [SHAPE, (301, 777), (5, 201), (40, 200)]:
        compare(function, whole_numbers(*shape, dtype=dtype), jitted=jitted)


@pytest.mark.parametrize(
    ("function", "passes"),
    [(into_zeros, 1), (into_a_copy, 1), (five_steps, 5), (halves, 2), (all_but_a_corner, 1)]
    + [(shifted, 1), (accumulated, 1)],
)
@pytest.mark.parametrize("earlier_shapes", [[], [(20, 300)]])
def test_no_pass_fills_what_is_written_next(function, passes, earlier_shapes, monkeypatch):
    jitted, u = fx.jit(function), whole_numbers(*SHAPE)
    for shape in earlier_shapes:
        jitted(whole_numbers(*shape))
    work = kernel_work(monkeypatch)
    np.testing.assert_array_equal(jitted(u), function(u))
    assert sum(each > u.size // 8 for each in work) == passes


@pytest.mark.parametrize("steps", [1, 6])
def test_steps_on_an_argument_stay_in_it(steps, monkeypatch):
    def advance(u):
        for _ in range(steps):
            u[1:-1, 1:-1] = neighbours(u)

    ours = whole_numbers(*SHAPE)
    theirs, work = ours.copy(), kernel_work(monkeypatch)
    fx.jit(advance)(ours)
    advance(theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert sum(each > ours.size // 8 for each in work) == len(work) == 2 * steps


def test_a_state_between_two_writes_can_still_be_seen():
    def twice(u):
        out = np.zeros_like(u)
        out[1:] = u[1:]
        between, part = out.copy(), out[1:] * 1
        out[1:] += 1
        out[0] = 5
        return out, between, part

    compare(twice, whole_numbers(*SHAPE))


def picked_then_covered(u, rows):
    out = u[rows]
    out[1:] = u[1:]
    return out


def written_twice(u, rows):
    u[1:] = u[rows[1:]] + 1
    u[1:] = 0


def written_but_not_read(u, rows):
    out = np.zeros_like(u)
    out[1:] = u[rows[1:]]
    return out[0] + 1


@pytest.mark.parametrize("function", [picked_then_covered, written_twice, written_but_not_read])
def test_a_bad_index_is_reported_though_its_row_is_never_seen(function):
    rows = np.arange(SHAPE[0])
    rows[7] = SHAPE[0]
    with pytest.raises(IndexError):
        fx.jit(function)(whole_numbers(*SHAPE), rows)
