"""Running a plan on the GPU for one set of sizes."""

from __future__ import annotations

import functools
import itertools
import time
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile.backends.cuda import memory, nvrtc
from fusile.backends.cuda.driver import gpu
from fusile.backends.cuda.launches import Evaluate, KernelCall, Launch
from fusile.backends.cuda.memory import ALIGNMENT, CudaArray
from fusile.backends.cuda.routines import ROUTINES
from fusile.backends.cuda.segments import BoundLaunch, Segment
from fusile.backends.cuda.values import PACK_BYTES
from fusile.backends.reporting import error_for, observer
from fusile.dims import evaluate
from fusile.fusion.expressions import Buffer
from fusile.fusion.indices import Placement
from fusile.fusion.steps import HostStep
from fusile.ir import Literal, dtypes, replace_sizes
from fusile.runtime import buffers, checking
from fusile.runtime.backend import BACKENDS, Sizes
from fusile.runtime.counters import totals
from fusile.runtime.devices import HOST, fits_a_device, on_host
from fusile.runtime.interpreter import bind_params, blame, make_private, run_rule

if TYPE_CHECKING:
    from fusile.backends.cuda.program import CudaProgram

_REPORT_WORDS = 4
_constants: weakref.WeakKeyDictionary[Literal, CudaArray] = weakref.WeakKeyDictionary()


def _constant(literal: Any) -> CudaArray:
    """A constant's one copy on the GPU, which all programs share."""
    return _constants.get(literal) or _constants.setdefault(literal, memory.upload(literal.array))


