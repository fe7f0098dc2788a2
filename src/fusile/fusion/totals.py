"""Running totals of a Python loop, whose terms should not all wait in memory for one kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusile.fusion.groups import Group
from fusile.fusion.indices import estimate
from fusile.fusion.loops import Tuning
from fusile.ir import Graph, Node, topological_order
from fusile.ir import primitives as p

# A kernel that reads so many large temporaries does not take on as many again.
_MOST_TERMS = 8
_LARGE = 16384


class Totals:
    """Counts the temporaries that computing each node in one kernel would read.

    ``is_shared`` tells the nodes that are stored because they are costly and have several readers.
    """

    def __init__(self, graph: Graph, is_shared: Callable[[Node], bool], tuning: Tuning) -> None:
        self._graph, self._tuning = graph, tuning
        self._terms: dict[Node, int] = {}

        def as_operand(x: Node) -> int:
            is_stored = not _fuses(x) or is_shared(x)
            return 1 if x.inputs and is_stored else self._terms[x]

        for node in graph.nodes:
            terms = sum(map(as_operand, set(node.inputs))) if _fuses(node) else 0
            self._terms[node] = min(terms, 2 * _MOST_TERMS)

    def order(self) -> Sequence[Node]:
        """The graph's nodes, where ``term + total`` has the total so far before the new term."""
        graph, terms = self._graph, self._terms
        pairs = (
            x for x in graph.nodes if x.primitive.family == "elementwise" and len(x.inputs) == 2
        )
        turned = {x for x in pairs if terms[x.inputs[1]] >= terms[x.inputs[0]] + _MOST_TERMS}
        if not turned:
            return graph.nodes
        roots = (*graph.inputs, *graph.outputs)
        return topological_order(roots, lambda x: x.inputs[::-1] if x in turned else x.inputs)

    def is_due(self, node: Node, reader: Group) -> bool:
        """Whether a total must be stored before the terms that its reader adds to it are made."""
        if min(self._terms[node], len(reader.temporaries)) < _MOST_TERMS:
            return False
        size, held = estimate(node.spec.size), (estimate(x.spec.size) for x in reader.temporaries)
        return (
            node.primitive.family == "elementwise"
            and (self._tuning.known(node.spec.size) or _LARGE) >= _LARGE
            and sum(size <= 2 * other for other in held) >= _MOST_TERMS
        )


def _fuses(node: Node) -> bool:
    return node.primitive.family != "other" or node.primitive in (p.pad, p.concatenate)
