"""The one tracing mechanism: run ordinary lazy code on placeholders, and take out a graph."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fusile.dims import Scope, Size, Symbol, as_size, require, symbols_of, using_scope
from fusile.dims import substitute as substitute_size
from fusile.ir import (
    Graph,
    Node,
    Params,
    Spec,
    input_node,
    primitives,
    replace_sizes,
    symbols_in,
    topological_order,
)
from fusile.lazy.array import Array, bind, read, root_of, wrap
from fusile.lazy.values import Value, context, labelled

_RECENT_READS = 8


@dataclasses.dataclass(slots=True)
class Capture:
    """An array from outside a trace, the placeholder it was lifted to, and its value by now."""

    array: Array
    placeholder: Value
    current: Value


class Origin(NamedTuple):
    """What a traced value depends on."""

    # On no argument and no open size.
    is_constant: bool
    # Only on those that have examples.
    has_example: bool
    # Smoothly on an argument that is differentiated.
    carries_gradient: bool


class Trace:
    """The state of one traced call.

    ``examples`` gives, for some placeholders, the outside array that it stands for; Python may
    branch on whatever follows from those. ``on_example`` is told each one that was relied on.
    """

    def __init__(self, scope: Scope | None = None, sees_captures: bool = True) -> None:
        self.parent = context.trace
        self.scope: Scope = scope or (self.parent.scope if self.parent else Scope())
        self.sees_captures = sees_captures
        self.captures: dict[int, Capture] = {}
        self.examples: dict[Value, Array] = {}
        self.on_example: Callable[[Value], None] = lambda placeholder: None
        self.differentiated: set[Value] = set()
        self.sizes: list[tuple[Symbol, Value]] = []
        self.has_returned = False
        # Under `vmap`: the array that stands for the example's number, and how many there are.
        self.batch: tuple[Array, Any] | None = None
        # Under `grad`: by id, the floats that were read out of varying arrays, each with its line.
        self.read_out: dict[int, tuple[float, str]] = {}
        # By id, the stand-ins for Python floats that have been used, each with its value.
        self.floats: dict[int, tuple[Any, Value]] = {}
        self.origins: dict[Value, Origin] = {}
        # For each of the last values that Python read: examples for those then still in use.
        self.recent_examples: deque[dict[Value, Array]] = deque(maxlen=_RECENT_READS)

    def is_over(self) -> bool:
        """Whether the traced call and all that enclose it have ended."""
        return self.has_returned and (self.parent is None or self.parent.is_over())

    def is_inside(self, other: Trace) -> bool:
        """Whether ``other`` is this trace or encloses it."""
        return self is other or (self.parent is not None and self.parent.is_inside(other))

    def placeholder(self, spec: Spec, name: str = "") -> Value:
        """A new argument."""
        return Value(primitives.input_, (), {"spec": spec, "name": name}, spec, self)

    def capture(self, root: Array) -> Capture:
        """Lift an outside array to an argument, once."""
        if id(root) not in self.captures:
            placeholder = self.placeholder(root._spec)
            self.captures[id(root)] = Capture(root, placeholder, placeholder)
            if self.sees_captures:
                self.examples[placeholder] = root
        return self.captures[id(root)]

    def _sizes_in_use(self, outputs: Sequence[Value]) -> list[tuple[Symbol, Value]]:
        """The sizes from data that something needs. Each of them cuts the program in two."""
        values = topological_order([*outputs, *(x for _, x in self.sizes)], lambda x: x.inputs)
        used = symbols_in([(x.spec, *x.params.values()) for x in values])
        used |= symbols_in([guard.size for guard in self.scope.guards])
        return [(symbol, x) for symbol, x in self.sizes if symbol in used]

    def graph(self, inputs: Sequence[Value], outputs: Sequence[Value], sizes: bool = True) -> Graph:
        """The graph between values of this trace."""
        bound = self._sizes_in_use(outputs) if sizes and self.sizes else []
        nodes = {x: input_node(x.spec) for x in inputs if x.primitive is not primitives.input_}
        for value in topological_order(
            [*inputs, *(x for _, x in bound), *outputs], lambda x: () if x in nodes else x.inputs
        ):
            if value not in nodes:
                operands = [nodes[x] for x in value.inputs]
                nodes[value] = Node(
                    value.primitive, operands, value.params, value.spec, value.source
                )
        # Conditions on sizes that this graph finds belong to it; the rest, to the outermost trace.
        own = {symbol for symbol, _ in bound}
        guards = [
            guard for guard in self.scope.guards if not own.isdisjoint(symbols_of(guard.size))
        ]
        for guard in guards:
            del self.scope.guards[guard]
        return Graph(
            [nodes[x] for x in inputs],
            [nodes[x] for x in outputs],
            guards=guards,
            sizes=[(symbol, nodes[x]) for symbol, x in bound],
        )


@contextmanager
def entering(trace: Trace | None) -> Iterator[None]:
    """Record into ``trace`` inside the block, or lazily if it is None."""
    outer, context.trace = context.trace, trace
    try:
        with using_scope(trace.scope if trace else None):
            yield
    finally:
        context.trace = outer


def is_tracing() -> bool:
    """Whether this thread is inside a traced function."""
    return context.trace is not None


def batches_sharing(array: Array) -> Iterator[tuple[Array, Any]]:
    """The `Trace.batch` of each running ``vmap`` whose examples share an array, innermost first."""
    trace = context.trace
    while trace is not None and trace is not root_of(array)._value.trace:
        if trace.batch:
            yield trace.batch
        trace = trace.parent


def watch(getter: Callable[[], Any]) -> Any:
    """Read Python state, such as a layer's mode, so that ``jit`` traces again when it changes."""
    state = getter()
    if context.trace is not None:
        context.trace.scope.checks.append((lambda values: getter(), state))
    return state


