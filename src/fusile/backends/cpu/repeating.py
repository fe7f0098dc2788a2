"""Running all the rounds of a ``scan`` or a ``while_loop`` in native code.

A round is the body's plan, on a table of addresses. Between rounds, the addresses of rows move on,
and each state trades places with the array that holds its new value.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.backends.cpu import execution, machine, runner
from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.execution import ANCHOR, BoundPlan, failure_of
from fusile.backends.cpu.program import CompiledProgram
from fusile.backends.cpu.remembering import written
from fusile.backends.cpu.target import Target
from fusile.ir import Graph, Node, Params, Primitive, dtypes
from fusile.ir import primitives as p
from fusile.ir.graph import with_inputs
from fusile.runtime import buffers, checking
from fusile.runtime.backend import Options
from fusile.runtime.counters import totals
from fusile.runtime.interpreter import Subgraph, subprogram

# The words of a loop's record. A move and a partner for each slot follow, and then the addresses.
_LAUNCHES, _NEXT_LAUNCH, _ROUNDS_LEFT, _ROUNDS_DONE, _FLAG_SLOT, _SLOTS, _TABLES = range(7)
# What a launch counts for at least, toward the work after which Ctrl-C gets a chance.
_LAUNCH_WORK = 1 << 10
_ENDLESS = (1 << 63) - 1
_plans: weakref.WeakKeyDictionary[Subgraph, BoundPlan | None] = weakref.WeakKeyDictionary()


def repeater_module(target: Target) -> Module:
    """``repeat(record, bound plan, control block or 0)``, which may stop early and go on later."""
    module, word = Module(target), dtypes.int64
    function = module.function("repeat", [word], [word], [word])
    record, plan, control = function.arguments
    launches, flag_slot, slots = ((record + x).load() for x in (_LAUNCHES, _FLAG_SLOT, _SLOTS))
    moves, partners, addresses = (record + (slots * table + _TABLES) for table in range(3))
    report = function.pointer((addresses + (plan + runner.REPORT_SLOT).load()).load(), word)
    work = function.variable(0)
    with function.repeat() as again:
        steps = (record + _NEXT_LAUNCH).load(), launches
        step, done = runner.write_launches(
            function, lambda slot: (addresses + slot).load(), plan, control, steps
        )
        (record + _NEXT_LAUNCH).store(step)
        with function.when((step == launches) & (report.load() == 0)):
            with function.loop(0, slots) as slot:
                own, other = addresses + slot, addresses + (partners + slot).load()
                address, traded = own.load(), other.load()
                other.store(address)
                own.store(traded + (moves + slot).load())
            flag = function.pointer((addresses + flag_slot).load()).load()
            left = ((record + _ROUNDS_LEFT).load() - 1) * ((flag_slot == 0) | (flag != 0)).to(word)
            (record + _ROUNDS_LEFT).store(left)
            (record + _NEXT_LAUNCH).store(function.integer(0))
            (record + _ROUNDS_DONE).store((record + _ROUNDS_DONE).load() + 1)
            work.value += done + launches * _LAUNCH_WORK
            again.value = (left > 0) & (work.value < runner.WORK_PER_CALL)
    return module


@functools.cache
def _repeater() -> Any:
    imports = {name: runner.runner().addresses[name] for name in ("take_ranges", "wake")}
    return machine.load(written(repeater_module), imports, False).function("repeat", 3)


def run_loop(
    loop: Primitive, operands: Sequence[np.ndarray], params: Params
) -> list[np.ndarray] | None:
    """A loop's results, or None if Python has to be there for each of its rounds."""
    if checking.mode.edges or execution.observer.callback:
        return None
    body = params["body"]
    if loop is p.scan:
        carried, length = params["carried"], params["length"]
        plan = _plan_for(body, carried, None) if length else None
        way = -1 if params["reverse"] else 1
        return _run(plan, operands, carried, params["scanned"], length, way) if plan else None
    condition, carried = params["condition"], len(body.output_specs)
    plan = _plan_for(body, carried, condition.graph)
    if plan is None or not condition(operands)[0]:
        return None
    return _run(plan, operands, carried, 0, None, 0)


