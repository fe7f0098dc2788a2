"""Making and replaying the graphs that transforms work on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusile.ir import Graph, Node, Params, Primitive, Spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind
from fusile.lazy.tracing import run_graph, trace_function


class _Pending(threading.local):
    derivatives = 0


_pending = _Pending()


def pending_derivatives() -> int:
    """How many derivatives will be taken of what this thread records now."""
    return _pending.derivatives


@contextmanager
def more_derivatives(change: int) -> Iterator[None]:
    """Change `pending_derivatives` inside the block."""
    _pending.derivatives += change
    try:
        yield
    finally:
        _pending.derivatives -= change


def apply(primitive: Primitive, operands: Sequence[Array], params: Params) -> Any:
    """Like `bind`, but drops a note for derivatives once none is left to read it."""
    if primitive is p.custom_vjp and not _pending.derivatives:
        return tuple(operands[: params["results"]])
    if primitive is p.checkpoint and not _pending.derivatives:
        return tuple(replay(params["body"], operands))
    return bind(primitive, *operands, **params)


def replay(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Record a graph's operations where the caller is."""

    def apply_node(node: Node, operands: list[Array], params: Params) -> Any:
        return apply(node.primitive, operands, params)

    return run_graph(graph, inputs, apply_node)


def subgraph(function: Callable[[list[Array]], Sequence[Array]], specs: Sequence[Spec]) -> Graph:
    """The closed graph of a function that uses no arrays but its arguments."""
    graph, captured, written = trace_function(function, specs)
    if captured or written:
        raise TypeError(
            "a rule that runs inside control flow writes to an operand or closes over a fusile "
            "array; keep its constants as NumPy arrays, and write only to copies"
        )
    return graph


def split(items: Sequence[Any], *counts: int) -> list[list[Any]]:
    """Consecutive parts of these lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(list(items[start : start + count]))
        start += count
    return [*parts, list(items[start:])]


def chosen(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    """The items whose flag is set."""
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def spread(items: Sequence[Any], flags: Sequence[bool]) -> list[Any]:
    """Undo `chosen`, with None where a flag is not set."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]


def present(items: Sequence[Any]) -> list[bool]:
    """Which items are not None."""
    return [item is not None for item in items]
