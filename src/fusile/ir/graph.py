"""Nodes, and the graphs that they form."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from fusile.dims import Guard, Symbol
from fusile.ir import primitives
from fusile.ir.primitive import Primitive
from fusile.ir.spec import Spec
from fusile.locks import fork_safe_import

T = TypeVar("T")
Params = Mapping[str, Any]


class Node:
    """One use of a primitive. It never changes once made.

    ``spec`` is a tuple where the primitive has several results; ``result`` nodes pick them out.
    ``source`` says where the user wrote it, and plays no part in comparisons.
    """

    __slots__ = ("inputs", "params", "primitive", "source", "spec")
    spec: Any

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Node],
        params: Params,
        spec: Any = None,
        source: str | None = None,
    ) -> None:
        self.primitive, self.inputs, self.params = primitive, tuple(inputs), params
        self.spec = spec or primitive.type_rule(*[node.spec for node in inputs], **params)
        self.source = source

    def __repr__(self) -> str:
        return f"<{self.primitive.name}: {self.spec}>"


def input_node(spec: Spec, name: str = "") -> Node:
    """A new argument for a graph."""
    return Node(primitives.input_, (), {"spec": spec, "name": name}, spec)


def topological_order(roots: Iterable[T], inputs_of: Callable[[T], Sequence[T]]) -> list[T]:
    """Everything reachable from the roots, once each, inputs first. It does not recurse."""
    order: list[T] = []
    seen: set[T] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(inputs_of(root)))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(inputs_of(child))))
                    break
            else:
                order.append(stack.pop()[0])
    return order


class Graph:
    """A typed program from input arrays to output arrays, with symbolic sizes.

    Get one from `fusile.capture` or `fusile.load_graph`. Call it as a function, print it, compare
    it with ``==`` (by structure), or save it.
    """

    # `fusile.transforms` sets these: running a graph needs the layers above this one.
    _call: ClassVar[Callable[..., Any]]
    program_for: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        *,
        guards: Sequence[Guard] = (),
        sizes: Sequence[tuple[Symbol, Node]] = (),
        structure: Any = None,
    ) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        # Conditions that the sizes must meet.
        self.guards = tuple(guards)
        # Sizes that depend on data, in the order they become known, each from a 0-d int64 node.
        self.sizes = tuple(sizes)
        # How the outputs nest: "leaf", "none", ("tuple" or "list", *items) or ("dict", *pairs).
        self.structure = structure

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Every node, after its inputs and after the nodes that give the sizes it uses."""
        roots = (*self.inputs, *(node for _, node in self.sizes), *self.outputs)
        return topological_order(roots, lambda node: node.inputs)

    @property
    def input_specs(self) -> tuple[Spec, ...]:
        """The type of each input."""
        return tuple(node.spec for node in self.inputs)

    @property
    def output_specs(self) -> tuple[Spec, ...]:
        """The type of each output."""
        return tuple(node.spec for node in self.outputs)

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        number = {node: index for index, node in enumerate(self.nodes)}
        return (
            tuple(
                (node.primitive, tuple(number[x] for x in node.inputs), params_key(node.params))
                for node in self.nodes
            ),
            tuple(number[node] for node in self.outputs),
            tuple((symbol, number[node]) for symbol, node in self.sizes),
            frozenset(self.guards),
            self.structure,
        )

    @functools.cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Graph and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """Run the graph, compiled. NumPy arrays in give NumPy arrays out."""
        return Graph._call(self, *arguments, **named)

    def __str__(self) -> str:
        from fusile.ir.text import to_text

        return to_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.input_specs} -> {self.output_specs}, {len(self.nodes)} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        files = fork_safe_import("fusile.ir.file")
        return files.from_bytes, (files.to_bytes(self),)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        from fusile.ir.text import to_dot

        return to_dot(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and its constants to a file. A failed save leaves the old file whole."""
        fork_safe_import("fusile.ir.file").save_graph(self, path)


def params_key(params: Params) -> tuple[Any, ...]:
    """Parameters in a form that can be hashed."""
    return tuple(sorted([(name, _by_bits(x)) for name, x in params.items()])) if params else ()


def _by_bits(parameter: Any) -> Any:
    """Python equates the two zeros, and no NaN with itself."""
    if type(parameter) is tuple and float in map(type, parameter):
        return tuple(map(_by_bits, parameter))
    return (float, parameter.hex()) if type(parameter) is float else parameter


def rewrite(graph: Graph, replace: Callable[[Node, list[Node]], Node | None]) -> Graph:
    """A new graph from ``replace(node, new inputs)``, where None keeps the node as it is."""
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        inputs = [new[x] for x in node.inputs]
        new[node] = replace(node, inputs) or with_inputs(node, inputs)
    return Graph(
        [new[node] for node in graph.inputs],
        [new[node] for node in graph.outputs],
        guards=graph.guards,
        sizes=[(symbol, new[node]) for symbol, node in graph.sizes],
        structure=graph.structure,
    )


def with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    """The same operation on other inputs of the same types."""
    if tuple(inputs) == node.inputs:
        return node
    return Node(node.primitive, inputs, node.params, node.spec, node.source)
