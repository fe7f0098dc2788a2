"""What the passes on writes to arrays share."""

from __future__ import annotations

from collections.abc import Collection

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
