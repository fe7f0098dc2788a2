"""Derivatives of the primitives that hold graphs.

In forward mode the graph is replaced by one that computes tangents too. In reverse mode only what
goes into it is kept, and the way back runs it again: for a loop, that is one state for each step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fusile.dims import Size
from fusile.ir import Graph, Primitive, Spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, spec_of
from fusile.transforms.forward import (
    GRAPH_RULES,
    Mode,
    Tangents,
    can_vary,
    push_forward,
    varying_outputs,
)
from fusile.transforms.graphs import apply, chosen, present, replay, split, spread, subgraph
from fusile.transforms.rules.build import or_zeros, zeros
from fusile.transforms.tape import known_by_transpose, pull_back

Flags: TypeAlias = Sequence[bool]
Pair: TypeAlias = "tuple[Sequence[Array], Tangents]"


def _rule(primitive: Primitive) -> Callable[[Any], Any]:
    return lambda function: GRAPH_RULES.setdefault(primitive, function)


def _specs(arrays: Sequence[Array]) -> list[Spec]:
    return [spec_of(x) for x in arrays]


def _filled(tangents: Tangents, specs: Sequence[Spec], flags: Flags) -> list[Array]:
    """The flagged tangents, as arrays even where they are zero."""
    return [or_zeros(t, spec) for t, spec, flag in zip(tangents, specs, flags, strict=True) if flag]


def _only(tangents: Tangents, flags: Flags) -> list[Array | None]:
    return spread(chosen(tangents, flags), flags)


def _interleave(primals: Sequence[Any], tangents: Sequence[Any], flags: Flags) -> list[Any]:
    """Each primal, followed by its tangent if it has one. This keeps a loop's groups together."""
    return [x for a, b, flag in zip(primals, tangents, flags) for x in ([a, b] if flag else [a])]


def _separate(items: Sequence[Any], flags: Flags) -> tuple[list[Any], list[Any]]:
    remaining = iter(items)
    pairs = [(next(remaining), next(remaining) if flag else None) for flag in flags]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _joint(primals: Sequence[Array], tangents: Tangents, flags: Flags) -> list[Array]:
    return _interleave(primals, spread(_filled(tangents, _specs(primals), flags), flags), flags)


def _with_tangents(graph: Graph, inputs: Flags, outputs: Flags) -> Graph:
    def run(items: list[Array]) -> list[Array]:
        return _joint(
            *push_forward(graph, *_separate(items, inputs), Mode.FORWARD, outputs), outputs
        )

    return subgraph(run, _interleave(graph.input_specs, graph.input_specs, inputs))


def _plain(graph: Graph) -> Graph:
    """The graph without the notes for derivatives that nothing will read any more."""
    return subgraph(lambda items: replay(graph, items), graph.input_specs)


def _varying_in_loop(body: Graph, tangents: Tangents, carried: int) -> tuple[Flags, Flags]:
    """Which inputs and outputs of a loop's body have a tangent at some step."""
    inputs = present(tangents)
    while True:
        outputs = varying_outputs(body, inputs)
        states = [before or after for before, after in zip(inputs[:carried], outputs)]
        if states == inputs[:carried]:
            return inputs, states + outputs[carried:]
        inputs[:carried] = states


@_rule(p.cond)
def _cond(mode: Mode, primals: list[Array], tangents: Tangents, **branches: Graph) -> Pair:
    inputs = present(tangents[1:])
    outputs = list(map(any, zip(*(varying_outputs(graph, inputs) for graph in branches.values()))))
    if mode is not Mode.FORWARD:
        results = bind(p.cond, *primals, **{key: _plain(graph) for key, graph in branches.items()})
    if mode is Mode.REVERSE:
        changes = known_by_transpose(_cond_backward, tangents[1:], primals, results, branches)
        return results, _only(changes, outputs)
    joint = {key: _with_tangents(graph, inputs, outputs) for key, graph in branches.items()}
    both = bind(p.cond, primals[0], *_joint(primals[1:], tangents[1:], inputs), **joint)
    together, changes = _separate(both, outputs)
    return together if mode is Mode.FORWARD else results, changes


def _cond_backward(
    cotangents: Tangents, primals: list[Array], varying: Flags, **branches: Graph
) -> Tangents:
    given = present(cotangents)
    operands = [*primals[1:], *chosen(cotangents, given)]

    def backward(graph: Graph) -> Graph:
        def run(items: list[Array]) -> list[Array]:
            inputs, incoming = split(items, len(varying))
            outgoing = pull_back(graph, inputs, varying, spread(incoming, given))
            return _filled(outgoing, graph.input_specs, varying)

        return subgraph(run, _specs(operands))

    graphs = {key: backward(graph) for key, graph in branches.items()}
    return spread(bind(p.cond, primals[0], *operands, **graphs), varying)


@_rule(p.while_loop)
def _while_loop(
    mode: Mode, primals: list[Array], tangents: Tangents, condition: Graph, body: Graph
) -> Pair:
    inputs, outputs = _varying_in_loop(body, tangents, len(body.outputs))
    if mode is not Mode.FORWARD:
        results = bind(p.while_loop, *primals, condition=condition, body=_plain(body))
    if mode is Mode.REVERSE:
        changes = known_by_transpose(_while_loop_backward, tangents, [], results, {})
        return results, _only(changes, outputs)
    operands = _joint(primals, tangents, inputs)
    test = subgraph(lambda items: replay(condition, _separate(items, inputs)[0]), _specs(operands))
    both = bind(p.while_loop, *operands, condition=test, body=_with_tangents(body, inputs, outputs))
    together, changes = _separate(both, outputs)
    return together if mode is Mode.FORWARD else results, changes


