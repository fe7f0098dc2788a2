"""A compiled plan: its kernels, where its buffers lie, and the table that the runner walks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile.backends.cpu import footprint, runner
from fusile.backends.cpu.execution import ANCHOR, BoundPlan
from fusile.backends.cpu.kernels import Launch, LoopLauncher
from fusile.dims import Size
from fusile.fusion.expressions import Buffer
from fusile.fusion.loops import Tuning
from fusile.fusion.memory import share_rooms
from fusile.fusion.plan import Plan
from fusile.fusion.steps import HostStep, LoopStep, Step, TemplateStep
from fusile.ir import Spec
from fusile.ir.text import printable
from fusile.runtime import pool
from fusile.runtime.backend import Runner, Sizes

if TYPE_CHECKING:
    from fusile.runtime.backend import Backend

# So many weights do not fit into the caches, and it is worth some time to save memory.
_MANY_WEIGHTS = 1 << 23


class CompiledProgram:
    """A plan in machine code.

    At run time every buffer is a *place*, a byte offset, in one of a list of arrays, the *slots*:
    an anchor that constants are measured from, the inputs, the outputs, the arena of temporaries,
    the error report, and the results of host steps.
    """

    def __init__(
        self, backend: Backend, plan: Plan, output_specs: Sequence[Spec], tuning: Tuning
    ) -> None:
        self.backend, self.output_specs, self.aliases = backend, output_specs, plan.aliases
        self.inputs, self.outputs = plan.inputs, plan.outputs
        if not all(isinstance(step, HostStep) for step in plan.steps):
            runner.runner()  # It can compile while the kernels are written.
        is_large = _weight_count(plan.steps) >= _MANY_WEIGHTS
        # Packing, compiling and running each need memory that the step before can give back.
        shrink = footprint.shrink if is_large else lambda: None
        shrink()
        kept = _pack_weights(plan.steps, narrows=is_large)
        shrink()
        self.steps = list(_launched(plan.steps, tuning))
        self.launches = [step for step in self.steps if isinstance(step, Launch)]
        self._assign_slots(plan)
        del kept
        self._build_table()
        shrink()
        written = {self.aliases[buffer] for step in plan.steps for buffer in step.writes}
        self.overwrites = frozenset(i for i, buffer in enumerate(plan.inputs) if buffer in written)

    def _assign_slots(self, plan: Plan) -> None:
        # For each buffer, its slot and the number of its place. Place zero is offset zero.
        self.homes: dict[Buffer, tuple[int, int]] = {
            x: (1 + i, 0) for i, x in enumerate(plan.inputs)
        }
        made_by_host = [x for step in self.steps if isinstance(step, HostStep) for x in step.writes]
        self.fresh_outputs: list[int] = []
        for position, buffer in enumerate(map(self.aliases.__getitem__, plan.outputs)):
            if buffer not in self.homes and buffer not in made_by_host:
                self.homes[buffer] = (1 + len(self.homes), 0)
                self.fresh_outputs.append(position)
        self.arena_slot = 1 + len(self.homes)
        self.report_slot = self.arena_slot + 1
        self.homes.update({x: (self.report_slot + 1 + i, 0) for i, x in enumerate(made_by_host)})
        self.host_slots = len(made_by_host)
        self.output_slots = [self.homes[self.aliases[buffer]][0] for buffer in plan.outputs]

        lifetimes: dict[Buffer, tuple[int, int]] = {}
        for index, step in enumerate(self.steps):
            used = step.buffers if isinstance(step, Launch) else step.reads + step.writes
            for buffer in map(self.aliases.__getitem__, used):
                lifetimes[buffer] = (lifetimes.get(buffer, (index,))[0], index)
        self.released: dict[int, list[int]] = {}
        for buffer in made_by_host:
            if self.homes[buffer][0] not in self.output_slots:
                self.released.setdefault(lifetimes[buffer][1], []).append(self.homes[buffer][0])
        temporaries = {
            x: span for x, span in lifetimes.items() if x not in self.homes and not x.data
        }
        room_of, self.rooms = share_rooms(temporaries)
        self.homes.update({x: (self.arena_slot, 1 + room) for x, room in room_of.items()})
        self.constants: dict[Buffer, np.ndarray] = {}
        for buffer in (x for x in lifetimes if x.data):
            self.homes[buffer] = (0, 1 + len(self.rooms) + len(self.constants))
            self.constants[buffer] = np.require(buffer.data.array, requirements=("C", "A"))  # type: ignore[union-attr]
        self.constant_places = [x.ctypes.data - ANCHOR.ctypes.data for x in self.constants.values()]

    def _build_table(self) -> None:
        """For each launch: its kernel, its form (launches alike share one), and its buffers."""
        self.forms: dict[tuple[Any, tuple[Size, ...]], list[Launch]] = {}
        numbers: dict[Any, int] = {}
        starts: list[int] = []
        records: list[int] = []
        for launch in self.launches:
            launch.link()
            assert len(launch.buffers) <= runner.MOST_BUFFERS
            starts.append(len(self.launches) + len(records))
            form = numbers.setdefault((launch.configure, launch.sizes), len(numbers))
            self.forms.setdefault((launch.configure, launch.sizes), []).append(launch)
            records += [launch.code.entry, form, len(launch.buffers)]
            records += [part for buffer in launch.buffers for part in self.home_of(buffer)]
        self.table = np.array(starts + records, np.int64)

    def home_of(self, buffer: Buffer) -> tuple[int, int]:
        """A buffer's slot and the number of its place."""
        return self.homes[self.aliases[buffer]]

    def bind(self, sizes: Sizes) -> Runner:
        """The function that runs the plan for these sizes."""
        return BoundPlan(self, sizes).run

    def describe(self) -> list[str]:
        """A line for each step."""
        return [describe_step(step) for step in self.steps]