def _plan_for(body: Subgraph, carried: int, condition: Graph | None) -> BoundPlan | None:
    if body not in _plans:
        graph, program = body.graph, None
        if not graph.sizes and not (condition and condition.sizes):
            states = range(carried)
            options = Options(frozenset(states), renewed=tuple(states))
            program = subprogram(body.backend, _one_round(graph, carried, condition), options)
        if type(program) is CompiledProgram and _can_repeat(program, carried):
            _plans[body] = BoundPlan(program, body.sizes)
    return _plans.setdefault(body, None)


def _can_repeat(program: CompiledProgram, carried: int) -> bool:
    """Whether a program has only kernels, and puts nothing but its new value into a state."""
    others = len(program.outputs) - carried
    return bool(program.launches and not program.host_slots) and all(
        position in program.fresh_outputs or (position >= others and slot == 1 + position - others)
        for position, slot in enumerate(program.output_slots)
    )


def _one_round(body: Graph, carried: int, condition: Graph | None) -> Graph:
    """The body with its states last. Before them come its rows, or whether to go on."""
    states, others = body.outputs[:carried], body.outputs[carried:]
    if condition is not None:
        new: dict[Node, Node] = dict(zip(condition.inputs, (*states, *body.inputs[carried:])))
        for node in (node for node in condition.nodes if node not in new):
            new[node] = with_inputs(node, [new[x] for x in node.inputs])
        others = (new[condition.outputs[0]],)
    return Graph(body.inputs, (*others, *states), guards=body.guards)


def _run(
    plan: BoundPlan,
    operands: Sequence[np.ndarray],
    carried: int,
    scanned: int,
    length: int | None,
    way: int,
) -> list[np.ndarray]:
    program, layout = plan.program, plan.renew_layout()
    others = len(program.output_slots) - carried
    slots: list[Any] = [ANCHOR, *map(buffers.copy_of, operands[:carried])]
    slots += map(buffers.dense, operands[carried:])
    for position, (_, shape, dtype) in zip(program.fresh_outputs, plan.fresh):
        rows = [length] if length is not None and position < others else []
        slots.append(buffers.allocate((*rows, *shape), dtype))
    shelf = layout.shelf
    arena = shelf.lend((shelf.capacity,), dtypes.uint8) if shelf else execution.take_spare_arena()
    slots += (arena, report := np.zeros(3, np.int64))

    stacks = [] if length is None else program.output_slots[:others]
    record = np.zeros(_TABLES + 3 * len(slots), np.int64)
    moves, partners, addresses = record[_TABLES:].reshape(3, -1)
    addresses[:], partners[:] = [x.ctypes.data for x in slots], range(len(slots))
    for slot in (*range(1 + carried, 1 + carried + scanned), *stacks):
        row_bytes = slots[slot].nbytes // len(slots[slot])
        moves[slot] = way * row_bytes
        addresses[slot] += (slots[slot].nbytes - row_bytes) * (way < 0)
    partners[1 : 1 + carried] = program.output_slots[others:]
    flag_slot = program.output_slots[0] if length is None else 0
    record[:_TABLES] = plan.count, 0, length or _ENDLESS, 0, flag_slot, len(slots)

    while record[_ROUNDS_LEFT]:
        _repeater()(record.ctypes.data, layout.address, layout.pool.address)
        if report[0]:
            raise failure_of(program.launches[record[_NEXT_LAUNCH] - 1], *report.tolist())
    rounds = int(record[_ROUNDS_DONE])
    totals.launches += layout.busy * rounds
    execution.spare_arenas += [] if shelf else [arena]
    homes = program.output_slots[others:] if rounds % 2 else range(1, 1 + carried)
    return [slots[slot] for slot in (*homes, *stacks)]
