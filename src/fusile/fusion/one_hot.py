"""Scatters that put one number into each row of zeros, as the gradient of a loss does.

Written as a comparison with each row's index, they fuse into their readers, and the zeros are never
stored.
"""

from __future__ import annotations

from collections.abc import Callable

from fusile.fusion.expressions import extent
from fusile.fusion.indices import loop_over
from fusile.fusion.known_indices import known_index
from fusile.fusion.loops import SHORT_ROW, UNROLLABLE, Tuning
from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.passes.terms import Term


def expand_one_hot(graph: Graph, may_expand: Callable[[Node], bool], tuning: Tuning) -> Graph:
    """The graph with a selection in place of each such scatter."""
    # A result must be stored anyway, and zeros are the quickest to store.
    inner = (x for x in graph.nodes if x.primitive is p.scatter and x not in graph.outputs)
    axes = {x: n for x in inner if may_expand(x) and (n := _hot_axis(x, tuning)) is not None}

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        return _selection(node, inputs, axes[node]) if node in axes else None

    return rewrite(graph, replace) if axes else graph


def _hot_axis(scatter: Node, tuning: Tuning) -> int | None:
    """The one axis that has real indices, if the others just count off all their places in turn."""
    (base, _, *indices), shape = scatter.inputs, scatter.spec.shape
    # An array that is in memory already is better updated in place.
    is_light = scatter.params["combine"] == "add" and base.primitive in (p.full, p.broadcast)
    if not is_light or scatter.spec.dtype.kind != "f" or len(shape) < 2:
        return None
    if scatter.params["axes"] != tuple(range(len(shape))):
        return None
    variables, position = loop_over(indices[0].spec.shape)
    places = [known_index(x, position, size) for x, size in zip(indices, shape)]
    if places.count(None) != 1:
        return None
    # Such rows are too long to unroll, and too short to hide the work on each one's index.
    if places[-1] is None and UNROLLABLE < (tuning.known(shape[-1]) or 0) <= SHORT_ROW:
        return None
    rows = [(x, size) for x, size in zip(places, shape) if x is not None and size != 1]
    return places.index(None) if rows == [(v.dim, extent(v)) for v in variables] else None


def _selection(scatter: Node, inputs: list[Node], axis: int) -> Node:
    shape, source = scatter.spec.shape, scatter.source
    base, update, *indices = (Term(x, source) for x in inputs)
    length = shape[axis]

    def stretched(x: Term, along_rows: bool) -> Term:
        own = tuple(size if (i == axis) == along_rows else 1 for i, size in enumerate(shape))
        return x.apply(p.reshape, shape=own).apply(p.broadcast, shape=shape)

    columns = Term(Node(p.iota, (), {"size": length}, None, source), source)
    if isinstance(length, int) and length < 1 << 31:
        columns = columns.apply(p.convert, dtype=dtypes.int32)
    columns = stretched(columns, along_rows=True)
    # Picking from the columns' own numbers checks each index, and wraps a negative one.
    hot = columns.apply(p.gather, *indices, axes=scatter.params["axes"])
    is_hot = columns.equals(stretched(hot, along_rows=False))
    return is_hot.choose(base + stretched(update, along_rows=False), base).node