class Traced(NamedTuple):
    """A traced call.

    The graph takes the arguments and then the ``captured`` arrays. It returns the function's
    results, and then the final value of each of its inputs at the positions ``written``.
    """

    graph: Graph
    captured: list[Array]
    written: list[int]


def trace_function(
    function: Callable[[list[Array]], Sequence[Array]],
    specs: Sequence[Spec],
    *,
    examples: Sequence[Array | None] = (),
    differentiated: bool = False,
    names: Sequence[str] = (),
    trace: Trace | None = None,
) -> Traced:
    """Run ``function`` on placeholders, and return what it recorded.

    With ``examples``, Python can branch on values wherever it could on the examples themselves.
    ``differentiated`` makes it an error to turn a float that depends on an argument into a Python
    or NumPy value, since its derivative would be lost silently.
    """
    trace = trace or Trace()
    labels = [*names, *[""] * (len(specs) - len(names))]
    inputs = [trace.placeholder(spec, name) for spec, name in zip(specs, labels)]
    trace.examples.update(
        {x: example for x, example in zip(inputs, examples) if example is not None}
    )
    trace.differentiated = set(inputs) if differentiated else set()
    arguments = [wrap(x) for x in inputs]
    try:
        with entering(trace):
            outputs = [read(array) for array in function(list(arguments))]
    finally:
        trace.has_returned = True
    captures = list(trace.captures.values())
    finals = [array._value for array in arguments] + [capture.current for capture in captures]
    inputs += [capture.placeholder for capture in captures]
    written = [position for position, x in enumerate(inputs) if finals[position] is not x]
    graph = trace.graph(inputs, outputs + [finals[position] for position in written])
    # Placeholders refer back to the trace; that cycle must not keep arrays alive.
    trace.captures.clear()
    trace.examples.clear()
    trace.floats.clear()
    trace.origins.clear()
    trace.recent_examples.clear()
    return Traced(graph, [capture.array for capture in captures], written)


def apply_node(node: Node, operands: list[Any], params: Params) -> Any:
    """Record a node's operation on arrays."""
    return bind(node.primitive, *operands, **params)


def run_graph(
    graph: Graph,
    inputs: Sequence[Any],
    apply: Callable[[Node, list[Any], Params], Any] = apply_node,
    *,
    sizes: Mapping[Symbol, Size] | None = None,
    primal: Callable[[Any], Array] = lambda item: item,
) -> list[Any]:
    """Replay a graph where the caller is: lazily, or into the current trace.

    ``apply(node, operands, params)`` gives each node's result, or a tuple of them. Transforms pass
    their own, with items of their own in place of arrays; ``primal`` then gives the array in an
    item. ``sizes`` replaces the graph's symbols.
    """
    from fusile.lazy.concrete import data_size

    known = dict(sizes or {})
    found: dict[Node, list[Symbol]] = {}
    for symbol, node in graph.sizes:
        found.setdefault(node, []).append(symbol)
    unknown = {symbol for symbol, _ in graph.sizes}
    pending = _check_guards(graph.guards, known, unknown)
    items = dict(zip(graph.inputs, inputs, strict=True))
    last_use = {x: node for node in graph.nodes for x in node.inputs}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if node.primitive is primitives.result:
            items[node] = items[node.inputs[0]][node.params["index"]]
        elif node.primitive is not primitives.input_:
            params = replace_sizes(node.params, known) if known else node.params
            with labelled(node.source):
                items[node] = apply(node, [items[x] for x in node.inputs], params)
        for symbol in found.get(node, ()):
            known[symbol] = as_size(data_size(primal(items[node]), signed=symbol.signed))
            unknown.discard(symbol)
            pending = _check_guards(pending, known, unknown)
        for x in node.inputs:
            if last_use[x] is node and x not in outputs:
                items.pop(x, None)
    return [items[node] for node in graph.outputs]


def _check_guards(
    guards: Sequence[Any], known: dict[Symbol, Size], unknown: set[Symbol]
) -> list[Any]:
    """Require the guards whose symbols are known, and return the others."""
    for guard in guards:
        ready = unknown.isdisjoint(symbols_of(guard.size))
        if ready and not require(substitute_size(guard.size, known), guard.relation):
            used = sorted(symbols_of(guard.size) & known.keys(), key=str)
            values = ", ".join(f"{symbol} = {known[symbol]}" for symbol in used)
            raise ValueError(
                f"the graph needs sizes with {guard}, but {values}; pass arrays that meet this, "
                "or capture the function again with these sizes"
            )
    return [guard for guard in guards if not unknown.isdisjoint(symbols_of(guard.size))]
