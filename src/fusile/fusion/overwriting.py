"""Taking small parts out of an array before a write changes it, so that the write can be in place.

A slice is otherwise read where it is used. If that is after the write, as when two rows trade
places, the whole array would be copied to keep it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from fusile.fusion.indices import estimate
from fusile.ir import Node
from fusile.ir import primitives as p
from fusile.passes.writes import WRITES

# A part counts as small if so many fit into its array.
_PARTS = 4


def parts_before_writes(
    nodes: Sequence[Node], donated: Collection[Node]
) -> tuple[list[Node], dict[Node, Node]]:
    """An order with small parts of arrays before the writes to those, and each part's write."""
    bases = {node: _unshaped(node.inputs[0]) for node in nodes if node.primitive in WRITES}
    last_write = {x: write for write, x in bases.items() if x.primitive in WRITES or x in donated}
    if not last_write:
        return list(nodes), {}
    write_of = {
        node: write
        for node in nodes
        if _is_small_part(node) and (write := last_write.get(_unshaped(node.inputs[0])))
    }
    parts: dict[Node, list[Node]] = defaultdict(list)
    for part, write in write_of.items():
        parts[write].append(part)
    order: dict[Node, None] = {}
    for node in nodes:
        # A gather must wait for its indices, and a part of a reshaped array for that view.
        order.update({x: None for x in parts.get(node, ()) if all(y in order for y in x.inputs)})
        order[node] = None
    return list(order), write_of


def _unshaped(node: Node) -> Node:
    return node.inputs[0] if node.primitive is p.reshape else node


def _is_small_part(node: Node) -> bool:
    is_part = node.primitive is p.slice_ or node.primitive is p.gather
    return is_part and _PARTS * estimate(node.spec.size) <= estimate(node.inputs[0].spec.size)
