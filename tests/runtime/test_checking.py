"""Checking mode catches what it is meant to."""

import ctypes
import signal

import numpy as np
import pytest

import fusile as fx
from fusile.runtime import checking
from tests.processes import finish, run, start

HERE = "tests.runtime.test_checking"


def broken_kernel(extra_tasks):
    """A function whose one kernel is told to do too many elements, or too few."""
    function, x = fx.jit(lambda x: x + 1), np.zeros(1001, np.float32)
    [launch] = function.program_for(x).launches
    configure = launch.configure

    def wrongly(values, threads):
        right = configure(values, threads)
        parameters = [n + extra_tasks * (n == x.size) for n in right.parameters]
        return right._replace(tasks=right.tasks + extra_tasks, parameters=parameters)

    launch.configure = wrongly
    return function(x)


def read_before_the_start():
    array = checking.guarded((3,), fx.int8, "start")
    ctypes.string_at(array.ctypes.data - 1, 1)


def write_to_an_input():
    array = checking.guarded_copy(np.zeros(3), "end")
    ctypes.memset(array.ctypes.data, 1, 1)


def launches_of_a_tiny_graph():
    (fx.asarray([1.0]) + 1).item()
    print(fx.stats().launches)


@pytest.mark.parametrize(
    "call", ["broken_kernel(1)", "read_before_the_start()", "write_to_an_input()"]
)
def test_a_stray_access_kills_the_process(call):
    status, _, _ = finish(start(HERE, call, FUSILE_CHECKING=1))
    assert -status in (signal.SIGSEGV, signal.SIGBUS)


def test_an_unwritten_element_is_poisoned():
    with checking.checking("end"):
        result = broken_kernel(-1)
    assert (result[:-1] == 1).all() and np.isnan(result[-1])


def test_a_bad_index_is_still_an_index_error():
    with checking.checking(), pytest.raises(IndexError, match="index 3 is out of bounds"):
        fx.jit(lambda x, at: x[at])(np.ones(3), np.array([0, 3]))


def test_tiny_graphs_can_be_sent_through_the_compiler():
    before = fx.stats().launches
    with checking.always_compile():
        assert (fx.asarray([1.0]) + 1).item() == 2
    assert fx.stats().launches == before + 1
    assert run(HERE, "launches_of_a_tiny_graph()", FUSILE_ALWAYS_COMPILE=1) == "1\n"