class BoundPlan:
    """A program with its sizes filled in. Many threads may run it at once.

    Each run borrows an arena. Its *head* has the reports and the scalars, and the rooms follow.
    """

    def __init__(self, program: CudaProgram, sizes: Sizes) -> None:
        self.program, self.sizes = program, sizes
        self.value: Evaluate = functools.cache(lambda size: evaluate(size, sizes))
        self.output_shapes = [tuple(map(self.value, spec.shape)) for spec in program.output_specs]
        self.fresh = [(self.output_shapes[i], x.dtype) for x, i in program.fresh.items()]
        self.device_inputs = [i for i, x in enumerate(program.inputs) if x in program.on_device]
        scalars = [
            position
            for position in self.device_inputs
            if position not in program.overwrites
            and self._bytes(program.inputs[position]) <= PACK_BYTES
        ]
        self.reports_bytes = 8 * _REPORT_WORDS * len(program.reports)
        self.scalars = {x: self.reports_bytes + PACK_BYTES * i for i, x in enumerate(scalars)}
        self.head_bytes = self.reports_bytes + PACK_BYTES * len(scalars)
        self.room_bytes = [max(map(self.value, room)) for room in program.rooms]
        padded = (-(-size // ALIGNMENT) * ALIGNMENT for size in (self.head_bytes, *self.room_bytes))
        *rooms, self.arena_bytes = itertools.accumulate(padded)
        self.offsets = [*range(0, self.reports_bytes, 8 * _REPORT_WORDS), *rooms]
        self.stages = self._stages()
        self.constants = [_constant(buffer.data) for buffer in program.constants]
        self.constant_addresses = [constant.address for constant in self.constants]
        self.host_steps = {
            step: self._bound(step) for step in self.stages if isinstance(step, HostStep)
        }

    def _bytes(self, buffer: Buffer) -> int:
        return self.value(buffer.count) * buffer.dtype.itemsize

    def _stages(self) -> list[Segment | HostStep]:
        program = self.program
        calls = {launch: list(launch.calls(self.value)) for launch in program.launches}
        kernels = [x for own in calls.values() for x in own if isinstance(x, KernelCall)]
        loaded = nvrtc.load_all(kernel.text for kernel in kernels)
        for kernel in kernels:
            kernel.launch = loaded[kernel.text]
        donated = {program.inputs[position] for position in program.overwrites}
        stages: list[Any] = [[]]
        for step in program.steps:
            if isinstance(step, HostStep):
                stages += [step, []]
            elif calls[step]:
                # The caller's arrays change only once all checks so far have passed.
                overwrites = any(program.aliases[buffer] in donated for buffer in step.writes)
                stages += [[]] * (overwrites and any(x.launch.failures for x in stages[-1]))
                stages[-1].append(
                    BoundLaunch(step, calls[step], [*map(program.home_of, step.buffers)])
                )
        return [Segment(stage) if type(stage) is list else stage for stage in stages if stage]

    def _bound(self, step: HostStep) -> tuple[Any, Any, Any]:
        """A host step's rule, parameters and type."""
        backend, node = self.program.backend, step.node
        if step in self.program.routines:
            return ROUTINES[node.primitive], bind_params(backend, node.params, self.sizes), None
        params = bind_params(BACKENDS[HOST], node.params, self.sizes)
        return backend.rule_for(node), params, replace_sizes(node.spec, self.sizes)

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """Start the plan on dense arrays. It is waited for only if it may report an error."""
        with gpu() as device:
            run = _Run(self, arrays)
            if len(self.stages) == 1 and type(stage := self.stages[0]) is Segment:
                run.launch(device, stage)
                return run.results()
        # Other threads may use the GPU while this one is in NumPy.
        for stage in self.stages:
            if isinstance(stage, HostStep):
                run.call_host(stage)
            else:
                with gpu() as device:
                    run.launch(device, stage)
        return run.results()


class _Run:
    """The memory of one run."""

    def __init__(self, plan: BoundPlan, arrays: Sequence[Any]) -> None:
        self.plan, self.program, self.arrays = plan, plan.program, list(arrays)
        self.arena = (
            memory.allocate((plan.arena_bytes,), dtypes.uint8) if plan.arena_bytes else None
        )
        start = self.arena.address if self.arena else 0
        # The results of host steps that cannot be on the GPU.
        self.hosted: dict[Buffer, np.ndarray] = {}
        addresses = self._bring_inputs(start)
        fresh = [memory.allocate(shape, dtype) for shape, dtype in plan.fresh]
        self.arrays += fresh
        addresses += [array.address for array in fresh]
        self.addresses = addresses + [start + x for x in plan.offsets] + plan.constant_addresses
        if checking.mode.edges:
            self._expose_faults(fresh)

    def _bring_inputs(self, arena: int) -> list[int]:
        plan, arrays, addresses = self.plan, self.arrays, [0] * len(self.arrays)
        head = np.zeros(plan.head_bytes, np.uint8) if plan.reports_bytes else None
        for position in plan.device_inputs:
            array = arrays[position]
            if isinstance(array, CudaArray):
                if array.address % PACK_BYTES:
                    array = arrays[position] = array.copy()
            elif (offset := plan.scalars.get(position)) is not None:
                head = np.zeros(plan.head_bytes, np.uint8) if head is None else head
                head.data[offset : offset + array.nbytes] = array.tobytes()
                addresses[position] = arena + offset
                continue
            else:
                array = arrays[position] = memory.upload(array)
            addresses[position] = array.address
        if head is not None:
            gpu().upload(arena, head)
        return addresses

    def _expose_faults(self, fresh: list[CudaArray]) -> None:
        """Give each room memory of its own, and poison all that kernels are yet to write."""
        self.rooms = [memory.allocate((size,), dtypes.uint8) for size in self.plan.room_bytes]
        first = len(self.arrays) + len(self.program.reports)
        self.addresses[first : first + len(self.rooms)] = [room.address for room in self.rooms]
        for array in (x for x in fresh + self.rooms if x.nbytes):
            gpu().fill(array.address, checking.POISON[checking.mode.edges[0]], array.nbytes)

    def launch(self, device: Any, segment: Segment) -> None:
        if callback := observer.callback:
            for bound in segment.launches:
                device.synchronize()
                start = time.perf_counter()
                bound.start(self.addresses)
                device.synchronize()
                totals.launches += 1
                callback(bound.launch, self.plan.sizes, time.perf_counter() - start)
        else:
            segment.start(device, self.addresses)
        if segment.may_fail:
            self._raise_any_failure(device)

    def _raise_any_failure(self, device: Any) -> None:
        reports = np.empty((len(self.program.reports), _REPORT_WORDS), np.int64)
        assert self.arena is not None
        device.download(reports, self.arena.address)
        if reports.any():
            launches: list[Launch] = [launch for launch in self.program.launches if launch.failures]
            for launch, (number, index, size, _) in zip(launches, reports.tolist()):
                if number:
                    raise error_for(launch.failures[number - 1], index, size)

    def _view(self, placement: Placement) -> CudaArray:
        shape, buffer = tuple(map(self.plan.value, placement.shape)), placement.buffer
        return CudaArray(self.addresses[self.program.home_of(buffer)], shape, buffer.dtype, self)

    def _on_host(self, placement: Placement) -> np.ndarray:
        """A row-major operand as a read-only NumPy array."""
        buffer = self.program.aliases[placement.buffer]
        if buffer.data:
            is_sizes = buffer.dtype == dtypes.extent
            array = (replace_sizes(buffer.data, self.plan.sizes) if is_sizes else buffer.data).array
        elif buffer in self.hosted:
            array = self.hosted[buffer]
        elif (home := self.program.homes[buffer]) < len(self.arrays):
            array = on_host(self.arrays[home])
        else:
            array = self._view(placement).to_host()
        array = array.reshape(tuple(map(self.plan.value, placement.shape)))
        array.flags.writeable = False
        return array

    def call_host(self, step: HostStep) -> None:
        (rule, params, spec), node = self.plan.host_steps[step], step.node
        start = time.perf_counter()
        if step in self.program.routines:
            try:
                results = rule(*map(self._view, step.operands), **params)
            except (IndexError, ValueError) as error:
                blame(error, node.source) if node.source else None
                raise
        else:
            inputs = [self._on_host(operand) for operand in step.operands]
            if rule.overwrites:
                inputs[0] = buffers.copy_of(inputs[0])
            with np.errstate(all="ignore"):
                results = run_rule(self.program.backend, rule, node, inputs, params, spec)
            results = list(results) if type(spec) is tuple else [results]
            del inputs
        for position, output in enumerate(step.outputs):
            if fits_a_device(output.buffer.dtype):
                self._view(output).assign(results[position])
            else:
                make_private(results, position)
                self.hosted[output.buffer] = results[position]
        if observer.callback and step not in self.program.routines:
            observer.callback(step, self.plan.sizes, time.perf_counter() - start)

    def results(self) -> list[Any]:
        outputs = []
        for buffer, shape in zip(self.program.outputs, self.plan.output_shapes):
            array: Any = (
                self.hosted[buffer]
                if buffer in self.hosted
                else self.arrays[self.program.homes[buffer]]
            )
            if array.shape != shape:  # It was updated in place under another shape.
                array = CudaArray(array.address, shape, array.dtype, array).copy()
            outputs.append(array)
        return outputs
