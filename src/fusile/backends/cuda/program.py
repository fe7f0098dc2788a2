"""A plan for the GPU: its launches, and where its buffers lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fusile.backends.cuda.execution import BoundPlan
from fusile.backends.cuda.launches import Launch
from fusile.backends.cuda.routines import ROUTINES
from fusile.backends.reporting import describe_step
from fusile.fusion.expressions import Buffer
from fusile.fusion.memory import share_rooms
from fusile.fusion.plan import Plan
from fusile.fusion.steps import HostStep
from fusile.ir import Spec
from fusile.runtime.backend import Runner, Sizes
from fusile.runtime.devices import fits_a_device

if TYPE_CHECKING:
    from fusile.backends.cuda import CudaBackend


class CudaProgram:
    """Steps in running order, and a *home* for each buffer: its place in a run's addresses.

    Those are the addresses of the inputs, the new outputs, the launches' reports, the rooms that
    temporaries share, and the constants, in this order.
    """

    def __init__(
        self,
        backend: CudaBackend,
        plan: Plan,
        steps: list[Launch | HostStep],
        output_specs: Sequence[Spec],
    ) -> None:
        self.backend, self.steps, self.output_specs = backend, steps, output_specs
        self.inputs, self.aliases = plan.inputs, plan.aliases
        self.outputs = [plan.aliases[buffer] for buffer in plan.outputs]
        self.launches = [step for step in steps if isinstance(step, Launch)]
        self.routines = {x for x in steps if isinstance(x, HostStep) and self._is_routine(x)}
        written = {self.aliases[buffer] for step in steps for buffer in step.writes}
        self.overwrites = frozenset(i for i, buffer in enumerate(plan.inputs) if buffer in written)

        lifetimes: dict[Buffer, tuple[int, int]] = {}
        # What only NumPy's rules read need not be copied to the GPU.
        self.on_device = {buffer for buffer in written if fits_a_device(buffer.dtype)}
        for index, step in enumerate(steps):
            used = step.buffers if isinstance(step, Launch) else step.reads + step.writes
            for buffer in map(self.aliases.__getitem__, used):
                lifetimes[buffer] = (lifetimes.get(buffer, (index,))[0], index)
                if isinstance(step, Launch) or step in self.routines:
                    self.on_device.add(buffer)
        given = set(plan.inputs)
        self.fresh = {
            x: i for i, x in enumerate(self.outputs) if x not in given and fits_a_device(x.dtype)
        }
        self.reports = [launch.buffers[-1] for launch in self.launches if launch.failures]
        self.homes = {x: i for i, x in enumerate((*plan.inputs, *self.fresh, *self.reports))}
        others = [x for x in lifetimes if x not in self.homes and x in self.on_device]
        room_of, self.rooms = share_rooms({x: lifetimes[x] for x in others if not x.data})
        self.constants = [buffer for buffer in others if buffer.data]
        first = len(self.homes)
        self.homes.update({buffer: first + room for buffer, room in room_of.items()})
        self.homes.update({x: first + len(self.rooms) + i for i, x in enumerate(self.constants)})

    def _is_routine(self, step: HostStep) -> bool:
        fits = all(fits_a_device(buffer.dtype) for buffer in step.reads + step.writes)
        return step.node.primitive in ROUTINES and fits and self.backend.may_expand(step.node)

    def home_of(self, buffer: Buffer) -> int:
        """A buffer's place among the addresses."""
        return self.homes[self.aliases[buffer]]

    def bind(self, sizes: Sizes) -> Runner:
        """The function that runs the plan for these sizes. New kernels are compiled now."""
        self.backend.activate()
        return BoundPlan(self, sizes).run

    def describe(self) -> list[str]:
        """A line for each step."""
        return [
            f"on the device: {x.node.primitive.name} -> {x.node.spec}"
            if x in self.routines
            else describe_step(x)
            for x in self.steps
        ]
