"""Binary searches written out as gathers, which run in vectors and without a branch."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.ir import Graph, Literal, Node, Primitive, dtypes, rewrite
from fusile.ir import primitives as p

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


def _search(node: Node, haystack: Node, needles: Node) -> Node:
    def make(primitive: Primitive, *inputs: Node, **params: Any) -> Node:
        return Node(primitive, inputs, params, None, node.source)

    def number(value: int) -> Node:
        return make(p.full, value=Literal(np.array(value, np.int32)), shape=node.spec.shape)

    def is_passed(place: Node) -> Node:
        """Whether the needle goes after the element here. NaN is larger than all numbers."""
        element = make(p.gather, haystack, place, axes=(0,))
        is_float = dtypes.kind(needles.spec.dtype) == "f"
        if node.params["side"] == "right":
            passed = make(p.less_equal, element, needles)
            return make(p.bitwise_or, passed, make(p.isnan, needles)) if is_float else passed
        passed = make(p.invert, make(p.less_equal, needles, element))
        return make(p.bitwise_and, passed, make(p.equal, element, element)) if is_float else passed

    first, length = number(0), haystack.spec.shape[0]
    while length > 1:
        middle = make(p.add, first, number(length // 2))
        first, length = make(p.select, is_passed(middle), middle, first), length - length // 2
    found = make(p.add, first, make(p.convert, is_passed(first), dtype=dtypes.int32))
    return make(p.convert, found, dtype=dtypes.int64)
