"""Computing, once, the parts of a graph that depend on constants alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.ir import Graph, Literal, Node, rewrite, symbols_in, topological_order
from fusile.ir import primitives as p
from fusile.runtime import buffers
from fusile.runtime.dispatch import find_rule

# Only operations whose result is exactly what a kernel would give.
_EXACT = frozenset(
    [
        *(p.add, p.subtract, p.multiply, p.divide, p.negative, p.sqrt, p.absolute, p.select),
        *(p.equal, p.not_equal, p.less, p.less_equal, p.invert, p.bitwise_and, p.bitwise_or),
        *(p.right_shift, p.left_shift, p.concatenate, p.pad, p.stop_gradient),
        *(p.real, p.imag),
    ]
)
_SMALL = 1 << 12


def _is_exact(node: Node) -> bool:
    if node.primitive is p.convert:
        return node.inputs[0].spec.dtype.kind in "biu" or node.spec.dtype.kind == "f"
    if node.primitive is p.reduce:
        return node.spec.dtype.kind in "biu"
    return node.primitive in _EXACT or node.primitive.family == "view" or node.primitive is p.full


def _moves_data(view: Node) -> bool:
    """Whether a view merges axes that another view has moved, which strides cannot describe."""
    operand = view.inputs[0]
    return (
        view.primitive is p.reshape
        and operand.primitive is p.transpose
        and view.spec.ndim < operand.spec.ndim
    )


def fold_constants(graph: Graph) -> Graph:
    """Replace each largest constant subgraph with its value, unless that is larger than its parts.

    Views of constants stay views where they can, so that they cost no memory.
    """
    # For each constant node: the bytes of the real constants under it.
    weight: dict[Node, int] = {}
    for node in graph.nodes:
        if node.primitive is p.constant and node.spec.dtype.kind not in "OT":
            weight[node] = node.spec.size * node.spec.dtype.itemsize
        elif all(x in weight for x in node.inputs) and _is_exact(node) and not symbols_in(node):
            weight[node] = sum(weight[x] for x in set(node.inputs))

    def is_worth_storing(node: Node) -> bool:
        if not node.inputs or node.spec.dtype.kind in "OT":
            return False
        if node.primitive.family == "view" and not _moves_data(node):
            return False
        size = node.spec.size * node.spec.dtype.itemsize
        return size <= (max(weight[node], _SMALL) if weight[node] else 16)

    wanted = {x for node in graph.nodes if node not in weight for x in node.inputs} | set(
        graph.outputs
    )
    for node in reversed(graph.nodes):
        if node in wanted and node in weight and not is_worth_storing(node):
            wanted.update(node.inputs)

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node in wanted and node in weight and is_worth_storing(node):
            value = Literal(_compute(node))
            return Node(p.constant, (), {"value": value}, node.spec, node.source)
        return None

    return rewrite(graph, replace) if any(node.inputs for node in weight) else graph


def _compute(root: Node) -> np.ndarray:
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in topological_order([root], lambda node: node.inputs):
            inputs = [values[x] for x in node.inputs]
            result = find_rule("numpy", node).function(None, node.primitive, *inputs, **node.params)
            values[node] = np.asarray(result)
    folded = buffers.dense(values[root])
    for node in (node for node in values if node.primitive is p.constant):
        buffers.unmap_pages(values[node])
    return folded
