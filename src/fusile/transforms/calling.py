"""Calling a `Graph` as a function.

The graph is replayed under ``jit``. So its type rules see the real sizes before any compiled code
does, whatever file it came from, and the other transforms apply to it as to any function.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fusile.dims import Dim, Size, Symbol, require, solve, substitute, symbols_of
from fusile.ir import Graph, Node, Params, Spec, dtypes, make_spec, replace_sizes, symbols_in
from fusile.ir.text import printable
from fusile.lazy import trees
from fusile.lazy.array import Array, read, spec_of, wrap
from fusile.lazy.tracing import is_tracing, run_graph, trace_function
from fusile.ops.operands import WEAK, as_array, checked_numpy, conform, scalar_array
from fusile.runtime.caches import Cache
from fusile.transforms.graphs import apply
from fusile.transforms.jit import Jitted

# The kinds of dtype that each kind of Python number can be given for.
_ACCEPTS = {bool: "b", int: "iufc", float: "fc", complex: "c"}


class _Callable:
    """What a graph keeps between calls."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names = [
            node.params["name"] or f"input{position}" for position, node in enumerate(graph.inputs)
        ]
        self.checked: Cache[bool] = Cache(256)
        open_axes = frozenset(
            (position, axis)
            for position, spec in enumerate(graph.input_specs)
            for axis, size in enumerate(spec.shape)
            if type(size) is Dim
        )
        self.jitted = Jitted(self.replay, (), open_axes)

    def arrays_for(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        """The arguments of a call as one array for each input."""
        ordered = self._in_order(arguments, named)
        arrays = list(map(self._as_input, self.names, self.graph.input_specs, ordered))
        if not is_tracing():
            key = tuple([(x.shape, x.dtype) for x in arrays])
            if not self.checked.get(key):
                self._sizes_for([make_spec(x.shape, dtypes.as_dtype(x.dtype)) for x in arrays])
                self.checked.put(key, True)
        return arrays

    def __call__(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        outputs = self.jitted(*self.arrays_for(arguments, named))
        if self.graph.structure is None:
            return outputs[0] if len(outputs) == 1 else outputs
        return _put_together(self.graph.structure, iter(outputs))

    def replay(self, *inputs: Any) -> tuple[Array, ...]:
        """Record the graph's operations on these arrays."""
        arrays = [as_array(x) for x in inputs]
        sizes = self._sizes_for([spec_of(x) for x in arrays])
        arrays = [
            conform(x, replace_sizes(spec.shape, sizes))
            for x, spec in zip(arrays, self.graph.input_specs)
        ]
        outputs = run_graph(self.graph, arrays, _apply, sizes=sizes)
        # A fresh copy each, so that writing to one result changes no argument and no other result.
        return tuple(wrap(read(x)) for x in outputs)

    def _explain(self, problem: str) -> str:
        inputs = [f"{name}: {spec}" for name, spec in zip(self.names, self.graph.input_specs)]
        listed = ", ".join(inputs[:20] + ["..."] * (len(inputs) > 20))
        return printable(f"{problem}; the graph takes ({listed})")

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        if len(arguments) == 1 and not named and isinstance(first := arguments[0], dict):
            arguments, named = (), first
        positional = [pair for tree in arguments for pair in leaves_with_paths(tree)]
        if len(positional) > len(self.names):
            raise TypeError(self._explain(f"{len(positional)} inputs are too many"))
        for name, (path, _) in zip(self.names, positional):
            if str in map(type, path) and not f".{name}".endswith(f".{join_name('', path)}"):
                raise TypeError(self._explain(f"{join_name('', path)} stands where {name} belongs"))
        values = [leaf for _, leaf in positional]
        if not named and len(values) == len(self.names):
            return values
        by_name = {
            join_name(str(key), path): leaf
            for key, tree in named.items()
            for path, leaf in leaves_with_paths(tree)
        }
        wanted = self.names[len(values) :]
        for name in sorted(by_name.keys() - set(wanted)):
            problem = "is given twice" if name in self.names else "is not an input"
            raise TypeError(self._explain(f"{name} {problem}"))
        if missing := [name for name in wanted if name not in by_name]:
            raise TypeError(self._explain(f"no value is given for {', '.join(missing[:20])}"))
        return values + [by_name[name] for name in wanted]

    def _as_input(self, name: str, spec: Spec, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray or kind is Array:
            return value
        if kind in WEAK:
            if dtypes.kind(spec.dtype) not in _ACCEPTS[WEAK[kind]]:
                raise TypeError(self._explain(f"{name} cannot be a Python {WEAK[kind].__name__}"))
            return scalar_array(value, spec.dtype) if is_tracing() else np.array(value, spec.dtype)
        if kind is str or hasattr(value, "__array__"):
            return checked_numpy(value)
        raise TypeError(self._explain(f"{name} must be an array, not {kind.__name__}"))

    def _sizes_for(self, specs: Sequence[Spec]) -> dict[Symbol, Size]:
        """The value of each symbol, given the types of the arguments."""
        triples = list(zip(self.names, self.graph.input_specs, specs))
        for name, expected, actual in triples:
            if actual.dtype != expected.dtype:
                problem = f"{name} is {actual}, so cast it to {dtypes.name(expected.dtype)}"
                raise TypeError(self._explain(problem))
            if actual.ndim != expected.ndim:
                problem = f"{name} is {actual}, but must have {expected.ndim} axes"
                raise ValueError(self._explain(problem))
        pairs = [pair for _, a, b in triples for pair in zip(a.shape, b.shape)]
        # What an empty input leaves open, such as `m` in `[n, n * m]`, can be anything.
        sizes = dict.fromkeys(symbols_in(self.graph.input_specs), 0) | solve(pairs)
        for name, expected, actual in triples:
            for size, value in zip(expected.shape, actual.shape):
                symbols = symbols_of(size)
                if not all(symbol.signed or require(sizes[symbol], ">=") for symbol in symbols):
                    raise ValueError(self._explain(f"{name} is {actual}, which is too small"))
                if not require(substitute(size, sizes) - value, "=="):
                    problem = f"{name} is {actual}, but must be {expected}{_where(size, sizes)}"
                    raise ValueError(self._explain(problem))
        for size, relation in self.graph.guards:
            if symbols_of(size) <= sizes.keys() and not require(substitute(size, sizes), relation):
                problem = f"the sizes must meet {size} {relation} 0{_where(size, sizes)}"
                raise ValueError(self._explain(problem))
        return sizes


def _where(size: Size, sizes: dict[Symbol, Size]) -> str:
    values = [f"{symbol} = {sizes[symbol]}" for symbol in sorted(symbols_of(size), key=str)]
    return f", and here {', '.join(values)}" if values else ""


def _apply(node: Node, operands: list[Any], params: Params) -> Any:
    return apply(node.primitive, operands, {name: _retraced(x) for name, x in params.items()})


def _retraced(parameter: Any) -> Any:
    """A parameter whose bodies have been replayed too, so that their bounds are checked as well."""
    if type(parameter) is tuple:
        return tuple([item if type(item) is int else _retraced(item) for item in parameter])
    if type(parameter) is not Graph:
        return parameter
    body = trace_function(
        lambda inputs: run_graph(parameter, inputs, _apply),
        parameter.input_specs,
        names=[node.params["name"] for node in parameter.inputs],
    ).graph
    body.structure = parameter.structure
    return body


def _put_together(structure: Any, leaves: Iterator[Any]) -> Any:
    if type(structure) is str:
        return next(leaves) if structure == "leaf" else None
    kind, *items = structure
    if kind == "dict":
        return {key: _put_together(item, leaves) for key, item in items}
    return (list if kind == "list" else tuple)([_put_together(item, leaves) for item in items])


def leaves_with_paths(tree: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """Each leaf of a tree, after the keys and positions that lead to it."""
    leaves, structure = trees.flatten(tree)
    if structure is None:
        return [((), tree)]
    if type(structure) is int:
        return [((position,), leaf) for position, leaf in enumerate(leaves)]
    return list(zip(structure.paths(), leaves))


def join_name(root: str, path: tuple[Any, ...]) -> str:
    """The name of an input inside an argument, such as ``layers.0.weight``."""
    return ".".join(map(str, (root, *path) if root else path))


def _callable_of(graph: Graph) -> _Callable:
    if "_callable" not in vars(graph):
        vars(graph)["_callable"] = _Callable(graph)
    return vars(graph)["_callable"]


def _call(graph: Graph, /, *arguments: Any, **named: Any) -> Any:
    return _callable_of(graph)(arguments, named)


def _program_for(graph: Graph, /, *arguments: Any, **named: Any) -> Any:
    """The program that a call would run, for `fusile.explain`."""
    function = _callable_of(graph)
    return function.jitted.program_for(*function.arrays_for(arguments, named))


Graph._call, Graph.program_for = _call, _program_for
