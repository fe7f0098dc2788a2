"""Common subexpressions, and the rewrites that cannot change a single bit of any result."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.ir import Graph, Literal, Node, rewrite
from fusile.ir import primitives as p
from fusile.ir.graph import params_key, with_inputs

_KEEP_THEIR_EMPTY_RESULTS = (p.input_, p.result, p.constant, p.full, p.lost)


def simplify(graph: Graph) -> Graph:
    """An equivalent graph with no dead, repeated or needless nodes."""
    known: dict[tuple[Any, ...], Node] = {}

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node.primitive is p.input_:
            return None
        node = with_inputs(node, inputs)
        while (simpler := _simpler(node)) is not None:
            if simpler in node.inputs:
                return simpler
            node = simpler
        return known.setdefault((node.primitive, node.inputs, params_key(node.params)), node)

    return rewrite(graph, replace)


def filled(node: Node, value: Any) -> Node:
    """One number in the shape and dtype of a node."""
    literal = Literal(np.array(value, node.spec.dtype))
    return Node(p.full, (), {"value": literal, "shape": node.spec.shape}, node.spec, node.source)


def fill_value(node: Node) -> Any:
    """The number that a node has everywhere, or None."""
    return node.params["value"].array[()] if node.primitive is p.full else None


def _simpler(node: Node) -> Node | None:
    primitive, spec = node.primitive, node.spec
    if type(spec) is tuple or spec.dtype.kind in "OT":
        return None
    if 0 in spec.shape and primitive not in _KEEP_THEIR_EMPTY_RESULTS:
        return filled(node, 0)
    if primitive is p.constant:
        return filled(node, node.params["value"].array.reshape(())) if spec.size == 1 else None
    if not node.inputs:
        return None
    first = node.inputs[0]
    if primitive.family == "view":
        return _simpler_view(node, first)
    if primitive is p.stop_gradient or (primitive in (p.convert, p.pad) and first.spec == spec):
        return first
    if primitive is p.concatenate:
        pieces = [x for x in node.inputs if x.spec.shape[node.params["axis"]] != 0]
        if len(pieces) == 1 and pieces[0].spec == spec:
            return pieces[0]
        return with_inputs(node, pieces) if 0 < len(pieces) < len(node.inputs) else None
    if primitive is p.conv and first.primitive is p.pad:
        return _with_padding_inside(node, first)
    if primitive is p.update_slice:
        update = node.inputs[1]
        whole = update.spec == spec and all(step > 0 for step in node.params["steps"])
        return update if whole else first if 0 in update.spec.shape else None
    if primitive is p.select and first.primitive is p.full:
        return node.inputs[1 if fill_value(first) else 2]
    if primitive in (p.multiply, p.divide, p.power) and spec.dtype.kind in "iuf":
        if fill_value(node.inputs[1]) == 1:
            return first
        if primitive is p.power and fill_value(node.inputs[1]) == 2:
            return Node(p.multiply, (first, first), {}, spec, node.source)
        if primitive is p.multiply and fill_value(first) == 1:
            return node.inputs[1]
    return None


def _with_padding_inside(node: Node, pad: Node) -> Node | None:
    """A convolution that pads its input itself, if the padding is zeros around the space."""
    widths, value = tuple(zip(pad.params["before"], pad.params["after"])), fill_value(pad.inputs[1])
    if value != 0 or np.signbit(value) or widths[:2] != ((0, 0), (0, 0)):
        return None
    padding = tuple((a + c, b + d) for (a, b), (c, d) in zip(widths[2:], node.params["padding"]))
    params = {**node.params, "padding": padding}
    return Node(p.conv, (pad.inputs[0], node.inputs[1]), params, node.spec, node.source)


def _simpler_view(node: Node, operand: Node) -> Node | None:
    primitive, params = node.primitive, node.params
    if operand.primitive is p.full:
        return filled(node, fill_value(operand))
    if primitive is p.transpose and operand.primitive is p.transpose:
        axes = tuple(operand.params["axes"][axis] for axis in params["axes"])
        return Node(primitive, operand.inputs, {"axes": axes}, node.spec, node.source)
    if primitive is operand.primitive and primitive in (p.reshape, p.broadcast):
        return Node(primitive, operand.inputs, params, node.spec, node.source)
    if operand.spec != node.spec or primitive is p.windows:
        return None
    if primitive is p.transpose:
        return operand if params["axes"] == tuple(sorted(params["axes"])) else None
    return (
        operand if primitive is not p.slice_ or all(step > 0 for step in params["steps"]) else None
    )
