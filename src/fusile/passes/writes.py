"""What the passes on writes to arrays share."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fusile.ir import Graph, Node
from fusile.ir import primitives as p

WRITES = (p.update_slice, p.scatter)
# Rows of up to so many elements are written whole, not column by column.
WIDEST_JOINED = 16


def states_of(graph: Graph, inputs: Collection[Node]) -> set[Node]:
    """These inputs, and what writes make of them."""
    states = set(inputs)
    for node in graph.nodes if inputs else ():
        if (node.primitive in WRITES or node.primitive is p.reshape) and node.inputs[0] in states:
            states.add(node)
    return states


def region_of(node: Node) -> list[tuple[Any, Any, int, Any]]:
    """For each axis of a slice or a write: the start, the count, the step and the whole length."""
    counts = node.params["sizes"] if node.primitive is p.slice_ else node.inputs[1].spec.shape
    lengths = node.inputs[0].spec.shape
    return list(zip(node.params["starts"], counts, node.params["steps"], lengths))
