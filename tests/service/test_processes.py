"""Forks, signals, idling, exits and memory, each in a process of its own."""

import signal
import sys
import time

import pytest

from tests.processes import finish, run, start

SCENARIOS = "tests.service.scenarios"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and /proc")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_run_a_function_that_the_parent_has_run(method):
    run(SCENARIOS, f"workers({method!r})", PYTHONWARNINGS="ignore")


def test_a_fork_in_the_middle_of_a_compile_works_on_both_sides(tmp_path):
    run(SCENARIOS, "fork_while_compiling()", FUSILE_CACHE_DIR=tmp_path, PYTHONWARNINGS="ignore")


def test_no_fork_can_land_in_the_imports_of_a_first_call():
    run(SCENARIOS, "first_imports_keep_forks_out()")


def test_threads_may_each_be_the_first_to_use_a_sub_package():
    run(SCENARIOS, "first_imports_on_two_threads()")


def test_a_fork_gets_its_turn_among_busy_threads():
    run(SCENARIOS, "fork_among_nested_locks()", PYTHONWARNINGS="ignore")


@pytest.mark.parametrize("call", ["long_plan()", "endless_loop()"])
def test_ctrl_c_stops_a_long_plan_and_later_calls_work(call):
    process = start(SCENARIOS, call)
    assert process.stdout.readline() == "running\n"
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert finish(process, seconds=10) == (0, "interrupted\n", "")


def test_an_idle_pool_uses_no_processor_time():
    run(SCENARIOS, "idle()")


def test_more_threads_than_cores_do_not_collapse():
    run(SCENARIOS, "crowded()")


def test_the_exit_is_clean_while_daemon_threads_run_kernels():
    run(SCENARIOS, "exit_while_busy()")


def test_code_that_leaves_the_caches_is_unmapped():
    run(SCENARIOS, "many_kernels()")


@pytest.mark.parametrize("count", [9_000, pytest.param(100_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("scenario", ["changing_calls", "lazy_loop"])
def test_resident_memory_is_flat(scenario, count):
    print(run(SCENARIOS, f"{scenario}({count})", seconds=600))
