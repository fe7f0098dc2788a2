"""Computing only the few elements that a gather picks, as a loss does from its log-softmax."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from fusile.dims import Size, evaluate, symbols_of
from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p

# A picked element costs about as much as so many consecutive ones.
_PICK_COST = 8
_MOST_STEPS, _TYPICAL_SIZE = 4, 256


def _typical(size: Size) -> int:
    return evaluate(size, dict.fromkeys(symbols_of(size), _TYPICAL_SIZE))


def _is_movable(node: Node) -> bool:
    """An integer power must fail for a negative exponent even where that is not picked."""
    may_fail = node.primitive is p.power and node.spec.dtype.kind == "i"
    is_real = all(dtypes.kind(x.spec.dtype) in "biuf" for x in (node, *node.inputs))
    return is_real and not may_fail and node.primitive is not p.barrier


def pick_early(graph: Graph, may_expand: Callable[[Node], bool]) -> Graph:
    """Move each gather of few elements ahead of elementwise work that it would have stored."""
    gathers = [node for node in graph.nodes if node.primitive is p.gather]
    if not any(node.inputs[0].primitive.family == "elementwise" for node in gathers):
        return graph
    readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in set(node.inputs))])

    def is_spared(node: Node) -> bool:
        """Whether picking from a node's operands is likely to save storing it."""
        if node.primitive.family != "elementwise" or not (_is_movable(node) and may_expand(node)):
            return False
        # Its other reader can compute it on the way, from an array that is there anyway.
        arrays = [x for x in node.inputs if x.primitive not in (p.broadcast, p.full)]
        is_on_the_way = readers[node] == 2 and len(arrays) == 1 and readers[arrays[0]] > 1
        return readers[node] == 1 or (is_on_the_way and node not in graph.outputs)

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        def picked(old: Node, new: Node, steps: int) -> Node:
            if not steps or not is_spared(old):
                return Node(p.gather, (new, *inputs[1:]), node.params, None, node.source)
            operands = [picked(x, y, steps - 1) for x, y in zip(old.inputs, new.inputs)]
            return Node(new.primitive, operands, new.params, None, new.source)

        if node.primitive is not p.gather:
            return None
        is_few = _PICK_COST * _typical(node.spec.size) <= _typical(inputs[0].spec.size)
        return picked(node.inputs[0], inputs[0], _MOST_STEPS) if is_few else None

    return rewrite(graph, replace)
