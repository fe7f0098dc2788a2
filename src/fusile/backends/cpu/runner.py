"""The native loops that run a plan's kernels and share their tasks among threads.

A pool's *control block* is an array of words. One caller at a time owns it and posts a job there.
Each thread starts on its own part of the job's ranges, which keeps data in its cache from kernel to
kernel, and then helps with the others' parts. A worker that wakes too late is not waited for.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable

import numpy as np

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Function, Module
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.remembering import written
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector
from fusile.ir import dtypes

# Words of the control block, with 128 bytes between those that different threads write.
OWNED, STATE, QUIT, THREADS, JOB, PER_THREAD, THREAD_WORDS = 0, 16, 17, 18, 32, 48, 16
NEXT_RANGE, END_RANGE, SLEEPING, LOCK = 0, 1, 8, 9
# The state holds whether the job is open, how many workers are in it, and its serial number.
_OPEN, _WORKER, _SERIAL = 1, 2, 1 << 24
# The head of a bound plan; its `places` (byte offsets into slots) follow.
TABLE, FORMS, SCRATCH_SLOT, SCRATCH_START, SCRATCH_STRIDE, REPORT_SLOT, PLACES = range(7)
MOST_BUFFERS = 2048
# About half a millisecond of waiting, after which a worker sleeps.
_SPINS, _SPINS_PER_YIELD = 8192, 512
# After this much work a plan returns to Python, so that Ctrl-C is noticed.
WORK_PER_CALL = 1 << 32
_word = dtypes.int64
# Reading addresses straight out of a list of arrays saves a microsecond for each array.
_LIST_ITEMS, _ARRAY_DATA = object.__basicsize__ // 8 + 1, object.__basicsize__ // 8


def _pause(function: Function, spins: Vector) -> None:
    if function.target.is_x86:
        function.call("llvm.x86.sse2.pause")
    if sys.platform != "win32":
        # With more threads than cores, the thread that is awaited may need this core.
        with function.when(spins % _SPINS_PER_YIELD == _SPINS_PER_YIELD - 1, rarely=True):
            function.call("sched_yield", returns=dtypes.int32)


def _thread(control: Pointer, number: Vector) -> Pointer:
    return control + (number * THREAD_WORDS + PER_THREAD)


def _start_launch(function: Function, scratch: Vector, size: Vector) -> None:
    """Clear the first word of a thread's scratch memory, where a range may leave a note."""
    with function.when(size > 0):
        function.pointer(scratch, _word).store(function.integer(0))


def _define_take_ranges(module: Module) -> None:
    function = module.function("take_ranges", [_word], _word)
    control, me = function.arguments
    kernel, buffers, parameters, tasks, grain, scratch, stride, report = (
        (control + (JOB + index)).load() for index in range(8)
    )
    threads = (control + THREADS).load()
    _start_launch(function, scratch + me * stride, stride)
    with function.loop(0, threads) as distance:
        owner = _thread(control, (me + distance) % threads)
        with function.repeat() as again:
            number = (owner + NEXT_RANGE).atomic("add", 1)
            again.value = number < (owner + END_RANGE).load()
            with function.when(again.value):
                end = (number * grain + grain).smaller(tasks)
                function.call(
                    kernel, buffers, parameters, number * grain, end, scratch + me * stride, report
                )


