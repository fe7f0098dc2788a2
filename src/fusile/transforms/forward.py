"""Forward mode: replay a graph with a tangent beside each array. A zero tangent is None."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fusile.ir import Graph, Node, Params, Primitive, dtypes, topological_order
from fusile.ir import primitives as p
from fusile.lazy.array import Array, spec_of
from fusile.lazy.tracing import run_graph
from fusile.transforms.graphs import apply
from fusile.transforms.rules.build import fitted, zeros
from fusile.transforms.rules.tables import JVP_RULES, TAKES_SYMBOLIC_ZEROS

Tangents: TypeAlias = "Sequence[Array | None]"


class Mode(enum.Enum):
    """What the tangents are for. Only primitives that hold graphs need to know."""

    FORWARD = enum.auto()
    # They go on a tape, so no primal value may come out of an operation on them.
    LINEAR = enum.auto()
    # They go on a tape that is only ever transposed.
    REVERSE = enum.auto()


# For primitives that hold graphs: `rule(mode, primals, tangents, **params)` gives both the results
# and their tangents, so that one loop can compute them together.
GRAPH_RULES: dict[Primitive, Callable[..., tuple[Sequence[Array], Tangents]]] = {}


class _Dual(NamedTuple):
    primal: Array
    tangent: Array | None


def can_vary(spec: Any) -> bool:
    """Whether a value of this type can have a tangent."""
    return type(spec) is tuple or dtypes.kind(spec.dtype) in "fc"


def _sources(node: Node) -> Sequence[Node]:
    """The operands whose tangents reach a node's."""
    if node.primitive is p.stop_gradient or not can_vary(node.spec):
        return ()
    if node.primitive is p.custom_vjp:
        params = node.params
        return node.inputs[params["results"] :][
            : len(params["backward"].outputs) + params["hidden"]
        ]
    return node.inputs


def varying_outputs(graph: Graph, varying_inputs: Sequence[bool]) -> list[bool]:
    """Which outputs may have a tangent, when these inputs do."""
    varying = {node for node, flag in zip(graph.inputs, varying_inputs, strict=True) if flag}
    for node in graph.nodes:
        if not varying.isdisjoint(_sources(node)):
            varying.add(node)
    return [node in varying for node in graph.outputs]


def push_forward(
    graph: Graph,
    primals: Sequence[Array],
    tangents: Tangents,
    mode: Mode,
    wanted: Sequence[bool] | None = None,
) -> tuple[list[Array], list[Array | None]]:
    """A graph's outputs, and the tangents of those that are ``wanted``."""
    wanted = [True] * len(graph.outputs) if wanted is None else wanted
    needed = set(topological_order([x for x, flag in zip(graph.outputs, wanted) if flag], _sources))

    def step(node: Node, duals: list[_Dual], params: Params) -> Any:
        operands, changes = [x.primal for x in duals], [x.tangent for x in duals]
        primitive = node.primitive
        several = type(node.spec) is tuple
        if node not in needed or not _sources(node) or all(t is None for t in changes):
            result = apply(primitive, operands, params)
            return [_Dual(x, None) for x in result] if several else _Dual(result, None)
        if primitive in GRAPH_RULES:
            return list(map(_Dual, *GRAPH_RULES[primitive](mode, operands, changes, **params)))
        result = apply(primitive, operands, params)
        tangent = _tangent(primitive, operands, changes, result, params)
        if several:
            return [_dual(primitive, *pair) for pair in zip(result, tangent, strict=True)]
        return _dual(primitive, result, tangent)

    duals = list(map(_Dual, primals, tangents))
    outputs = run_graph(graph, duals, step, primal=lambda dual: dual.primal)
    return (
        [x.primal for x in outputs],
        [x.tangent if flag else None for x, flag in zip(outputs, wanted)],
    )


def _tangent(
    primitive: Primitive, primals: list[Array], tangents: Tangents, result: Any, params: Params
) -> Any:
    if primitive not in JVP_RULES:
        raise NotImplementedError(
            f"{primitive.name} has no derivative; register one with fusile.extend.jvp_rule, wrap "
            "it in fx.custom_vjp, or put fx.stop_gradient on its operands"
        )
    if primitive not in TAKES_SYMBOLIC_ZEROS:
        tangents = [
            zeros(spec_of(x)) if t is None and can_vary(spec_of(x)) else t
            for x, t in zip(primals, tangents)
        ]
    return JVP_RULES[primitive](primals, tangents, result, **params)


def _dual(primitive: Primitive, result: Array, tangent: Any) -> _Dual:
    if tangent is None or not can_vary(spec_of(result)):
        return _Dual(result, None)
    return _Dual(result, fitted(tangent, spec_of(result), f"the jvp rule of {primitive.name}"))
