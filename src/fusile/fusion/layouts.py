"""Foreseeing which way arrays will lie, before it is known which of them are stored.

A wrong guess costs speed only.
"""

from __future__ import annotations

from fusile.dims import Shape
from fusile.ir import Graph, Node
from fusile.ir import primitives as p

_KEEP_THEIR_AXES = (p.slice_, p.concatenate, p.pad)


def last_wide_axis(shape: Shape) -> int | None:
    """The axis along which a row-major array is consecutive."""
    return max((axis for axis, size in enumerate(shape) if size != 1), default=None)


def innermost_axes(graph: Graph) -> dict[Node, int]:
    """The consecutive axis of the nodes that follow a transpose or a convolution."""
    found: dict[Node, int] = {}
    for node in graph.nodes:
        primitive, axis = node.primitive, None
        if primitive is p.conv:
            axis = 1
        elif primitive is p.transpose:
            old = found.get(node.inputs[0], last_wide_axis(node.inputs[0].spec.shape))
            axis = None if old is None else node.params["axes"].index(old)
        elif primitive.family == "elementwise" or primitive in _KEEP_THEIR_AXES:
            axis = next((found[x] for x in node.inputs if x in found), None)
        elif primitive is p.reshape and found.get(node.inputs[0]) == 1:
            # Pixels that are merged, or channels that are split into groups.
            axis = 1 if min(node.spec.ndim, node.inputs[0].spec.ndim) > 2 else None
        if axis is not None and (node.spec.shape[axis] != 1 or primitive not in (p.conv, p.slice_)):
            found[node] = axis
    return found
