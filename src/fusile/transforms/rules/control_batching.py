"""The vmap rules of the primitives that hold graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fusile.dims import Size, decide
from fusile.ir import Graph, Primitive
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, spec_of
from fusile.transforms.batching import GRAPH_RULES, batched_spec, run_batched
from fusile.transforms.graphs import apply, pending_derivatives, split, subgraph
from fusile.transforms.rules.build import (
    batch_size,
    move_axis,
    reshape,
    shape_of,
    where,
    with_batch,
    zeros,
)

Flags: TypeAlias = Sequence[bool]
Results: TypeAlias = tuple[Sequence[Array], Flags]


def _rule(primitive: Primitive) -> Callable[[Any], Any]:
    return lambda function: GRAPH_RULES.setdefault(primitive, function)


def _raised(arrays: Sequence[Array], batched: Flags, wanted: Flags, size: Size) -> list[Array]:
    """The arrays, with the batch axis wherever it is wanted."""
    return [with_batch(x, has or not wants, size) for x, has, wants in zip(arrays, batched, wanted)]


def _batch(graph: Graph, inputs: Flags, size: Size, at_least: Flags = ()) -> tuple[Graph, Flags]:
    """The graph for a batch, and which of its outputs have the batch axis."""
    flags = [*at_least, *[False] * (len(graph.outputs) - len(at_least))]

    def run(items: list[Array]) -> list[Array]:
        outputs, batched = run_batched(graph, items, inputs)
        flags[:] = map(any, zip(flags, batched))
        return _raised(outputs, batched, flags, size)

    specs = [batched_spec(x, size) if flag else x for x, flag in zip(graph.input_specs, inputs)]
    return subgraph(run, specs), flags


def _batch_loop(
    body: Graph, batched: Flags, size: Size, carried: int
) -> tuple[Graph, Flags, Flags]:
    """A loop's body, and which inputs and outputs have the batch axis at some step."""
    inputs = list(batched)
    while True:
        graph, outputs = _batch(body, inputs, size, inputs[:carried])
        if outputs[:carried] == inputs[:carried]:
            return graph, inputs, outputs
        inputs[:carried] = outputs[:carried]


def _by_member(mask: Array, if_true: Array, if_false: Array) -> Array:
    return where(reshape(mask, shape_of(mask) + (1,) * (if_true.ndim - 1)), if_true, if_false)


def _needs_valid_inputs(graph: Graph) -> bool:
    """Whether running it for a member that did not ask could raise, hang or spoil a gradient."""
    harmless = (p.convert, p.power)
    return bool(pending_derivatives()) or any(
        node.primitive.may_fail and (node.primitive not in harmless or node.spec.dtype.kind == "i")
        for node in graph.nodes
    )


def _run_where(graph: Graph, mask: Array, operands: Sequence[Array], batched: Flags) -> list[Array]:
    """A graph's outputs for a batch in which only some members, but at least one, need them."""
    size = shape_of(mask)[0]
    if _needs_valid_inputs(graph) and not decide(size, "=="):
        # The other members repeat the work of the first that does.
        first = bind(p.arg_reduce, mask, axis=0, operator="maximum")
        operands = [
            _by_member(mask, x, bind(p.gather, x, first, axes=(0,))) if flag else x
            for x, flag in zip(operands, batched)
        ]
    return [with_batch(*pair, size) for pair in zip(*run_batched(graph, operands, batched))]


def _branch(graph: Graph, mask: Array, operands: list[Array], batched: Flags) -> Sequence[Array]:
    if not _needs_valid_inputs(graph):
        return _run_where(graph, mask, operands, batched)
    specs = [spec_of(x) for x in (mask, *operands)]
    taken = subgraph(lambda items: _run_where(graph, items[0], items[1:], batched), specs)
    skipped = subgraph(lambda items: [zeros(spec) for spec in taken.output_specs], specs)
    return bind(p.cond, mask.any(), mask, *operands, if_true=taken, if_false=skipped)


@_rule(p.cond)
def _cond(operands: list[Array], batched: Flags, if_true: Graph, if_false: Graph) -> Results:
    flag, *rest = operands
    if batched[0]:
        first = _branch(if_true, flag, rest, batched[1:])
        second = _branch(if_false, ~flag, rest, batched[1:])
        return [_by_member(flag, x, y) for x, y in zip(first, second)], [True] * len(first)
    size = batch_size(operands, batched)
    one, own = _batch(if_true, batched[1:], size)
    other, outputs = _batch(if_false, batched[1:], size, own)
    if outputs != own:
        one, _ = _batch(if_true, batched[1:], size, outputs)
    return bind(p.cond, *operands, if_true=one, if_false=other), outputs


@_rule(p.while_loop)
def _while_loop(operands: list[Array], batched: Flags, condition: Graph, body: Graph) -> Results:
    size, carried = batch_size(operands, batched), len(body.outputs)
    step, inputs, outputs = _batch_loop(body, batched, size, carried)
    test, [members_differ] = _batch(condition, inputs, size)
    if members_differ:
        # Go on while any member does. Those that are done keep their state.
        outputs = [True] * carried
        inputs = [*outputs, *inputs[carried:]]

        def going_on(items: list[Array]) -> Array:
            return run_batched(condition, items, inputs)[0][0]

        def advance(items: list[Array]) -> list[Array]:
            mask = going_on(items)
            states = _run_where(body, mask, items, inputs)
            return [_by_member(mask, new, old) for new, old in zip(states, items)]

        specs = [spec_of(x) for x in _raised(operands, batched, inputs, size)]
        test, step = (
            subgraph(lambda items: [going_on(items).any()], specs),
            subgraph(advance, specs),
        )
    operands = _raised(operands, batched, inputs, size)
    return bind(p.while_loop, *operands, condition=test, body=step), outputs


@_rule(p.scan)
def _scan(operands: list[Array], batched: Flags, body: Graph, **params: Any) -> Results:
    size, carried = batch_size(operands, batched), params["carried"]
    step, inputs, outputs = _batch_loop(body, batched, size, carried)

    def exchange(arrays: Sequence[Array], flags: Flags) -> list[Array]:
        """Swap the batch and the steps, which come first inside the loop."""
        return [move_axis(x, 0, 1) if flag else x for x, flag in zip(arrays, flags)]

    raised = _raised(operands, batched, inputs, size)
    states, arrays, constants = split(raised, carried, params["scanned"])
    arrays = exchange(arrays, inputs[carried:])
    states, stacks = split(bind(p.scan, *states, *arrays, *constants, body=step, **params), carried)
    return states + exchange(stacks, outputs[carried:]), outputs


@_rule(p.checkpoint)
def _checkpoint(operands: list[Array], batched: Flags, body: Graph) -> Results:
    graph, outputs = _batch(body, batched, batch_size(operands, batched))
    return apply(p.checkpoint, operands, {"body": graph}), outputs


@_rule(p.custom_vjp)
def _custom_vjp(
    operands: list[Array], batched: Flags, results: int, hidden: int, backward: Graph
) -> Results:
    # A shared argument is repeated, so that its cotangents are summed after the user's rule.
    size, arguments = batch_size(operands, batched), len(backward.outputs)
    inputs = [True] * (results + arguments) + list(batched[results + arguments :])
    residuals = inputs[results + arguments + hidden :]
    graph, _ = _batch(backward, [True] * results + residuals, size, [True] * arguments)
    params = {"results": results, "hidden": hidden, "backward": graph}
    return apply(p.custom_vjp, _raised(operands, batched, inputs, size), params), [True] * results