def _weight_count(steps: list[Step]) -> int:
    operands = {step.operands[1].buffer for step in steps if isinstance(step, TemplateStep)}
    return sum(math.prod(buffer.data.shape) for buffer in operands if buffer.data)


def _pack_weights(steps: list[Step], narrows: bool) -> list[np.ndarray]:
    """Pack first, while another thread may be compiling. Returns the constants to hold on to.

    Packing lets go of a weight's original, which would then be rebuilt for its other readers.
    """
    templates = [step for step in steps if isinstance(step, TemplateStep)]
    packed: dict[Step, Buffer] = {step: step.operands[1].buffer for step in templates}
    if not any(buffer.data for buffer in packed.values()):
        return []
    from fusile.backends.cpu.templates import pack_weights

    others = (x for step in steps for x in step.reads if x is not packed.get(step))
    kept = [buffer.data.array for buffer in others if buffer.data]
    for step in templates:
        pack_weights(step, narrows)
    pool.trim(0)  # The originals' pages were kept for the next panels.
    return kept


def _launched(steps: list[Step], tuning: Tuning) -> Iterator[Launch | HostStep]:
    loops = LoopLauncher((step for step in steps if isinstance(step, LoopStep)), tuning)
    for step in steps:
        if isinstance(step, TemplateStep):
            from fusile.backends.cpu.templates import launches_for

            yield from launches_for(step, tuning)
        else:
            yield from loops.launches(step) if isinstance(step, LoopStep) else [step]


def sources_of(step: Launch | HostStep) -> list[str]:
    """The user's lines, or the model's nodes, that a step came from."""
    return list(dict.fromkeys(printable(node.source) for node in step.nodes if node.source))


def describe_step(step: Launch | HostStep) -> str:
    """What a step computes, in a line."""
    if isinstance(step, HostStep):
        return f"fallback: {step.node.primitive.name} -> {step.node.spec}"
    nodes = [
        node
        for node in dict.fromkeys(step.nodes)
        if node.inputs and node.primitive.family != "view"
    ]
    names = [
        node.primitive.name + (f"({node.params['operator']})" if "operator" in node.params else "")
        for node in nodes
    ]
    shown = names if len(names) <= 16 else [*names[:12], f"and {len(names) - 12} more"]
    return f"{step.name} kernel -> {step.nodes[-1].spec}: {', '.join(shown) or 'copy'}"
