"""Running a plan in checking mode, with every buffer in guarded memory of its own.

Kernels are called from Python, one range of tasks at a time and the last range first, so a range
that relies on an earlier one, or on what that left in its scratch memory, gives a wrong result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fusile.backends.cpu import threads
from fusile.backends.cpu.execution import failure_of
from fusile.backends.cpu.kernels import Launch
from fusile.dims import evaluate
from fusile.fusion.expressions import Buffer
from fusile.fusion.steps import HostStep
from fusile.ir import dtypes, replace_sizes
from fusile.runtime import buffers
from fusile.runtime.checking import POISON, Edge, guarded, guarded_copy
from fusile.runtime.counters import totals
from fusile.runtime.interpreter import run_rule

if TYPE_CHECKING:
    from fusile.backends.cpu.execution import BoundPlan


class CheckedRun:
    """One run of a plan, with ``edge`` of each buffer against a guard page."""

    def __init__(self, plan: BoundPlan, edge: Edge) -> None:
        self.plan, self.program, self.sizes, self.edge = plan, plan.program, plan.sizes, edge
        self.memory: dict[Buffer, np.ndarray] = {}

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Do what `BoundPlan.run` does."""
        program = self.program
        for position, (buffer, array) in enumerate(zip(program.inputs, arrays)):
            self.memory[buffer] = self._copy(array, writable=position in program.overwrites)
        donated = {program.inputs[position]: arrays[position] for position in program.overwrites}
        results = [program.aliases[buffer] for buffer in program.outputs]
        # A process may have only so many mappings, so dead buffers are dropped.
        last_use = {buffer: step for step in program.steps for buffer in self._used_by(step)}
        try:
            for step in program.steps:
                self._launch(step) if isinstance(step, Launch) else self._run_on_host(step)
                for buffer in self._used_by(step).difference(results, donated):
                    if last_use[buffer] is step:
                        self.memory.pop(buffer, None)
        finally:
            for buffer, array in donated.items():
                array[...] = self.memory[buffer]
        return [
            donated[buffer]
            if buffer in donated and donated[buffer].shape == shape
            else buffers.copy_of(self._array(buffer).reshape(shape))
            for buffer, shape in zip(results, self.plan.output_shapes)
        ]

    def _used_by(self, step: Launch | HostStep) -> set[Buffer]:
        used = step.buffers if isinstance(step, Launch) else step.reads + step.writes
        return {self.program.aliases[buffer] for buffer in used}

    def _copy(self, array: np.ndarray, writable: bool = False) -> np.ndarray:
        # Kernels never see strings or extents.
        return array if array.dtype.kind in "OT" else guarded_copy(array, self.edge, writable)

    def _array(self, buffer: Buffer) -> np.ndarray:
        buffer = self.program.aliases[buffer]
        if buffer not in self.memory:
            self.memory[buffer] = (
                self._copy(replace_sizes(buffer.data, self.sizes).array)
                if buffer.data
                else guarded((evaluate(buffer.count, self.sizes),), buffer.dtype, self.edge)
            )
        return self.memory[buffer]

    def _launch(self, launch: Launch) -> None:
        values = tuple(evaluate(size, self.sizes) for size in launch.sizes)
        tasks, grain, _, scratch_bytes, parameters = launch.configure(values, threads.pool().size)
        addresses = [self._array(buffer).ctypes.data for buffer in launch.buffers]
        tables = [np.array(words, np.int64) for words in (addresses, parameters)]
        scratch = guarded((-(-scratch_bytes // 64) * 64,), dtypes.uint8, self.edge)
        report = np.zeros(3, np.int64)
        kernel = launch.code.function("kernel", 6)
        heads, tails = ([x.ctypes.data for x in pair] for pair in (tables, (scratch, report)))
        totals.launches += tasks > 0
        for begin in reversed(range(0, tasks, grain)):
            scratch[:] = POISON[self.edge]
            kernel(*heads, begin, min(begin + grain, tasks), *tails)
        if report[0]:
            raise failure_of(launch, *report.tolist())

    def _run_on_host(self, step: HostStep) -> None:
        rule, params, spec = self.plan.host_steps[step]
        inputs = [
            self._array(x.buffer).reshape(replace_sizes(x.shape, self.sizes)) for x in step.operands
        ]
        if rule.overwrites:
            inputs[0] = buffers.copy_of(inputs[0])
        with np.errstate(all="ignore"):
            results = run_rule(self.program.backend, rule, step.node, inputs, params, spec)
        for output, result in zip(step.outputs, results if type(spec) is tuple else [results]):
            self.memory[self.program.aliases[output.buffer]] = self._copy(result, writable=True)
