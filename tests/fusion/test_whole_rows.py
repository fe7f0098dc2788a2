"""Rows of a few vectors, which kernels take under masks."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.stretches import Stretches
from fusile.backends.cpu.target import host_target
from tests.compiling import compare, constructions_of, planned_calls, whole_numbers

FUNCTIONS = {
    "pad": lambda x: np.pad(x, 1, constant_values=3),
    "roll": lambda x: np.roll(x, 1, 1) - np.roll(x, -17, 1)[:, ::-1],
    "difference": lambda x: np.diff(x) * x[:, :1],
    "comparison": lambda x: x > np.roll(x, (1, 1), (0, 1)),
    "total": lambda x: (x * np.roll(x, 1, 1)).sum(dtype=np.int64),
    "argmax": lambda x: (x - np.roll(x, 1, 1)).argmax(axis=1),
    "centred": lambda x: np.roll(x, 2, 1) - np.roll(x, 2, 1).max(axis=1, keepdims=True),
    "eight shifts": lambda x: tuple(np.roll(x, 9 * k, 1)[k:] for k in range(1, 9)),
}


@pytest.mark.parametrize(
    ("length", "dtype"),
    [(65, "float32"), (127, "float64"), (129, "int16"), (200, "int8"), (254, "float32")],
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_numpys(name, length, dtype):
    compare(FUNCTIONS[name], whole_numbers(600, length, dtype=dtype))


@pytest.mark.parametrize("length", [100, 250])
def test_a_shift_may_be_an_argument(length):
    def shifted(x, shift):
        return np.roll(x, shift, 1) + x

    jitted, x = fx.jit(shifted), whole_numbers(600, length)
    for shift in (1, 2, 0, 77, length - 1):
        compare(shifted, x, shift, jitted=jitted)


@pytest.mark.skipif(host_target().vector_bytes < 32, reason="needs masks")
@pytest.mark.parametrize("name", ["pad", "roll", "centred"])
def test_a_guarded_row_is_not_cut_into_stretches(name, monkeypatch):
    made = constructions_of(Stretches, monkeypatch)
    compare(FUNCTIONS[name], whole_numbers(600, 100))
    assert not made
    compare(FUNCTIONS[name], whole_numbers(600, 1000))
    assert made


def test_small_arrays_share_a_kernel_for_all_such_lengths(monkeypatch):
    calls = planned_calls(monkeypatch)
    for length in (70, 90, 101):
        compare(FUNCTIONS["roll"], whole_numbers(50, length))
    assert len(calls) == 3 and len({call.kernel for call in calls}) == 1


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("name", ["pad", "roll", "total", "argmax", "centred"])
def test_one_kernel_takes_open_rows_under_masks_or_in_stretches(name, dtype):
    jitted = fx.jit(FUNCTIONS[name])
    for length in (300, 301, 18, 24, 25, 47, 48, 49, 192, 193):
        compare(FUNCTIONS[name], whole_numbers(40, length, dtype=dtype), jitted=jitted)


def test_the_number_of_threads_changes_no_bit_of_a_guarded_sum():
    def energies(u):
        return (u * np.roll(u, 1, 1)).sum(), (u * np.roll(u, 1, 1)).sum(axis=1)

    jitted, generator = fx.jit(energies), np.random.default_rng(0)
    for length in (100, 30):
        u, results = generator.standard_normal((9000, length), np.float32), []
        for count in (1, 3):
            fx.set_num_threads(count)
            results.append([x.tobytes() for x in jitted(u)])
        assert results[0] == results[1]
