"""Replaying a graph on a whole batch. The batch is the first axis of the arrays that have it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile.dims import Size, TraceError
from fusile.ir import Graph, Node, Params, Primitive, Spec, make_spec
from fusile.lazy.array import Array, spec_of
from fusile.lazy.tracing import run_graph
from fusile.transforms.graphs import apply
from fusile.transforms.rules.build import all_batched, batch_size, fitted
from fusile.transforms.rules.tables import VMAP_RULES

# For primitives that hold graphs: `rule(operands, batched, **params)` gives the results, and for
# each whether it has the batch axis.
GRAPH_RULES: dict[Primitive, Callable[..., tuple[Sequence[Array], Sequence[bool]]]] = {}


class _Item(NamedTuple):
    array: Array
    is_batched: bool


def batched_spec(spec: Spec, size: Size) -> Spec:
    """The type of ``size`` such arrays."""
    return make_spec((size, *spec.shape), spec.dtype)


def row_spec(x: Array) -> Spec:
    """The type of one row of an array."""
    return make_spec(spec_of(x).shape[1:], x.dtype)


def run_batched(
    graph: Graph, inputs: Sequence[Array], batched: Sequence[bool]
) -> tuple[list[Array], list[bool]]:
    """A graph's outputs, and for each whether it has the batch axis."""
    outputs = run_graph(graph, list(map(_Item, inputs, batched)), _step, primal=_shared)
    return [x.array for x in outputs], [x.is_batched for x in outputs]


def _shared(item: _Item) -> Array:
    if item.is_batched:
        raise TraceError(
            "vmap: a size depends on the data, as in x[mask], so it could differ across the "
            "batch; keep the size fixed and mask with fx.where"
        )
    return item.array


def _step(node: Node, items: list[_Item], params: Params) -> Any:
    operands, batched = [x.array for x in items], [x.is_batched for x in items]
    primitive, several = node.primitive, type(node.spec) is tuple
    if not any(batched):
        result = apply(primitive, operands, params)
        return [_Item(x, False) for x in result] if several else _Item(result, False)
    if primitive in GRAPH_RULES:
        return list(map(_Item, *GRAPH_RULES[primitive](operands, batched, **params)))
    if primitive not in VMAP_RULES:
        if primitive.family != "elementwise":
            raise NotImplementedError(
                f"{primitive.name} has no rule for vmap; register one with "
                "fusile.extend.vmap_rule, or loop with fx.scan"
            )
        result = apply(primitive, all_batched(operands, batched), params)
        return [_Item(x, True) for x in result] if several else _Item(result, True)
    result = VMAP_RULES[primitive](operands, batched, **params)
    rows = [row_spec(x) if flag else spec_of(x) for x, flag in items]
    specs, size = primitive.type_rule(*rows, **params), batch_size(operands, batched)

    def checked(x: Array, spec: Spec) -> _Item:
        return _Item(
            fitted(x, batched_spec(spec, size), f"the vmap rule of {primitive.name}"), True
        )

    return list(map(checked, result, specs)) if several else checked(result, specs)
