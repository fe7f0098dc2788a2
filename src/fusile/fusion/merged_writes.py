"""Turning large writes into formulas, so that they fuse.

``out[1:-1] += a; out[1:-1] += b`` becomes one write, and a write into zeros becomes a pad.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from fusile.fusion.indices import estimate
from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.passes.writes import region_of

# Smaller writes are mostly rounds of a loop, which share their kernels only while they stay apart.
_LARGE = 16384


def merge_writes(graph: Graph, may_expand: Callable[[Node], bool]) -> Graph:
    """The graph without the large writes that are written over, or that only pad a value."""
    writes = [x for x in graph.nodes if x.primitive is p.update_slice and _suits(x, may_expand)]
    if not writes:
        return graph
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            readers[x].append(node)
    checking = _checking_data(graph)
    inner = {x for x in writes if x.inputs[1] not in checking}.difference(graph.outputs)
    followed = inner.intersection(_followed_by_formulas(graph, readers))
    skipped = {x for x in followed if _is_written_over(x, readers[x])}
    padding = {x for x in inner if all(map(_fuses_with_a_pad, readers[x]))}
    updates: dict[Node, Node] = {}

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node in skipped:
            updates[node] = inputs[1]
            return inputs[0]
        if node.primitive is p.slice_ and node.inputs[0] in skipped:
            return updates[node.inputs[0]]
        if node.primitive is p.slice_ and inputs[0].primitive is p.full:
            return _filled_like(inputs[0], node.spec.shape)
        return _as_pad(node, *inputs) if node in padding else None

    return rewrite(graph, replace) if skipped or padding else graph


def _suits(write: Node, may_expand: Callable[[Node], bool]) -> bool:
    is_real = dtypes.kind(write.spec.dtype) in "biuf"
    return _is_large(write.inputs[1]) and is_real and may_expand(write)


def _is_large(node: Node) -> bool:
    return type(node.spec) is tuple or estimate(node.spec.size) >= _LARGE


def _followed_by_formulas(graph: Graph, readers: dict[Node, list[Node]]) -> Iterator[Node]:
    """The writes with only work that fuses between them and the next write to their array.

    Any other large result would have to stay in memory until the merged write.
    """
    last = None
    for node in graph.nodes:
        family = node.primitive.family
        if node.primitive is p.update_slice:
            if node.inputs[0] is last:
                yield node.inputs[0]
            last = node
        elif family == "view" or (family == "elementwise" and len(set(readers[node])) == 1):
            continue
        elif node.inputs and any(map(_is_large, (node, *node.inputs))):
            last = None


def _checking_data(graph: Graph) -> set[Node]:
    """The nodes whose kernel checks indices or exponents, which must not become dead code."""
    found: set[Node] = set()
    for node in graph.nodes:
        is_power = node.primitive is p.power and node.spec.dtype.kind == "i"
        inherits = node.primitive is not p.update_slice and not found.isdisjoint(node.inputs)
        if is_power or node.primitive is p.gather or inherits:
            found.add(node)
    return found


def _is_written_over(write: Node, readers: list[Node]) -> bool:
    """Whether only its own region is read of a write's result, and then written again."""
    later = [x for x in readers if x.primitive is p.update_slice]
    is_replaced = len(later) == 1 and later[0].inputs[1] is not write
    return is_replaced and all(
        x.primitive in (p.slice_, p.update_slice) and region_of(x) == region_of(write)
        for x in readers
    )


def _fuses_with_a_pad(reader: Node) -> bool:
    return reader.primitive.family in ("elementwise", "view") or reader.primitive is p.reduce


def _filled_like(fill: Node, shape: Any) -> Node:
    return Node(p.full, (), {**fill.params, "shape": shape}, None, fill.source)


def _as_pad(write: Node, base: Node, update: Node) -> Node | None:
    if base.primitive is not p.full or any(step != 1 for step in write.params["steps"]):
        return None
    before = write.params["starts"]
    after = tuple(n - a - b for n, a, b in zip(base.spec.shape, before, update.spec.shape))
    params = {"before": before, "after": after}
    return Node(p.pad, (update, _filled_like(base, ())), params, None, write.source)
