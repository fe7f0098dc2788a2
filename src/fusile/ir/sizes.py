"""Finding and replacing the symbolic sizes inside specs, parameters and graphs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fusile.dims import Dim, Guard, Size, Symbol, SymbolicInt, substitute, symbolic, symbols_of
from fusile.ir.graph import Graph, Node, rewrite
from fusile.ir.spec import Literal, Spec, make_spec


def replace_sizes(value: Any, replacements: Mapping[Symbol, Size]) -> Any:
    """A size, spec, parameter or graph with symbols replaced."""
    kind = type(value)
    if kind is Dim:
        return substitute(value, replacements)
    if kind is tuple:
        return tuple([replace_sizes(item, replacements) for item in value])
    if kind is dict:
        return {key: replace_sizes(item, replacements) for key, item in value.items()}
    if kind is Spec:
        return make_spec(replace_sizes(value.shape, replacements), value.dtype)
    if kind is Literal and value.dtype.kind == "O":
        array = value.array.copy()
        for index, item in np.ndenumerate(array):
            if type(item) is SymbolicInt:
                array[index] = symbolic(substitute(item.dim, replacements))
        return Literal(array)
    return _replace_in_graph(value, replacements) if kind is Graph else value


def _replace_in_graph(graph: Graph, replacements: Mapping[Symbol, Size]) -> Graph:
    # The sizes that a graph finds for itself are not replaced, and must not clash with new ones.
    own = {symbol: symbol for symbol, _ in graph.sizes}
    if own:
        incoming = symbols_in(list(replacements.values()))
        taken = incoming | own.keys() | symbols_in(graph)
        for symbol in sorted(incoming & own.keys(), key=str):
            while own[symbol] in taken:
                own[symbol] = Symbol(own[symbol].name + "'", symbol.signed)
            taken.add(own[symbol])
        replacements = {**replacements, **{old: new.dim for old, new in own.items()}}

    def replace(node: Node, inputs: list[Node]) -> Node:
        params = replace_sizes(node.params, replacements)
        return Node(
            node.primitive, inputs, params, replace_sizes(node.spec, replacements), node.source
        )

    replaced = rewrite(graph, replace)
    replaced.sizes = tuple((own[symbol], node) for symbol, node in replaced.sizes)
    guards = (Guard(substitute(size, replacements), relation) for size, relation in graph.guards)
    replaced.guards = tuple(dict.fromkeys(guard for guard in guards if not guard.proved()))
    return replaced


def symbols_in(value: Any) -> set[Symbol]:
    """The symbols that a size, spec, parameter, node or graph needs from outside."""
    kind = type(value)
    if kind is Dim:
        return set(symbols_of(value))
    if kind is Graph:
        found = symbols_in([*value.nodes, *(guard.size for guard in value.guards)])
        return found - {symbol for symbol, _ in value.sizes}
    if kind is Node:
        value = (value.spec, *value.params.values())
    elif kind is Spec:
        value = value.shape
    elif kind is Literal and value.dtype.kind == "O":
        value = [item.dim for item in value.array.flat if type(item) is SymbolicInt]
    elif kind is not tuple and kind is not list:
        return set()
    return set().union(*[symbols_in(item) for item in value if type(item) is not int])
