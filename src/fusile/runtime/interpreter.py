"""Running operations one at a time through their rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.ir import Graph, Node, Params, primitives, replace_sizes
from fusile.runtime import buffers
from fusile.runtime.backend import Backend, Options, Program, Runner, Sizes
from fusile.runtime.caches import Cache
from fusile.runtime.dispatch import Rule, table

_subprograms: Cache[Program] = Cache(256)


class Subgraph:
    """What a rule receives in place of a graph parameter: a function from arrays to arrays."""

    def __init__(self, backend: Backend, graph: Graph, sizes: Sizes) -> None:
        self.backend, self.graph, self.sizes = backend, graph, sizes
        self.output_specs = replace_sizes(graph.output_specs, sizes)
        self._runners: dict[int, Runner] = {}

    def __call__(self, arrays: Sequence[np.ndarray], donated: int = 0) -> list[np.ndarray]:
        """Run the graph, which may overwrite the first ``donated`` arrays."""
        if donated not in self._runners:
            program = subprogram(self.backend, self.graph, Options(frozenset(range(donated))))
            self._runners[donated] = program.bind(self.sizes)
        return self._runners[donated]([buffers.dense(array) for array in arrays])


def subprogram(backend: Backend, graph: Graph, options: Options) -> Program:
    """The program for the body of some control flow, shared by all its sizes."""
    key = (backend, table.version, graph, options)
    return _subprograms.get(key) or _subprograms.put(key, backend.program(graph, options))


def bind_params(backend: Backend, params: Params, sizes: Sizes) -> dict[str, Any]:
    """Parameters as rules take them: sizes are integers, and graphs can be called."""
    return {
        name: Subgraph(backend, value, sizes)
        if type(value) is Graph
        else replace_sizes(value, sizes)
        for name, value in params.items()
    }


def run_rule(
    backend: Backend, rule: Rule, operation: Any, inputs: Sequence[Any], params: Params, spec: Any
) -> Any:
    """Call a rule, name the user's line if the data is bad, and check the result's type."""
    try:
        output = rule.function(backend, operation.primitive, *inputs, **params)
    except (IndexError, ValueError, OverflowError) as error:
        if operation.source:
            blame(error, operation.source)
        raise
    if type(spec) is tuple:
        return tuple(_checked(backend, operation, *pair) for pair in zip(output, spec, strict=True))
    return _checked(backend, operation, output, spec)


def blame(error: Exception, source: str) -> None:
    """Add the line that recorded an operation to the message of its error."""
    if len(error.args) == 1 and "(recorded at " not in str(error.args[0]):
        error.args = (f"{error.args[0]} (recorded at {source})",)


def _checked(backend: Backend, operation: Any, output: Any, spec: Any) -> np.ndarray:
    if type(output) is not np.ndarray:
        output = np.asarray(output, spec.dtype if spec.dtype.kind in "OT" else None)
    # Compiled code trusts the declared type, so a rule that breaks it must not get further.
    if output.shape != spec.shape or output.dtype != spec.dtype:
        raise TypeError(
            f"the {backend.name!r} rule for {operation.primitive.name} gave {output.dtype}"
            f"{list(output.shape)} where its type rule says {spec}; make the two agree"
        )
    return output


class Interpreter:
    """The program of a backend that does not compile."""

    overwrites: frozenset[int] = frozenset()

    def __init__(self, backend: Backend, graph: Graph) -> None:
        self.backend, self.graph = backend, graph
        self.steps = [node for node in graph.nodes if node.primitive is not primitives.input_]
        last_use = {x: node for node in self.steps for x in node.inputs}
        self.dead_after: dict[Node, list[Node]] = {}
        for x in last_use.keys() - set(graph.outputs):
            self.dead_after.setdefault(last_use[x], []).append(x)

    def describe(self) -> list[str]:
        return [f"{self.backend.name}: {node.primitive.name} -> {node.spec}" for node in self.steps]

    def bind(self, sizes: Sizes) -> Runner:
        backend = self.backend
        steps = [
            (
                node,
                backend.rule_for(node),
                bind_params(backend, node.params, sizes),
                replace_sizes(node.spec, sizes),
            )
            for node in self.steps
        ]

        def run(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
            values: dict[Any, Any] = dict(zip(self.graph.inputs, arrays))
            with np.errstate(all="ignore"):
                for node, rule, params, spec in steps:
                    inputs = [values[x] for x in node.inputs]
                    for x in self.dead_after.get(node, ()):
                        del values[x]
                    if rule.overwrites:
                        make_private(inputs, 0)
                    values[node] = run_rule(backend, rule, node, inputs, params, spec)
            outputs = [values[node] for node in self.graph.outputs]
            values.clear()
            inputs = []
            for position in range(len(outputs)):
                make_private(outputs, position)
            return outputs

        return run


def make_private(arrays: list[np.ndarray], position: int) -> None:
    """Replace an item with a copy, unless the list alone can reach its memory."""
    if not (buffers.is_only_holder(arrays, position) and buffers.owns_memory(arrays[position])):
        arrays[position] = buffers.copy_of(arrays[position])
