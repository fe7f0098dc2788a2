"""Computing, once, the parts of a graph that depend on constants alone."""

from __future__ import annotations

from collections.abc import Callable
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


def _is_pure(node: Node) -> bool:
    """Whether a node computes from its operands alone, and cannot fail."""
    if node.primitive.family == "elementwise":
        return node.primitive is not p.power or node.spec.dtype.kind == "f"
    return _is_exact(node) or node.primitive in (p.reduce, p.accumulate, p.matmul, p.conv)


def fold_constants(graph: Graph) -> Graph:
    """Replace each largest constant subgraph with its value, unless that is larger than its parts.

    Views of constants stay views where they can, so that they cost no memory.
    """
    return _with_values(graph, {x: _compute(x) for x in _largest_constants(graph, _is_exact)})


def precompute(
    graph: Graph, may_move: Callable[[Node], bool], run: Callable[[Graph], list[np.ndarray]]
) -> Graph:
    """The same for work on large constants that rounds, such as normalising weights.

    ``run`` computes a graph without inputs, as the backend would have done on each call.
    """
    found = _largest_constants(graph, lambda node: _is_pure(node) and may_move(node))
    roots = [node for node, weight in found.items() if weight > _SMALL]
    return _with_values(graph, dict(zip(roots, run(Graph([], roots))))) if roots else graph


def _largest_constants(graph: Graph, may_fold: Callable[[Node], bool]) -> dict[Node, int]:
    """The results of constant subgraphs that are worth storing, with the bytes of their parts."""
    weight: dict[Node, int] = {}
    for node in graph.nodes:
        if node.primitive is p.constant and node.spec.dtype.kind not in "OT":
            weight[node] = node.spec.size * node.spec.dtype.itemsize
        elif all(x in weight for x in node.inputs) and may_fold(node) and not symbols_in(node):
            weight[node] = sum(weight[x] for x in set(node.inputs))

    def is_worth_storing(node: Node) -> bool:
        if not node.inputs or node.spec.dtype.kind in "OT":
            return False
        if node.primitive.family == "view" and not _moves_data(node):
            return False
        size = node.spec.size * node.spec.dtype.itemsize
        return size <= (max(weight[node], _SMALL) if weight[node] else 16)

    wanted = {x for node in graph.nodes if node not in weight for x in node.inputs}
    wanted.update(graph.outputs)
    roots = {}
    for node in (node for node in reversed(weight) if node in wanted):
        if is_worth_storing(node):
            roots[node] = weight[node]
        else:
            wanted.update(node.inputs)
    return roots


def _with_values(graph: Graph, values: dict[Node, np.ndarray]) -> Graph:
    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node not in values:
            return None
        return Node(p.constant, (), {"value": Literal(values[node])}, node.spec, node.source)

    return rewrite(graph, replace) if values else graph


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