def _define_worker(module: Module) -> None:
    function = module.function("worker", [_word], _word)
    control, me = function.arguments
    mine, state = _thread(control, me), control + STATE
    last_job, spins = function.variable(0), function.variable(0)

    def is_new(value: Vector) -> Vector:
        return (value & _OPEN != 0) & (value // _SERIAL != last_job.value)

    with function.repeat() as again:
        seen = state.atomic_load()
        with (
            function.when(is_new(seen)),
            function.when(state.compare_exchange(seen, seen + _WORKER)),
        ):
            function.call("take_ranges", control, me)
            state.atomic("add", -_WORKER)
            last_job.value, spins.value = seen // _SERIAL, function.integer(0)
        spins.value = spins.value + 1
        _pause(function, spins.value)
        with function.when(spins.value > _SPINS, rarely=True):
            (mine + SLEEPING).atomic("xchg", 1)
            # Whoever clears the flag decides: a caller that does so also releases the lock.
            sleeps = function.variable(
                ~is_new(state.atomic_load()) & ((control + QUIT).atomic_load() == 0)
            )
            with function.when(~sleeps.value):
                sleeps.value = (mine + SLEEPING).atomic("xchg", 0) == 0
            with function.when(sleeps.value):
                wait = function.constant(1, dtypes.int32)
                function.call(
                    "PyThread_acquire_lock", (mine + LOCK).load(), wait, returns=dtypes.int32
                )
            spins.value = function.integer(0)
        again.value = (control + QUIT).atomic_load() == 0


def _define_wake(module: Module) -> None:
    function = module.function("wake", [_word], _word)
    control, count = function.arguments
    with function.loop(1, count) as number:
        worker = _thread(control, number)
        flag = worker + SLEEPING
        with function.when(flag.atomic_load() != 0), function.when(flag.atomic("xchg", 0) != 0):
            function.call("PyThread_release_lock", (worker + LOCK).load())


def _share(function: Function, control: Pointer, job: list[Vector], ranges: Vector) -> None:
    threads, state = (control + THREADS).load(), control + STATE
    for index, value in enumerate(job):
        (control + (JOB + index)).store(value)
    takers = threads.smaller(ranges)
    with function.loop(0, threads) as number:
        (_thread(control, number) + NEXT_RANGE).store(ranges * number // takers)
        (_thread(control, number) + END_RANGE).store(
            (ranges * (number + 1) // takers).smaller(ranges)
        )
    state.atomic("add", _SERIAL + _OPEN)
    function.call("wake", control, takers)
    function.call("take_ranges", control, 0)
    state.atomic("add", -_OPEN)
    spins = function.variable(0)
    with function.repeat() as again:
        again.value = state.atomic_load() % _SERIAL != 0
        with function.when(again.value):
            _pause(function, spins.value)
        spins.value = spins.value + 1
    (control + OWNED).atomic("xchg", 0)


def _define_run(module: Module) -> None:
    """``run(slots, bound plan, control block or 0, first step, last step)`` gives the next step."""
    function = module.function("run", [_word], [_word], [_word], _word, _word, returns=_word)
    slots, plan, control, first, last = function.arguments
    items = function.pointer((slots + _LIST_ITEMS).load(), _word)

    def address_of(slot: Vector) -> Vector:
        return (function.pointer((items + slot).load(), _word) + _ARRAY_DATA).load()

    function.finish(write_launches(function, address_of, plan, control, (first, last))[0])


def write_launches(
    function: Function,
    address_of: Callable[[Vector], Vector],
    plan: Pointer,
    control: Pointer,
    steps: tuple[Vector, Vector],
) -> tuple[Vector, Vector]:
    """Run a range of a plan's steps, or its start. It gives the next step, and the work done."""
    table, forms = function.pointer((plan + TABLE).load(), _word), plan + (plan + FORMS).load()
    scratch = (address_of((plan + SCRATCH_SLOT).load()) + (plan + SCRATCH_START).load() + 63) & -64
    report = address_of((plan + REPORT_SLOT).load())
    buffers = function.stack(_word, MOST_BUFFERS)
    step, done = function.variable(steps[0]), function.variable(0)
    with function.repeat() as again:
        record = table + (table + step.value).load()
        kernel, form, count = ((record + index).load() for index in range(3))
        with function.loop(0, count) as index:
            slot, place = ((record + (index * 2 + part)).load() for part in (3, 4))
            (buffers + index).store(address_of(slot) + (plan + PLACES + place).load())
        block = plan + (forms + form).load()
        tasks, grain, work = ((block + index).load() for index in range(3))
        arguments = [buffers.address(), (block + 3).address()]
        shared = function.variable((tasks > grain) & (control.address() != 0))
        with function.when(shared.value):
            shared.value = (control + OWNED).compare_exchange(0, 1)
        with function.when(shared.value):
            job = [
                kernel,
                *arguments,
                tasks,
                grain,
                scratch,
                (plan + SCRATCH_STRIDE).load(),
                report,
            ]
            _share(function, control, job, (tasks + grain - 1) // grain)
        with function.when(~shared.value & (tasks > 0)):
            _start_launch(function, scratch, (plan + SCRATCH_STRIDE).load())
            function.call(kernel, *arguments, 0, tasks, scratch, report)
        step.value, done.value = step.value + 1, done.value + work
        fine = function.pointer(report, _word).load() == 0
        again.value = (step.value < steps[1]) & fine & (done.value < WORK_PER_CALL)
    return step.finish(), done.finish()


def runner_module(target: Target) -> Module:
    """The IR of the runner and the workers."""
    module = Module(target)
    for define in (_define_take_ranges, _define_wake, _define_worker, _define_run):
        define(module)
    for function in module.functions.values():
        function.is_optimized = False
    return module


@functools.cache
def runner() -> machine.Code:
    """The loaded runner."""
    probe = [np.zeros(1)]
    items = ctypes.c_int64.from_address(id(probe) + 8 * _LIST_ITEMS).value
    array = ctypes.c_int64.from_address(items).value
    if (
        array != id(probe[0])
        or ctypes.c_int64.from_address(array + 8 * _ARRAY_DATA).value != probe[0].ctypes.data
    ):
        raise RuntimeError("the cpu backend needs 64-bit CPython; set FUSILE_BACKEND=numpy")
    # Python's own locks put workers to sleep: they need no GIL, and exist on every system.
    names = ("PyThread_acquire_lock", "PyThread_release_lock")
    imports = {
        name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
        for name in names
    }
    return machine.load(written(runner_module), imports, counts=False)
