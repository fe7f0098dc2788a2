"""Graphs with sizes that depend on data.

Such a graph is cut where each size becomes known. Every stage is then an ordinary graph with
symbolic sizes, so backends need not know about any of this.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusile.dims import Guard, Symbol, symbols_of
from fusile.ir import Graph, Node, input_node, primitives
from fusile.ir.graph import topological_order, with_inputs
from fusile.runtime.backend import Backend, Options, Program, Runner, Sizes
from fusile.runtime.caches import Cache


class _Stage(NamedTuple):
    program: Program
    inputs: list[Node]
    outputs: list[Node]
    # The size that the last output gives, and the guards that can be checked from then on.
    symbol: Symbol | None
    guards: list[Guard]


class Stages:
    """A program made of several, each of which learns a size for the later ones."""

    overwrites: frozenset[int] = frozenset()

    def __init__(self, backend: Backend, graph: Graph, options: Options) -> None:
        self.graph = graph
        self.stages: list[_Stage] = []
        stage_of = _assign_stages(graph)
        # Later stages rebuild what costs nothing, and are handed the rest.
        handed = {
            source: None
            for node in graph.nodes
            if not _is_free(node)
            for x in node.inputs
            for source in _sources(x)
            if stage_of[source] < stage_of[node]
        }
        targets = [[node] for _, node in graph.sizes] + [list(graph.outputs)]
        for number, nodes in enumerate(targets):
            handed.update({x: None for y in nodes for x in _sources(y) if stage_of[x] < number})
        unknown = {symbol for symbol, _ in graph.sizes}
        for number, nodes in enumerate(targets):
            outputs = [node for node in handed if stage_of[node] == number] + nodes
            part, inputs = _cut(outputs, {node for node in handed if stage_of[node] < number})
            symbol = graph.sizes[number][0] if number < len(graph.sizes) else None
            unknown.discard(symbol)
            guards = [
                guard
                for guard in graph.guards
                if symbol in symbols_of(guard.size) and unknown.isdisjoint(symbols_of(guard.size))
            ]
            program = backend.compile(part, Options(specialize=options.specialize))
            self.stages.append(_Stage(program, inputs, outputs, symbol, guards))

    def describe(self) -> list[str]:
        lines = []
        for stage in self.stages:
            lines += stage.program.describe()
            lines += [f"read the size {stage.symbol} from the data"] if stage.symbol else []
        return lines

    def bind(self, sizes: Sizes) -> Runner:
        runners: Cache[Runner] = Cache(16 * len(self.stages))

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            values = dict(zip(self.graph.inputs, arrays))
            known = dict(sizes)
            for stage in self.stages:
                key = (stage.symbol, *known.values())
                runner = runners.get(key) or runners.put(key, stage.program.bind(dict(known)))
                outputs = runner([values[node] for node in stage.inputs])
                values.update(zip(stage.outputs, outputs))
                if stage.symbol is not None:
                    known[stage.symbol] = int(outputs[-1])
                    _check(stage, known)
            return outputs

        return run


def _check(stage: _Stage, known: Sizes) -> None:
    assert stage.symbol is not None
    natural = [] if stage.symbol.signed else [Guard(stage.symbol.dim, ">=")]
    for guard in natural + stage.guards:
        if not guard.holds(known):
            values = ", ".join(f"{s} = {known[s]}" for s in sorted(symbols_of(guard.size), key=str))
            raise ValueError(
                f"a size that depends on the data does not fit: the program needs {guard}, "
                f"but {values}"
            )


def _is_free(node: Node) -> bool:
    if node.primitive is primitives.input_:
        return False
    return not node.inputs or node.primitive.family == "view"


def _sources(node: Node) -> list[Node]:
    while _is_free(node) and node.inputs:
        node = node.inputs[0]
    return [] if _is_free(node) else [node]


def _assign_stages(graph: Graph) -> dict[Node, int]:
    stage_of = dict.fromkeys(graph.inputs, -1)
    targets = [[node] for _, node in graph.sizes] + [list(graph.outputs)]
    for number, roots in enumerate(targets):
        for node in topological_order(roots, lambda x: () if x in stage_of else x.inputs):
            picks = node.primitive is primitives.result
            stage_of.setdefault(node, stage_of[node.inputs[0]] if picks else number)
    return stage_of


def _cut(outputs: list[Node], given: set[Node]) -> tuple[Graph, list[Node]]:
    new: dict[Node, Node] = {}
    inputs = []
    for node in topological_order(outputs, lambda x: () if x in given else x.inputs):
        if node in given:
            inputs.append(node)
            new[node] = input_node(node.spec)
        else:
            new[node] = with_inputs(node, [new[x] for x in node.inputs])
    return Graph([new[node] for node in inputs], [new[node] for node in outputs]), inputs
