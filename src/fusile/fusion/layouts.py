"""Foreseeing which way arrays will lie, before it is known which of them are stored.

A wrong guess costs speed only.
"""

from __future__ import annotations

from fusile.dims import Shape, exact_divide, product
from fusile.fusion.loops import SHORT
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
        if axis is None and primitive in (p.reshape, p.broadcast) and node.inputs[0] in found:
            axis = _followed(node, found[node.inputs[0]])
        if axis is not None and (node.spec.shape[axis] != 1 or primitive not in (p.conv, p.slice_)):
            found[node] = axis
    return found


def _followed(view: Node, axis: int) -> int | None:
    """Where a reshape or a broadcast puts an axis of its operand."""
    old, new = view.inputs[0].spec.shape, view.spec.shape
    if view.primitive is p.broadcast:
        # What is repeated many times has little say in how a result lies.
        is_few = exact_divide(product(new), product(old)) in range(SHORT + 1)
        return axis + len(new) - len(old) if is_few else None
    step = product(old[axis + 1 :])
    wide = (place for place, size in enumerate(new) if size != 1)
    return next((place for place in wide if product(new[place + 1 :]) == step), None)
