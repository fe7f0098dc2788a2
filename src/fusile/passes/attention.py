"""Recognising attention that is written out, so that its score matrix is never built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.ir import Graph, Node, dtypes, input_node, rewrite, topological_order
from fusile.ir import primitives as p
from fusile.ir.graph import with_inputs
from fusile.passes.simplify import fill_value, filled


class _Match:
    """The attempt to read one matmul as ``softmax(f(query @ keys)) @ values``."""

    def __init__(self, product: Node) -> None:
        self.empty_rows = "nan"
        # The nodes between the two products, which must have no other readers.
        self.inside: set[Node] = set()
        self.product = product

    def take(self, node: Node, primitive: Any) -> tuple[Node, ...] | None:
        if node.primitive is not primitive:
            return None
        self.inside.add(node)
        return node.inputs

    def rows_kept(self, node: Node) -> Node:
        """The node under reshapes that only regroup the batch axes."""
        while (
            node.primitive is p.reshape and node.spec.shape[-2:] == node.inputs[0].spec.shape[-2:]
        ):
            self.inside.add(node)
            node = node.inputs[0]
        return node

    def replaced(self, node: Node, special: float, by: float) -> Node | None:
        """``x`` if the node is ``where(x == special, by, x)``."""
        if node.primitive is not p.select:
            return None
        condition, chosen, x = node.inputs
        if condition.primitive is not p.equal or condition.inputs[0] is not x:
            return None
        if fill_value(condition.inputs[1]) != special or fill_value(chosen) != by:
            return None
        self.inside.update((node, condition))
        return x

    def row_statistic(
        self, node: Node, operator: str, special: float, by: float
    ) -> tuple[Node, bool] | None:
        """What a broadcast reduction of the last axis is of, and if it replaces a special value."""
        shape = node.spec.shape
        if not (inner := self.take(node, p.broadcast)) or inner[0].spec.shape != (*shape[:-1], 1):
            return None
        guarded = self.replaced(inner[0], special, by)
        if not (inner := self.take(guarded or inner[0], p.reshape)):
            return None
        if inner[0].params != {"axes": (len(shape) - 1,), "operator": operator}:
            return None
        operands = self.take(inner[0], p.reduce)
        return operands and (operands[0], guarded is not None)  # type: ignore[return-value]

    def logits(self) -> Node | None:
        """The operand of the softmax that gives the product's left operand."""
        weights = self.rows_kept(self.product.inputs[0])
        if weights.primitive is p.select and weights.inputs[0].primitive is p.isnan:
            test, zero, inner = weights.inputs
            if test.inputs[0] is not inner or fill_value(zero) != 0:
                return None
            self.inside.update((weights, test))
            weights, self.empty_rows = inner, "nan_to_zero"
        if not (ratio := self.take(weights, p.divide)) or not (power := self.take(ratio[0], p.exp)):
            return None
        if not (difference := self.take(power[0], p.subtract)):
            return None
        total = self.row_statistic(ratio[1], "add", 0, 1)
        largest = self.row_statistic(difference[1], "maximum", -np.inf, 0)
        if not total or not largest or (total[0], largest[0]) != (ratio[0], difference[0]):
            return None
        if total[1] != largest[1]:
            return None
        if total[1] and self.empty_rows == "nan":
            self.empty_rows = "zero"
        return difference[0]

    def scores(
        self, logits: Node, is_template: Callable[[Node], bool]
    ) -> tuple[Node, list[Node]] | None:
        """The first product, and the elementwise nodes from it to the logits."""
        cone = topological_order(
            [logits], lambda x: x.inputs if x.primitive.family == "elementwise" else ()
        )
        starts = [x for x in cone if x.primitive in (p.matmul, p.reshape)]
        starts = [x for x in starts if _Match(x).rows_kept(x).primitive is p.matmul]
        if len(starts) != 1 or not is_template(self.rows_kept(starts[0])):
            return None
        path = [starts[0]]
        for x in cone:
            if x.primitive.family == "elementwise" and any(operand in path for operand in x.inputs):
                path.append(x)
        self.inside.update((*path, self.rows_kept(starts[0])))
        return starts[0], path[1:]


def recognize_attention(graph: Graph, is_template: Callable[[Node], bool]) -> Graph:
    """Replace each attention whose intermediate results nothing else needs with one node."""
    readers: dict[Node, set[Node]] = {node: set() for node in graph.nodes}
    for node in graph.nodes:
        for x in node.inputs:
            readers[x].add(node)
    outputs = set(graph.outputs)
    new: dict[Node, Node] = {}

    def replace(node: Node, inputs: list[Node]) -> Node:
        found = None
        if (
            node.primitive is p.matmul
            and node.spec.dtype in (dtypes.float32, dtypes.float64)
            and is_template(node)
        ):
            match = _Match(node)
            logits = match.logits()
            found = logits and match.scores(logits, is_template)
        if found and all(
            x not in outputs and readers[x] <= match.inside | {node} for x in match.inside
        ):
            fused = _fused(match, *found, new)
        else:
            fused = None
        new[node] = fused or with_inputs(node, inputs)
        return new[node]

    return (
        rewrite(graph, replace) if any(node.primitive is p.exp for node in graph.nodes) else graph
    )


def _fused(match: _Match, start: Node, path: list[Node], new: dict[Node, Node]) -> Node | None:
    product, first = match.product, match.rows_kept(start)
    if first.spec.dtype != product.spec.dtype or any(_can_fail(node) for node in path):
        return None
    batch = start.spec.shape[:-2]

    def regrouped(node: Node, batch: Any) -> Node:
        shape = (*batch, *node.spec.shape[-2:])
        return (
            node
            if shape == node.spec.shape
            else Node(p.reshape, [node], {"shape": shape}, None, product.source)
        )

    extras = list(
        dict.fromkeys(x for node in path for x in node.inputs if x is not start and x not in path)
    )
    inner = {x: input_node(x.spec) for x in (start, *extras)}
    arguments = list(inner.values())
    factors = [new[x] for x in first.inputs]
    # Exporters scale the queries and the keys. Scaling the scores instead saves a copy of each.
    for side, factor in enumerate(factors):
        if scaled := _unscaled(factor):
            factors[side], scale = scaled
            extras.append(filled(start, scale))
            new[extras[-1]] = extras[-1]
            arguments.append(input_node(start.spec))
            inner[start] = Node(p.multiply, [inner[start], arguments[-1]], {})
    for node in path:
        inner[node] = with_inputs(node, [inner[x] for x in node.inputs])
    params = {
        "scores": Graph(arguments, [inner[path[-1] if path else start]]),
        "empty_rows": match.empty_rows,
    }
    arrays = [regrouped(x, batch) for x in (*factors, new[product.inputs[1]])]
    result = Node(p.attention, [*arrays, *(new[x] for x in extras)], params, None, product.source)
    return regrouped(result, product.spec.shape[:-2])


def _unscaled(node: Node) -> tuple[Node, Any] | None:
    """The array and the number in a product of the two, if the number is too mild to overflow."""
    scale = fill_value(node.inputs[1]) if node.primitive is p.multiply else None
    return (node.inputs[0], scale) if scale is not None and 1 / 16 <= abs(scale) <= 1 else None


def _can_fail(node: Node) -> bool:
    kinds = {dtypes.kind(x.spec.dtype) for x in (node, *node.inputs)}
    return not kinds <= set("biuf") or (node.primitive is p.power and kinds != {"f"})
