"""Finding long reductions that can share one pass over their data.

Those are the statistics of one array, or the gradients of a few parameters from many samples. In
one pass, each array is read once, and the work that they have in common is never stored.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from fusile.dims import product
from fusile.fusion.groups import reduced_axes
from fusile.fusion.loops import FEW_ROWS, Tuning
from fusile.ir import Node
from fusile.ir import primitives as p

Bundle = list[Node]

# Shorter reductions do better inside the loops of their consumers.
_SHORTEST = 257
# More totals than this would not stay in registers.
_MOST_MEMBERS = 16
# A kernel holds little more work than this, and the search stays linear in a long chain.
_MOST_CLAIMED = 128


def in_bundles(
    nodes: Sequence[Node], is_fused: Callable[[Node], bool], tuning: Tuning
) -> tuple[list[Node], dict[Node, Bundle]]:
    """The nodes in an order that has each bundle's members side by side, and each member's bundle.

    No bundle reaches past a product or a fallback, since it would keep large operands alive.
    """
    order: list[Node] = []
    found: dict[Node, Bundle] = {}
    for fused, group in itertools.groupby(nodes, lambda node: is_fused(node) or not node.inputs):
        run = list(group)
        long = {node for node in run if fused and _is_long(node, tuning)}
        levels = _levels(run, long) if len(long) > 1 else {}
        bundles = _bundles([node for node in levels if node in long], levels)
        if ranks := {node: rank for rank, bundle in enumerate(bundles, 1) for node in bundle}:
            # What reads a long reduction is on a higher level, so each may come last on its own.
            run.sort(key=lambda node: (levels[node], ranks.get(node, 0)))
        order += run
        found.update({node: bundle for bundle in bundles for node in bundle})
    return order, found


def _is_long(node: Node, tuning: Tuning) -> bool:
    """Whether a node is a long reduction, other than along many rows, which stay in the cache."""
    # A product keeps its order, and would keep the others from being cut into chunks.
    if node.primitive not in (p.reduce, p.arg_reduce) or node.params["operator"] == "multiply":
        return False
    shape, axes = node.inputs[0].spec.shape, reduced_axes(node)
    length = tuning.known(product(shape[axis] for axis in axes))
    rows = tuning.known(product(node.spec.shape))
    is_along_rows = axes == tuple(range(node.spec.ndim, len(shape)))
    has_many_rows = is_along_rows and (rows is None or rows >= FEW_ROWS)
    return not has_many_rows and (length is None or length >= _SHORTEST)


def _levels(run: list[Node], long: set[Node]) -> dict[Node, int]:
    """For each node, the most long reductions that it waits for, one after another."""
    levels: dict[Node, int] = {}
    for node in run:
        levels[node] = max((levels.get(x, 0) + (x in long) for x in node.inputs), default=0)
    return levels


def _bundles(reductions: list[Node], levels: dict[Node, int]) -> list[Bundle]:
    """Reductions on one level that run the same way, and read some array in common."""
    leaders = {node: node for node in reductions}

    def leader_of(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node], node = leaders[leaders[node]], leaders[node]
        return node

    readers: dict[object, dict[Node, Node]] = {}
    for node in reductions:
        way = (levels[node], node.inputs[0].spec.shape, reduced_axes(node))
        for other in _others_reading(node, readers.setdefault(way, {})):
            leaders[leader_of(other)] = leader_of(node)
    families: dict[Node, Bundle] = {}
    for node in reductions:
        families.setdefault(leader_of(node), []).append(node)
    return [
        family[start : start + _MOST_MEMBERS]
        for family in families.values()
        for start in range(0, len(family) - 1, _MOST_MEMBERS)
    ]


def _others_reading(reduction: Node, readers: dict[Node, Node]) -> Iterator[Node]:
    """The reductions that have already claimed some of this one's work. It claims the rest."""
    pending, limit = list(reduction.inputs), len(readers) + _MOST_CLAIMED
    while pending and len(readers) < limit:
        node = pending.pop()
        if node in readers:
            yield readers[node]
        elif node.primitive not in (p.broadcast, p.full):
            readers[node] = reduction
            pending += node.inputs if _walks_operands(node) else ()


def _walks_operands(node: Node) -> bool:
    """Whether a pass over a node is one over its operands, and not across them or over one row."""
    if node.primitive is p.slice_:
        return node.spec.shape[:1] != (1,)
    return node.primitive.family in ("elementwise", "view") and node.primitive is not p.transpose
