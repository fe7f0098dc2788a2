"""Python loops under `jit`: a few plans and kernels serve all their rounds."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import compare, planned_calls, whole_numbers


def recurrence(x, y):
    out = np.zeros_like(x)
    for i in range(1, x.shape[0]):
        out[i] = np.maximum(out[i - 1], y[i]) - x[i - 1]
    return out


def triangle(x, y):
    out = x.copy()
    for i in range(1, x.shape[0]):
        out[i, :i] += y[i - 1, :i] * y[:i, i]
    return out


def substitution(x, y):
    out = np.zeros_like(x[0])
    for i in range(x.shape[0]):
        out[i] = (y[0, i] - (x[i, :i] * out[:i]).sum()) % 5
    return out


def shrinking_corner(x, y):
    out = x.copy()
    for i in range(x.shape[0]):
        out[i:, i:] -= y[i:, i:]
    return out


def changing_constants(x, y):
    out = np.zeros_like(x)
    for i in range(x.shape[0]):
        out[i] = np.where(y[i].astype("int16") > i % 7 - 3, x[i] * (i + 9), -i - 9)
    return out


def moving_guards(x, y):
    out = np.zeros_like(x)
    for i in range(1, x.shape[0]):
        out[i] = np.roll(y[i], i) + x[i]
    return out


def changing_strides(x, y):
    out = x.copy()
    for i in range(2, x.shape[0] // 2):
        out[i, ::i] = y[i, ::-i]
    return out


def growing_scans(x, y):
    out = np.zeros_like(x)
    for i in range(1, x.shape[0]):
        out[i, :i] = np.cumsum(x[i, :i]) + y[i, :i].argmax()
    return out


LOOPS = [
    *(recurrence, triangle, substitution, shrinking_corner),
    *(changing_constants, moving_guards, changing_strides, growing_scans),
]


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("loop", LOOPS)
def test_sixty_rounds_are_planned_a_few_times(loop, dtype, monkeypatch):
    calls = planned_calls(monkeypatch)
    compare(loop, whole_numbers(60, 60, dtype=dtype), whole_numbers(60, 60, dtype=dtype))
    assert 0 < len(calls) <= 12


def test_rounds_with_open_lengths_share_a_plan(monkeypatch):
    def shifted(x):
        out = np.zeros_like(x)
        for i in range(x.shape[0]):
            out[i, i:] = x[i, : x.shape[1] - i] * 2
        return out

    jitted = fx.jit(shifted)
    jitted(whole_numbers(30, 100))
    calls = planned_calls(monkeypatch)
    for length in (77, 31, 400):
        compare(shifted, whole_numbers(30, length), jitted=jitted)
    assert 0 < len(calls) <= 5


def test_large_arrays_keep_a_kernel_for_each_short_length(monkeypatch):
    def row_sums(*arrays):
        return tuple(x.sum(axis=1) for x in arrays)

    calls = planned_calls(monkeypatch)
    compare(row_sums, *(whole_numbers(5000, width) for width in range(5, 15)))
    assert len({call.kernel for call in calls}) == 10


def test_a_power_keeps_its_exponent_and_so_its_bits():
    def powers(x):
        out = np.zeros((12, x.shape[0]), x.dtype)
        for k in range(12):
            out[k] = x ** (k + 3)
        return out

    x = np.linspace(0.5, 2, 300, dtype=np.float32)
    alone = [fx.jit(lambda x, k=k: x ** (k + 3))(x) for k in range(12)]
    np.testing.assert_array_equal(fx.jit(powers)(x), alone)


def test_a_bad_index_in_one_round_names_its_own_length():
    def picks(x, index):
        out = np.zeros((20, 4))
        for i in range(20):
            out[i] = x[: 30 - i][index]
        return out

    jitted = fx.jit(picks)
    compare(picks, np.arange(40.0), np.array([0, 10, -1, 3]), jitted=jitted)
    with pytest.raises(IndexError, match="index 15 is out of bounds for axis 0 with size 15"):
        jitted(np.arange(40.0), np.array([0, 15, 1, 3]))


def test_a_chain_of_scalars_is_not_computed_again_in_each_round(monkeypatch):
    def damped(x):
        out, scale = np.zeros_like(x), x[0, 0]
        for i in range(x.shape[0]):
            scale = np.maximum(1 - abs(scale), x[i, 1]) * 2 - 1
            out[i] = x[i] * scale
        return out

    calls = planned_calls(monkeypatch)
    compare(damped, whole_numbers(200, 50))
    assert sum(call.work for call in calls if isinstance(call.work, int)) < 20_000


@pytest.mark.parametrize(
    ("target", "source", "launches"),
    [
        (np.s_[3], np.s_[2], 1),
        (np.s_[:4], np.s_[4:], 1),
        (np.s_[:, 3], np.s_[:, 4], 1),
        (np.s_[:, ::2], np.s_[:, 1::2], 1),
        (np.s_[:4], np.s_[3:7], 2),
        (np.s_[3], np.s_[3, ::-1], 2),
        (np.s_[:, 2::2], np.s_[:, :-2:2], 2),
        (np.s_[2, :8], np.s_[:, 5], 2),
    ],
)
def test_a_write_goes_through_a_copy_only_if_it_may_change_what_it_reads(target, source, launches):
    def write(x):
        x[target] = x[source] * 2

    x = whole_numbers(8, 100)
    expected, before = x.copy(), fx.stats().launches
    write(expected)
    fx.jit(write)(x)
    assert fx.stats().launches - before == launches
    np.testing.assert_array_equal(x, expected)


def test_a_stencil_into_a_copy_of_an_argument_takes_two_passes():
    def relaxed(u):
        new = u.copy()
        new[1:-1] = u[2:] + u[:-2]
        return new

    before = fx.stats().launches
    compare(relaxed, whole_numbers(50, 100))
    assert fx.stats().launches - before == 2
