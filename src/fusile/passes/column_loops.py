"""Transposing an array that a Python loop walks column by column, as a recurrence does.

Each column of long rows takes a cache line for each element. After one transpose, it is a row.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from fusile.dims import Shape, product
from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p

# Shorter rows are loaded whole, and fewer rows stay in the first-level cache.
_SHORTEST_ROW, _LEAST_ROWS = 17, 64
# Transposing pays from this many columns on, if they are a third of all.
_MANY_COLUMNS = 8


def transpose_column_loops(graph: Graph, may_expand: Callable[[Node], bool]) -> Graph:
    """Read and write the transpose of each array that has many of its columns taken singly."""
    accesses = [node for node in graph.nodes if _takes_a_column(node) and may_expand(node)]
    roots: dict[Node, Node] = {}
    for node in accesses:
        base = node.inputs[0]
        roots[node] = roots.get(base, base) if base.primitive is p.update_slice else base
    counts = Counter(roots.values())
    chosen = {node for node, root in roots.items() if _repays(root, counts[root])}
    turned: dict[Node, Node] = {}

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node not in chosen:
            return None
        if (base := node.inputs[0]) not in turned:
            turned[base] = _rolled(inputs[0], 1)
        operands = [turned[base], *(_rolled(x, 1) for x in inputs[1:])]
        params = {name: (x[-1], *x[:-1]) for name, x in node.params.items()}
        turned[node] = Node(node.primitive, operands, params, None, node.source)
        return _rolled(turned[node], -1)

    return rewrite(graph, replace) if chosen else graph


def transposes_read_by_rows(graph: Graph) -> list[Node]:
    """The transposes that are to be stored, since many of their rows are taken singly."""
    rows = (x for x in graph.nodes if x.primitive is p.slice_ and x.spec.shape[:1] == (1,))
    counts = Counter(x.inputs[0] for x in rows if x.inputs[0].primitive is p.transpose)
    return [
        node
        for node, count in counts.items()
        if node.params["axes"][0] == node.spec.ndim - 1 and _repays(node.inputs[0], count)
    ]


def _takes_a_column(node: Node) -> bool:
    """Whether a node reads or writes one place of the last axis, in most of many rows."""
    if node.primitive is not p.slice_ and node.primitive is not p.update_slice:
        return False
    whole = node.inputs[0].spec
    part = node.inputs[1].spec.shape if node.primitive is p.update_slice else node.spec.shape
    if part[-1:] != (1,) or dtypes.kind(whole.dtype) not in "biuf":
        return False
    return _has_most_rows(part, whole.shape)


def _has_most_rows(part: Shape, whole: Shape) -> bool:
    taken, rows = product(part), product(whole[:-1])
    if isinstance(taken, int):
        return isinstance(rows, int) and taken >= max(_LEAST_ROWS, rows // 2)
    return all(a == b or not isinstance(a, int) for a, b in zip(part[:-1], whole))


def _repays(root: Node, count: int) -> bool:
    # A view may lie in any way.
    lies_in_rows = root.primitive.family != "view" or root.primitive is p.reshape
    length = root.spec.shape[-1]
    is_long = isinstance(length, int) and length >= _SHORTEST_ROW
    return lies_in_rows and is_long and count >= max(_MANY_COLUMNS, length // 3)


def _rolled(x: Node, shift: int) -> Node:
    """The transpose that moves the last axis to the front, or back again."""
    axes = tuple((axis - shift) % x.spec.ndim for axis in range(x.spec.ndim))
    return Node(p.transpose, (x,), {"axes": axes}, None, x.source)
