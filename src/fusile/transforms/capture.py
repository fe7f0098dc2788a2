"""``capture``: a function as a `Graph` that can be read, compared, saved and called."""

from __future__ import annotations

import dataclasses
import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusile.dims import Scope, SymbolicFloat, TraceError
from fusile.ir import Graph, Literal, Node, Spec, primitives, rewrite, symbols_in
from fusile.ir.verify import input_symbols
from fusile.lazy import trees
from fusile.lazy.array import Array
from fusile.lazy.concrete import data_size, stored_data
from fusile.lazy.tracing import Trace, Traced, entering, trace_function
from fusile.ops.numpy.swapping import numpy_stand_in
from fusile.ops.operands import WEAK, as_array, checked_numpy
from fusile.runtime import buffers
from fusile.runtime.counters import totals
from fusile.transforms.calling import join_name, leaves_with_paths
from fusile.transforms.graphs import more_derivatives

_FIX_IT = "fix its value first, with functools.partial or a lambda"


def capture(f: Callable[..., Any], /, *arguments: Any, **named: Any) -> Graph:
    """Trace a function into a graph, without running it.

    Each argument is a `Spec`, an example array, a Python number, or nested tuples, lists and dicts
    of those. An example gives fixed sizes; a `Spec` can name the sizes that vary. A number becomes
    a 0-d input. Arrays that ``f`` closes over become constants, with the values they have now.

    >>> graph = capture(lambda x: (x * x).sum(axis=1), Spec(("n", 3), "float64"))
    >>> graph(np.ones((2, 3)))
    array([3., 3.])
    """
    if not callable(f):
        raise TypeError(f"capture takes a function, not {type(f).__name__}")
    parameters = _parameter_names(f, len(arguments), named)
    given = [*arguments, *(named[name] for name in parameters[len(arguments) :])]
    is_one_dict = len(given) == 1 and type(given[0]) is dict
    if is_one_dict:
        # Its keys name the inputs, in the order written, where other dicts are sorted.
        given = [OrderedDict(given[0])]
    flat = [trees.flatten(tree) for tree in given]
    leaves = [leaf for items, _ in flat for leaf in items]
    names = _input_names(parameters, given)
    specs = [_spec_of(leaf, name) for leaf, name in zip(leaves, names)]
    structures = []

    def flat_function(placeholders: list[Array]) -> list[Array]:
        stand_ins = map(_stand_in, range(len(leaves)), leaves, placeholders)
        values = [trees.unflatten(form, [next(stand_ins) for _ in items]) for items, form in flat]
        values = [dict(values[0])] if is_one_dict else values
        keywords = dict(zip(parameters[len(arguments) :], values[len(arguments) :]))
        outputs: list[Array] = []
        with numpy_stand_in(f, *values):
            results = f(*values[: len(arguments)], **keywords)
        structures.append(_take_apart(results, outputs))
        return outputs

    totals.traces += 1
    scope = Scope()
    # The graph may be differentiated later, so it keeps custom derivatives and checkpoints.
    with entering(None), more_derivatives(1):
        try:
            traced = trace_function(flat_function, specs, names=names, trace=Trace(scope))
        except TraceError as error:
            if numbers := [name for name, leaf in zip(names, leaves) if type(leaf) in WEAK]:
                error.args = (
                    f"{error} capture makes the number {' and '.join(numbers)} an input of the "
                    f"graph; if Python needs it, {_FIX_IT}.",
                )
            raise
        _refuse_writes(traced, names)
        graph = _with_constants(traced)
    graph.guards = (*scope.guards, *graph.guards)
    graph.structure = structures[0]
    _check_sizes_are_given(graph)
    return graph


