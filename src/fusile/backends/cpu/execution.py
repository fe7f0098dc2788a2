"""Running a compiled plan for one set of sizes."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusile.backends.cpu import runner, threads
from fusile.backends.cpu.kernels import Launch
from fusile.dims import Size, evaluate
from fusile.fusion.indices import Placement
from fusile.fusion.steps import HostStep
from fusile.ir import dtypes, replace_sizes
from fusile.locks import fork_safe_import
from fusile.runtime import buffers, checking
from fusile.runtime.backend import Sizes
from fusile.runtime.counters import totals
from fusile.runtime.interpreter import bind_params, blame, make_private, run_rule
from fusile.runtime.pool import ALIGNMENT, Shelf, shelf_for

if TYPE_CHECKING:
    from fusile.backends.cpu.program import CompiledProgram

# Constants are addressed from this array. It also stands in for an error report that stays empty.
ANCHOR = np.zeros(4, np.int64)
_LARGEST_PLAN = 1 << 56
# Short calls take turns with a few arenas of one size, which is quicker than borrowing one.
_SPARE_ARENA_BYTES = 1 << 20
# A core prefetches past the end of its scratch memory, and would take lines from the next thread.
_SCRATCH_GAP_BYTES = 64 << 10
spare_arenas: list[np.ndarray] = []


class _Observer:
    """Set while profiling: it is told each step that ran, with the sizes and the seconds."""

    callback: Callable[[Launch | HostStep, Sizes, float], None] | None = None


observer = _Observer()


class _Layout(NamedTuple):
    """The part of a bound plan that depends on the pool."""

    pool: threads.Pool
    words: np.ndarray
    address: int
    shelf: Shelf | None
    # The launches that have no tasks for these sizes, and how many have some.
    idle: frozenset[Launch]
    busy: int


def take_spare_arena() -> np.ndarray:
    try:
        return spare_arenas.pop()
    except IndexError:
        memory = np.empty(_SPARE_ARENA_BYTES + ALIGNMENT, np.uint8)
        return memory[-memory.ctypes.data % ALIGNMENT :]


@functools.cache
def _native_run() -> Any:
    return runner.runner().function("run", 5, ctypes.c_int64)


class BoundPlan:
    """A compiled program with its sizes filled in. Many threads may run it at once."""

    _checked_runs = 0

    def __init__(self, program: CompiledProgram, sizes: Sizes) -> None:
        self.program, self.sizes = program, sizes
        self._value: Callable[[Size], int] = functools.cache(lambda size: evaluate(size, sizes))
        self.output_shapes = [tuple(map(self._value, spec.shape)) for spec in program.output_specs]
        fresh = (
            (self.output_shapes[i], program.output_specs[i].dtype) for i in program.fresh_outputs
        )
        self.fresh = [(buffers.allocator_for(shape, dtype), shape, dtype) for shape, dtype in fresh]
        self.count = len(program.launches)
        self.may_fail = any(launch.failures for launch in program.launches)
        self.layout = self._lay_out(threads.pool())
        self.native: Any = _native_run() if program.launches else None
        self.host_steps = {
            step: (
                program.backend.rule_for(step.node),
                bind_params(program.backend, step.node.params, sizes),
                replace_sizes(step.node.spec, sizes),
            )
            for step in (program.steps if program.host_slots else ())
            if isinstance(step, HostStep)
        }

    def _lay_out(self, pool: threads.Pool) -> _Layout:
        program, value = self.program, self._value
        places, end = [0], 0
        for room in program.rooms:
            places.append(end)
            end += -(-max(map(value, room)) // 64) * 64
        places += program.constant_places
        forms_start = runner.PLACES + len(places)
        starts: list[int] = []
        blocks: list[int] = []
        scratch_bytes = 0
        idle: list[Launch] = []
        for (configure, sizes), launches in program.forms.items():
            values = tuple([size if type(size) is int else value(size) for size in sizes])
            tasks, grain, work, scratch, parameters = configure(values, pool.size)
            starts.append(forms_start + len(program.forms) + len(blocks))
            blocks += [tasks, grain, min(work, _LARGEST_PLAN), *parameters]
            gap = _SCRATCH_GAP_BYTES if scratch and tasks > grain else 0
            scratch_bytes = max(scratch_bytes, -(-scratch // 64) * 64 + gap)
            idle += () if tasks else launches
            if tasks > grain and not pool.address:
                pool.start()
        arena_bytes = end + (scratch_bytes * pool.size + 64 if scratch_bytes else 0)
        if arena_bytes > _LARGEST_PLAN or max(map(abs, blocks), default=0) >= 1 << 63:
            raise MemoryError("the arrays of this computation are too large to address")
        report = program.report_slot if self.may_fail else 0
        head = [
            program.table.ctypes.data,
            forms_start,
            program.arena_slot,
            end,
            scratch_bytes,
            report,
        ]
        words = np.array(head + places + starts + blocks, np.int64)
        # A larger arena comes from the pool.
        shelf = shelf_for(arena_bytes) if arena_bytes > _SPARE_ARENA_BYTES else None
        busy = len(program.launches) - len(idle)
        return _Layout(pool, words, words.ctypes.data, shelf, frozenset(idle), busy)

    def renew_layout(self) -> _Layout:
        """The layout for the pool of threads that there is now."""
        if (layout := self.layout).pool is not threads.current.pool:
            layout = self.layout = self._lay_out(threads.pool())
        return layout

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run the plan on dense arrays."""
        if checking.mode.edges:
            return self._run_checked(arrays)
        program, layout = self.program, self.layout
        pool, _, address, shelf, _, busy = layout
        if pool is not threads.current.pool:
            self.renew_layout()
            return self.run(arrays)
        slots: list[Any] = [ANCHOR, *arrays]
        for allocate, shape, dtype in self.fresh:
            slots.append(allocate(shape, dtype))
        arena = shelf.lend((shelf.capacity,), dtypes.uint8) if shelf else take_spare_arena()
        slots += (arena, np.zeros(3, np.int64) if self.may_fail else ANCHOR)
        totals.launches += busy
        if program.host_slots or observer.callback:
            self._run_steps(slots, layout)
        elif self.may_fail:
            self._run_launches(slots, layout, 0, self.count)
        elif (
            busy
            and (done := self.native(id(slots), address, pool.address, 0, self.count)) < self.count
        ):
            self._run_launches(slots, layout, done, self.count)
        if not shelf:
            spare_arenas.append(arena)
        outputs = [*map(slots.__getitem__, program.output_slots)]
        if program.overwrites:
            for position, shape in enumerate(self.output_shapes):
                if outputs[position].shape != shape:
                    outputs[position] = buffers.copy_of(outputs[position].reshape(shape))
        return outputs

    def _run_checked(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        checked = fork_safe_import("fusile.backends.cpu.checked")
        edges = checking.mode.edges or ("end",)
        edge = edges[self._checked_runs % len(edges)]
        self._checked_runs += 1
        return checked.CheckedRun(self, edge).run(arrays)

    def _run_launches(self, slots: list[Any], layout: _Layout, first: int, last: int) -> None:
        while first < last:
            first = self.native(id(slots), layout.address, layout.pool.address, first, last)
            if self.may_fail and slots[self.program.report_slot][0]:
                raise failure_of(
                    self.program.launches[first - 1], *slots[self.program.report_slot].tolist()
                )

    def _run_steps(self, slots: list[Any], layout: _Layout) -> None:
        program, callback = self.program, observer.callback
        slots += [ANCHOR] * program.host_slots
        done = reached = 0
        for index, step in enumerate(program.steps):
            reached += isinstance(step, Launch)
            if isinstance(step, Launch) and not callback and index not in program.released:
                continue
            start = time.perf_counter()
            self._run_launches(slots, layout, done, reached)
            done = reached
            if isinstance(step, HostStep):
                self._run_on_host(step, slots, layout)
            if callback and step not in layout.idle:
                callback(step, self.sizes, time.perf_counter() - start)
            for slot in program.released.get(index, ()):
                slots[slot] = ANCHOR
        self._run_launches(slots, layout, done, reached)

    def _run_on_host(self, step: HostStep, slots: list[Any], layout: _Layout) -> None:
        rule, params, spec = self.host_steps[step]
        inputs = [self._array(operand, slots, layout) for operand in step.operands]
        if rule.overwrites:
            inputs[0] = buffers.copy_of(inputs[0])
        with np.errstate(all="ignore"):
            results = run_rule(self.program.backend, rule, step.node, inputs, params, spec)
        results = list(results) if type(spec) is tuple else [results]
        del inputs
        for position, output in enumerate(step.outputs):
            make_private(results, position)
            slots[self.program.home_of(output.buffer)[0]] = results[position]

    def _array(self, placement: Placement, slots: list[Any], layout: _Layout) -> np.ndarray:
        """A read-only NumPy view of a row-major operand."""
        shape, buffer = tuple(map(self._value, placement.shape)), placement.buffer
        slot, place = self.program.home_of(buffer)
        if slot == self.program.arena_slot:
            start = int(layout.words[runner.PLACES + place])
            size = self._value(buffer.count) * buffer.dtype.itemsize
            array = slots[slot][start : start + size].view(buffer.dtype).reshape(shape)
        elif buffer.data and buffer.dtype == dtypes.extent:
            array = replace_sizes(buffer.data, self.sizes).array.reshape(shape)
        else:
            array = (self.program.constants[buffer] if buffer.data else slots[slot]).reshape(shape)
        array.flags.writeable = False
        return array


def failure_of(launch: Launch, number: int, index: int, size: int) -> Exception:
    """The error for what a kernel has reported."""
    axis, source = launch.failures[number - 1]
    error: Exception = IndexError(
        f"index {index} is out of bounds for axis {axis} with size {size}"
    )
    if axis is None:
        error = ValueError(
            "Integers to negative integer powers are not allowed; cast to a float first"
        )
    if source:
        blame(error, source)
    return error