def _while_loop_backward(cotangents: Tangents, residuals: list[Array], varying: Flags) -> Tangents:
    raise TypeError(
        "while_loop cannot be differentiated in reverse mode, since its number of steps is not "
        "known beforehand; use fx.scan with a fixed length, forward mode (fx.jvp or fx.jacfwd), "
        "or fx.custom_vjp"
    )


@_rule(p.scan)
def _scan(mode: Mode, primals: list[Array], tangents: Tangents, body: Graph, **params: Any) -> Pair:
    carried, scanned = params["carried"], params["scanned"]
    inputs, outputs = _varying_in_loop(body, tangents, carried)
    if mode is Mode.REVERSE:
        keeping = subgraph(lambda items: replay(body, items) + items[:carried], body.input_specs)
        results, states = split(bind(p.scan, *primals, body=keeping, **params), len(body.outputs))
        options = {"body": body, "inputs": tuple(inputs), **params}
        residuals = states + primals[carried:]
        changes = known_by_transpose(_scan_backward, tangents, residuals, results, options)
        return results, _only(changes, outputs)
    counts = {
        "carried": carried + sum(inputs[:carried]),
        "scanned": scanned + sum(inputs[carried : carried + scanned]),
    }
    joint = _with_tangents(body, inputs, outputs)
    both = bind(p.scan, *_joint(primals, tangents, inputs), body=joint, **(params | counts))
    results, changes = _separate(both, outputs)
    if mode is Mode.LINEAR:
        results = bind(p.scan, *primals, body=_plain(body), **params)
    return results, changes


def _scan_backward(
    cotangents: Tangents,
    residuals: list[Array],
    varying: Flags,
    body: Graph,
    inputs: Flags,
    length: Size,
    carried: int,
    scanned: int,
    reverse: bool,
) -> Tangents:
    """A scan the other way, which carries the cotangents of the states and of the constants."""
    state_flags, row_flags, constant_flags = split(inputs, carried, scanned)
    state_specs, row_specs, constant_specs = split(body.input_specs, carried, scanned)
    of_states = _filled(cotangents[:carried], state_specs, state_flags)
    totals = [zeros(spec) for spec in chosen(constant_specs, constant_flags)]
    given = present(cotangents[carried:])

    def step(items: list[Array]) -> list[Array]:
        later, sums, of_outputs, primals = split(items, len(of_states), len(totals), sum(given))
        incoming = spread(later, state_flags) + spread(of_outputs, given)
        # Adding onto the sums lets a step that reads one row of a constant update only that row.
        onto = [None] * (carried + scanned) + spread(sums, constant_flags)
        outgoing = pull_back(body, primals, inputs, incoming, onto)
        states, rows, constants = split(outgoing, carried, scanned)
        return [
            *_filled(states, state_specs, state_flags),
            *chosen(constants, constant_flags),
            *_filled(rows, row_specs, row_flags),
        ]

    specs = [*_specs(of_states + totals), *chosen(body.output_specs[carried:], given)]
    results = bind(
        p.scan,
        *(*of_states, *totals, *chosen(cotangents[carried:], given), *residuals),
        body=subgraph(step, [*specs, *body.input_specs]),
        length=length,
        carried=len(of_states) + len(totals),
        scanned=sum(given) + carried + scanned,
        reverse=not reverse,
    )
    states, constants, rows = split(results, len(of_states), len(totals))
    return spread(states + rows + constants, inputs)


@_rule(p.checkpoint)
def _checkpoint(mode: Mode, primals: list[Array], tangents: Tangents, body: Graph) -> Pair:
    if mode is not Mode.REVERSE:
        return push_forward(body, primals, tangents, mode)
    results = apply(p.checkpoint, primals, {"body": body})
    changes = known_by_transpose(_checkpoint_backward, tangents, primals, results, {"body": body})
    return results, _only(changes, varying_outputs(body, present(tangents)))


def _checkpoint_backward(
    cotangents: Tangents, primals: list[Array], varying: Flags, body: Graph
) -> Tangents:
    fresh = [bind(p.barrier, x) if flag else x for x, flag in zip(primals, varying)]
    return pull_back(body, fresh, varying, cotangents)


@_rule(p.custom_vjp)
def _custom_vjp(mode: Mode, primals: list[Array], tangents: Tangents, **params: Any) -> Pair:
    backward = params["backward"]
    counts = params["results"], len(backward.outputs), params["hidden"]
    _, of_arguments, of_hidden, _ = split(tangents, *counts)
    if any(present(of_hidden)):
        raise TypeError(
            "a custom_vjp function closes over a value that is being differentiated, for which "
            "its backward function gives nothing; pass that value as an argument"
        )
    results, residuals = apply(p.custom_vjp, primals, params), split(primals, *counts)[-1]
    if not any(present(of_arguments)):
        return results, [None] * len(results)
    floats = [can_vary(spec_of(x)) for x in results]
    if mode is Mode.REVERSE:
        options = {"backward": backward}
        changes = known_by_transpose(_custom_backward, of_arguments, residuals, results, options)
        return results, _only(changes, floats)
    # The backward function is linear in its cotangents, and its transpose is the derivative.
    at_zero = [zeros(spec_of(x)) for x in results] + residuals
    transposed = pull_back(backward, at_zero, floats + [False] * len(residuals), of_arguments)
    return results, transposed[: len(results)]


def _custom_backward(
    cotangents: Tangents, residuals: list[Array], varying: Flags, backward: Graph
) -> Tangents:
    return replay(backward, [*map(or_zeros, cotangents, backward.input_specs), *residuals])