def _parameter_names(f: Callable[..., Any], positional: int, named: Mapping[str, Any]) -> list[str]:
    """A name for each positional argument, and then the keywords in the function's own order."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL][:positional]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "input")
    names += [f"{rest}{index}" for index in range(positional - len(names))]
    order = {parameter.name: index for index, parameter in enumerate(parameters)}
    return names + sorted(named, key=lambda name: order.get(name, len(order)))


def _input_names(parameters: list[str], given: list[Any]) -> list[str]:
    if len(given) == 1 and isinstance(given[0], dict):
        parameters = [""]  # The keys say it all, and the same dict can then call the graph.
    names = [
        join_name(parameter, path)
        for parameter, tree in zip(parameters, given)
        for path, _ in leaves_with_paths(tree)
    ]
    if len(set(names)) < len(names):
        raise ValueError(f"capture needs a distinct name for each input, but they are {names}")
    return names


def _spec_of(leaf: Any, name: str) -> Spec:
    kind = type(leaf)
    if kind is Spec:
        return leaf
    if kind in WEAK and kind is not complex:
        return Spec((), WEAK[kind])
    if kind is not Array and not isinstance(leaf, np.ndarray | np.generic):
        raise TypeError(
            f"capture takes Specs, arrays and real numbers, but {name} is a {kind.__name__}; "
            f"pass an array, or {_FIX_IT}"
        )
    array = leaf if kind is Array else checked_numpy(leaf)
    return Spec(map(int, array.shape), array.dtype)


def _stand_in(position: int, leaf: Any, placeholder: Array) -> Any:
    """What the function sees. A number stays weak, so that it does not widen a float32 array."""
    kind = WEAK.get(type(leaf))
    if kind is float:
        return SymbolicFloat("argument", position, placeholder)
    if kind is int:
        return data_size(placeholder, signed=True)
    placeholder._scalar = kind is bool or isinstance(leaf, np.generic)
    return placeholder


def _take_apart(result: Any, outputs: list[Array]) -> Any:
    """Append the arrays in a result to ``outputs``, and return how they nest."""
    if result is None:
        return "none"
    if type(result) in WEAK or isinstance(result, Array | np.ndarray | np.generic):
        outputs.append(as_array(result))
        return "leaf"
    if isinstance(result, tuple | list):
        kind = "list" if isinstance(result, list) else "tuple"
        return (kind, *[_take_apart(item, outputs) for item in result])
    if dataclasses.is_dataclass(result):
        result = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    if isinstance(result, Mapping) and all(type(key) in (str, int) for key in result):
        return ("dict", *[(key, _take_apart(item, outputs)) for key, item in result.items()])
    raise TypeError(
        f"a graph cannot return a {type(result).__name__}; return arrays and numbers, nested in "
        "tuples, lists, and dicts with string or int keys"
    )


def _refuse_writes(traced: Traced, names: list[str]) -> None:
    for position in traced.written:
        if position < len(names):
            raise TraceError(
                f"the function writes to its argument {names[position]}, but a graph only returns "
                "values; write to a copy and return that, or use fx.jit, which passes writes on"
            )
        raise TraceError(
            f"the function writes to a {traced.graph.inputs[position].spec} array from outside it, "
            "as a random generator or a layer in training mode does, but a graph keeps no state; "
            "pass the state in and return the new one, or use fx.jit, which passes writes on"
        )


def _with_constants(traced: Traced) -> Graph:
    """The graph with the arrays that the function closed over as constants."""
    count = len(traced.graph.inputs) - len(traced.captured)
    captured = dict(zip(traced.graph.inputs[count:], traced.captured))

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if (array := captured.get(node)) is None:
            return None
        # Holding the data keeps it from being updated in place, unless NumPy shares it.
        data = stored_data(array)
        data = buffers.dense(data) if array._shared is None else buffers.copy_of(data)
        return Node(primitives.constant, (), {"value": Literal(data)})

    graph = rewrite(traced.graph, replace)
    return Graph(graph.inputs[:count], graph.outputs, guards=graph.guards, sizes=graph.sizes)


def _check_sizes_are_given(graph: Graph) -> None:
    if unknown := symbols_in(graph) - input_symbols(graph):
        raise ValueError(
            f"the size {', '.join(sorted(map(str, unknown)))} cannot be worked out from the inputs "
            f"{graph.input_specs}; make it the size of an axis, alone or as in 2 * dim('n') + 1"
        )
