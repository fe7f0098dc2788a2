"""The whole fusion stage."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from fusile.fusion.epilogues import fuse_epilogues
from fusile.fusion.expressions import Buffer
from fusile.fusion.grouping import Grouping
from fusile.fusion.groups import Kind
from fusile.fusion.loops import Tuning
from fusile.fusion.lowering import Lowering
from fusile.fusion.memory import Aliases, update_in_place
from fusile.fusion.steps import Step
from fusile.ir import Graph, Node


class Plan(NamedTuple):
    """Steps in running order, and the buffers of the graph's inputs and outputs."""

    steps: list[Step]
    inputs: list[Buffer]
    outputs: list[Buffer]
    aliases: Aliases


def fuse(
    graph: Graph,
    kind_of: Callable[[Node], Kind],
    rule_of: Callable[[Node], Any],
    tuning: Tuning,
    donated: frozenset[int],
    renewed: tuple[int, ...] = (),
) -> Plan:
    """Plan a graph for a backend that says how it runs each node, and by which rule."""
    lowered = Lowering(graph, Grouping(graph, kind_of, tuning, donated), rule_of, donated)
    steps = fuse_epilogues(lowered.steps, lowered.outputs)
    given = {lowered.inputs[position] for position in donated}
    heirs = {lowered.inputs[x]: y for x, y in zip(renewed[::-1], lowered.outputs[::-1])}
    steps, aliases = update_in_place(steps, lowered.inputs, given, lowered.outputs, heirs)
    return Plan(steps, lowered.inputs, lowered.outputs, aliases)
