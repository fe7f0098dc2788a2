"""Constant lists of columns in short rows, as in ``boxes[:, [0, 2]] *= scale``, as plain slices."""

from __future__ import annotations

from collections.abc import Callable, Collection

from fusile.ir import Graph, Node, rewrite
from fusile.ir import primitives as p
from fusile.passes.terms import Term
from fusile.passes.writes import WIDEST_JOINED


def expand_listed_columns(
    graph: Graph, writes: Collection[Node], may_expand: Callable[[Node], bool]
) -> Graph:
    """Take single columns in those ``writes`` that list some, and then in such reads too."""
    if not (listed := {x for x in writes if x.primitive is p.scatter and _places(x)}):
        return graph

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node in listed:
            return _written(node, *(Term(x, node.source) for x in inputs[:2]))
        if node.primitive is p.gather and _places(node) and may_expand(node):
            return _read(node, Term(inputs[0], node.source))
        return None

    return rewrite(graph, replace)


def _places(node: Node) -> list[int]:
    """The columns that a gather or a scatter lists; none if it does otherwise, or would fail."""
    shape, index = node.inputs[0].spec.shape, node.inputs[-1]
    if node.params["axes"] != (len(shape) - 1,) or index.primitive is not p.constant:
        return []
    if not isinstance(width := shape[-1], int) or max(width, index.spec.size) > WIDEST_JOINED:
        return []
    places = index.params["value"].array.tolist() if index.spec.ndim == 1 else []
    return [x % width for x in places] if all(-width <= x < width for x in places) else []


def _read(gather: Node, x: Term) -> Node:
    last = gather.spec.ndim - 1
    first, *others = (x.at(place) for place in _places(gather))
    joined = first.apply(p.concatenate, *others, axis=last)
    return joined.apply(p.transpose, axes=(last, *range(last))).node


def _written(scatter: Node, x: Term, updates: Term) -> Node:
    last = scatter.spec.ndim - 1
    columns = updates.apply(p.transpose, axes=(*range(1, last + 1), 0))
    for number, place in enumerate(_places(scatter)):
        starts, steps = (*[0] * last, place), (1,) * (last + 1)
        column, combine = columns.at(number), scatter.params["combine"]
        column = column if combine == "set" else x.at(place).apply(getattr(p, combine), column)
        x = x.apply(p.update_slice, column, starts=starts, steps=steps)
    return x.node
