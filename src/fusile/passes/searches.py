"""Binary searches written out as gathers, which run in vectors and without a branch."""

from __future__ import annotations

from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.passes.terms import Term

# Fewer needles do not repay a kernel with a gather for each halving.
_MANY_NEEDLES = 1024


def _suits(node: Node) -> bool:
    if node.primitive is not p.searchsorted or dtypes.kind(node.inputs[0].spec.dtype) not in "iuf":
        return False
    [length], needles = node.inputs[0].spec.shape, node.spec
    is_fixed = isinstance(length, int) and 0 < length < 1 << 31
    return is_fixed and (not needles.is_static or needles.size >= _MANY_NEEDLES)


def expand_searches(graph: Graph) -> Graph:
    """Expand each ``searchsorted`` of many needles in an array of fixed length."""
    if not any(map(_suits, graph.nodes)):
        return graph
    return rewrite(graph, lambda node, inputs: _search(node, *inputs) if _suits(node) else None)


def _search(node: Node, haystack: Node, values: Node) -> Node:
    needles, is_right = Term(values, node.source), node.params["side"] == "right"

    def is_passed(place: Term) -> Term:
        """Whether the needle goes after the element here."""
        element = Term(haystack, node.source).apply(p.gather, place, axes=(0,))
        return ~needles.precedes(element) if is_right else element.precedes(needles)

    first, length = needles.apply(p.convert, dtype=dtypes.int32).like(0), haystack.spec.shape[0]
    while length > 1:
        middle = first + length // 2
        first, length = is_passed(middle).choose(middle, first), length - length // 2
    found = first + is_passed(first).apply(p.convert, dtype=dtypes.int32)
    return found.apply(p.convert, dtype=dtypes.int64).node
