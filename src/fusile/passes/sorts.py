"""Sorts of many short rows, written out as networks so that vectors run along the batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.passes.terms import Term, exchange

# Longer networks can lose to NumPy in float64, and are slow to compile.
_LONGEST_ROW, _MANY_ROWS = 9, 4096


def expand_sorts(graph: Graph, may_expand: Callable[[Node], bool]) -> Graph:
    """Expand each ``sort`` and ``argsort`` of many short rows of real numbers."""

    def suits(node: Node) -> bool:
        if node.primitive not in (p.sort, p.argsort):
            return False
        rows, length = node.inputs[0].spec, node.spec.shape[-1]
        if not (isinstance(length, int) and 2 <= length <= _LONGEST_ROW):
            return False
        is_many = not rows.is_static or rows.size >= _MANY_ROWS * length
        return is_many and dtypes.kind(rows.dtype) in "iuf" and may_expand(node)

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if not suits(node):
            return None
        length: Any = node.spec.shape[-1]
        keys = [Term(inputs[0], node.source).at(place) for place in range(length)]
        first, *others = _sorted(keys) if node.primitive is p.sort else _order(keys)
        rows = first.apply(p.concatenate, *others, axis=len(node.spec.shape) - 1)
        return rows.apply(p.convert, dtype=node.spec.dtype).node

    return rewrite(graph, replace) if any(map(suits, graph.nodes)) else graph


def _network(length: int) -> Iterator[tuple[int, int]]:
    """The pairs of places to put in order, one after the other: Batcher's odd-even merge sort."""
    for level in range((length - 1).bit_length()):
        run = 1 << level
        for gap in (run >> step for step in range(level + 1)):
            for low in range(length - gap):
                in_one_merge = low // (2 * run) == (low + gap) // (2 * run)
                if in_one_merge and (low // gap) % 2 == (gap < run):
                    yield low, low + gap


def _sorted(keys: list[Term]) -> list[Term]:
    for low, high in _network(len(keys)):
        exchange(keys, low, high, keys[high].precedes(keys[low]))
    return keys


def _order(keys: list[Term]) -> list[Term]:
    """The places of the keys in sorted order. They also break ties, which makes it stable."""
    model = keys[0].apply(p.convert, dtype=dtypes.int32)
    places = [model.like(place) for place in range(len(keys))]
    for low, high in _network(len(keys)):
        x, y = keys[low], keys[high]
        swaps = y.precedes(x) | (~x.precedes(y) & (places[high] < places[low]))
        exchange(keys, low, high, swaps)
        exchange(places, low, high, swaps)
    return places
