"""Checking that a graph is well formed, whoever made it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from fusile.dims import Dim, Guard, Scope, Symbol, linear_in, symbols_of, using_scope
from fusile.dims.effort import limited_effort
from fusile.ir import primitives
from fusile.ir.graph import Graph, Node
from fusile.ir.parameters import check_parameters
from fusile.ir.primitives.creation import MAX_RANK
from fusile.ir.sizes import symbols_in
from fusile.ir.spec import Spec
from fusile.ir.text import printable

MAX_GRAPH_NESTING = 32
# Steps of the size algebra: a fixed allowance, and more for each node.
_EFFORT, _EFFORT_PER_NODE = 1_000_000, 2_000


def verify(graph: Graph) -> None:
    """Raise ``ValueError`` unless the graph is well typed and its inputs settle all its sizes.

    Bounds that depend on symbols cannot be decided here. Calling a graph runs its type rules
    again with the real sizes, which checks those.
    """
    steps = _EFFORT + _EFFORT_PER_NODE * _count_nodes(graph, 0)
    scope = Scope()
    with limited_effort(steps), using_scope(scope):
        _check_graph(graph, input_symbols(graph), scope, is_body=False)


def input_symbols(graph: Graph) -> set[Symbol]:
    """The symbols whose values follow from the shapes of the inputs."""
    pending = {
        size
        for node in graph.inputs
        if type(node.spec) is Spec
        for size in node.spec.shape
        if type(size) is Dim
    }
    known: set[Symbol] = set()
    for _ in range(MAX_RANK):
        unknown = {size: symbols_of(size) - known for size in pending}
        found = {
            symbol
            for size, symbols in unknown.items()
            for symbol in symbols
            if len(symbols) == 1 and linear_in(size, symbol)
        }
        if not found:
            break
        known |= found
        pending = {size for size in pending if not unknown[size] <= found}
    return known


def subgraphs(parameter: Any) -> Iterator[Graph]:
    """The graphs in a parameter, or in a tuple of parameters."""
    if type(parameter) is Graph:
        yield parameter
    elif type(parameter) is tuple:
        for item in parameter:
            if type(item) is not int:
                yield from subgraphs(item)


def _count_nodes(graph: Graph, depth: int) -> int:
    if depth > MAX_GRAPH_NESTING:
        raise ValueError(f"its graphs nest deeper than the limit of {MAX_GRAPH_NESTING}")
    bodies = (body for node in graph.nodes for body in subgraphs(tuple(node.params.values())))
    return len(graph.nodes) + sum(_count_nodes(body, depth + 1) for body in bodies)


def _check_graph(graph: Graph, outside: set[Symbol], scope: Scope, is_body: bool) -> None:
    inputs = set(graph.inputs)
    if len(inputs) < len(graph.inputs) or any(x.primitive is not primitives.input_ for x in inputs):
        raise ValueError("the inputs of a graph must be distinct input nodes")
    own = {symbol for symbol, _ in graph.sizes}
    if len(own) < len(graph.sizes) or not (is_body or own.isdisjoint(outside)):
        raise ValueError("a size is given a value twice")
    # A body may reuse the name of an outer size, which it then cannot see.
    visible = outside - own if own else outside
    for guard in graph.guards:
        _check_guard(guard, visible | own)
        scope.guards[guard] = None
    waiting = list(reversed(graph.sizes))
    checked: set[Node] = set()
    for position, node in enumerate(graph.nodes):
        try:
            if node.primitive is primitives.input_ and node not in inputs:
                raise ValueError("it is not among the inputs of its graph")
            _check_node(node, visible, scope)
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            problem = printable(str(error)[:500])
            raise ValueError(f"node {position} ({node.primitive.name}): {problem}") from None
        checked.add(node)
        while waiting and waiting[-1][1] in checked and len(checked) >= len(inputs):
            symbol, source = waiting.pop()
            if type(symbol) is not Symbol or source.spec != Spec((), "int64"):
                raise ValueError(f"the size {symbol} must come from an int64 scalar")
            visible.add(symbol)
    _check_results(graph, own if is_body else set())


def _check_node(node: Node, visible: set[Symbol], scope: Scope) -> None:
    check_parameters(node.primitive, node.params)
    if node.primitive is not primitives.result and any(
        type(x.spec) is not Spec for x in node.inputs
    ):
        raise ValueError("an operand has several results, and none is picked")
    specs = node.spec if type(node.spec) is tuple else (node.spec,)
    for spec in specs:
        _check_spec(spec)
    if unbound := symbols_in(node) - visible:
        raise ValueError(_unbound(unbound))
    for body in subgraphs(tuple(node.params.values())):
        outer = scope.guards
        scope.guards = ChainMap({}, outer)  # type: ignore[assignment]  # Its own stay inside.
        _check_graph(body, visible, scope, is_body=True)
        scope.guards = outer
    derived = node.primitive.type_rule(*[x.spec for x in node.inputs], **node.params)
    if derived != node.spec:
        raise ValueError(f"its type is given as {node.spec}, but its operands make it {derived}")


def _check_spec(spec: Any) -> None:
    if type(spec) is not Spec:
        raise ValueError("its type is not a shape and a dtype")
    if spec.ndim > MAX_RANK:
        raise ValueError(f"it has {spec.ndim} axes, and the limit is {MAX_RANK}")
    size = spec.dtype.itemsize
    for length in spec.shape:
        if type(length) is int and length < 0:
            raise ValueError(f"{spec} has a negative size")
        size *= (length or 1) if type(length) is int else 1
    if size >= 2**63:
        raise ValueError(f"{spec} is past the limit of 2**63 bytes")
    spec.size  # noqa: B018  # The compiler multiplies this out, so it must be affordable.


def _unbound(symbols: set[Symbol]) -> str:
    names = ", ".join(sorted(map(str, symbols)))
    return (
        f"the size {names} is used, but neither the shape of an input nor an earlier node gives "
        "its value; make it the size of some input's axis"
    )


def _check_guard(guard: Guard, visible: set[Symbol]) -> None:
    if type(guard.size) not in (int, Dim) or guard.relation not in ("==", "!=", ">="):
        raise ValueError("a guard must compare a size with zero by ==, != or >=")
    if unbound := symbols_in(guard.size) - visible:
        raise ValueError(_unbound(unbound))


def _check_results(graph: Graph, private: set[Symbol]) -> None:
    if any(type(spec) is not Spec for spec in graph.output_specs):
        raise ValueError("an output has several results, and none is picked")
    if private and not private.isdisjoint(symbols_in(graph.output_specs)):
        raise ValueError("the shape of a body's result depends on data inside the body")
    if graph.structure is not None and _count_leaves(graph.structure) != len(graph.outputs):
        raise ValueError(f"the structure of the results does not hold {len(graph.outputs)} arrays")


def _count_leaves(structure: Any) -> int:
    match structure:
        case "leaf" | "none":
            return int(structure == "leaf")
        case ("tuple" | "list", *items):
            return sum(map(_count_leaves, items))
        case ("dict", *pairs) if all(type(pair) is tuple and len(pair) == 2 for pair in pairs):
            keys = {key for key, _ in pairs if type(key) in (str, int)}
            if len(keys) == len(pairs):
                return sum(_count_leaves(item) for _, item in pairs)
    raise ValueError("the results must nest in tuples, lists, and dicts with string or int keys")
