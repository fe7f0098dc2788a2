"""A loaded ONNX model."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fusile.dims import TraceError
from fusile.ir import Graph, Spec
from fusile.lazy import trees
from fusile.lazy.array import Array, read, wrap
from fusile.lazy.concrete import eval
from fusile.lazy.tracing import is_tracing, watch
from fusile.onnx import rewrites, values
from fusile.onnx.announcing import announce
from fusile.onnx.compiled import CompiledCall, as_item
from fusile.onnx.errors import InputError, ModelError, UnsupportedError, printable
from fusile.onnx.files import Source, read_model
from fusile.onnx.inputs import check_inputs, described, expectation, unify_sizes, unknown_name
from fusile.onnx.interpreter import Frame, Library
from fusile.onnx.structure import Body, Node, Parser, Port, qualified, read_opsets
from fusile.onnx.support import find_unsupported
from fusile.onnx.weights import Weights
from fusile.runtime.backend import current_backend
from fusile.runtime.caches import Cache
from fusile.runtime.collector import no_collections
from fusile.transforms.capture import capture


@no_collections()
def load(source: Source, *, strict: bool = True) -> Model:
    """Read an ONNX model from a path, from bytes or from an ``onnx.ModelProto``.

    Args:
        source: The model. Its external data must lie in the folder of its path.
        strict: Refuse unsupported operators now, and require axes of the same name to have the same
            size. Turn it off to look inside any model, or to run one whose axes are misnamed.

    Raises:
        ModelError: The file is damaged or is no ONNX model.
        UnsupportedError: With every operator and dtype of the model that fusile lacks.
    """
    proto, tensors = read_model(source, announce)
    opsets = read_opsets(proto.opset_import)
    parser = Parser(opsets, tensors)
    graph = parser.graph(proto.graph)
    if graph.captured:
        raise ModelError(f"the model reads the value {graph.captured[0]!r}, which nothing computes")
    functions = {
        qualified(x.domain, x.name, x.overload): parser.function(x) for x in proto.functions
    }
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    model = Model(graph, Library(opsets, functions), metadata, strict)
    if strict:
        model._require_support()
    return model


class Model:
    """An ONNX model as a function from named arrays to named arrays. Get one from `load`.

    A call compiles the model once for all sizes of its open axes. It is an ordinary fusile
    function, so `fusile.grad`, `fusile.vmap` and `fusile.jit` apply to code that calls it.

    Attributes:
        inputs: The inputs that a call must give, by name, each with its ``dtype`` and ``shape``.
        outputs: The same for the outputs.
        weights: The initializers as read-only NumPy arrays. Assign to a name to replace one.
        opsets: The version of each operator set.
        metadata: The file's own keys and values.
        unsupported: Every operator and dtype in the model that fusile lacks.
    """

    __module__ = "fusile.onnx"

    def __init__(
        self, graph: Body, library: Library, metadata: dict[str, str], strict: bool
    ) -> None:
        self._graph, self._library, self._strict = graph, library, strict
        self._ports = {port.name: port for port in graph.inputs}
        self._calls: Cache[CompiledCall] = Cache(16)
        self._revision = 0
        self.inputs = {name: x for name, x in self._ports.items() if name not in graph.constants}
        self.outputs = {port.name: port for port in graph.outputs}
        self.weights = Weights(graph.constants)
        self.opsets, self.metadata = dict(library.opsets), metadata
        self.unsupported = find_unsupported(graph, library.functions)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{printable(name)}: {port}" for name, port in ports.items())
            for ports in (self.inputs, self.outputs)
        )
        return f"<Model ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        library = Library(self._library.opsets, self._library.functions)
        return Model, (self._graph, library, self.metadata, self._strict)

    @property
    def nodes(self) -> list[Node]:
        """The main graph's nodes in order, each with ``op``, ``name``, ``inputs``, ``outputs``."""
        return list(self._graph.nodes)

    @property
    def op_counts(self) -> Counter[str]:
        """How often each operator occurs, nested graphs included."""
        return Counter(node.op for node in self._graph.walk())

    def __call__(
        self,
        inputs: Mapping[str, Any] | None = None,
        /,
        *,
        outputs: Sequence[str] | None = None,
        weights: Mapping[str, Any] | None = None,
        **named: Any,
    ) -> dict[str, Any]:
        """Run the model. NumPy arrays in give NumPy arrays out; fusile arrays give fusile arrays.

        Args:
            inputs: The arrays by name; keywords work too. A sequence is a list of arrays.
            outputs: The values to return in place of the model's outputs. Any node's will do.
            weights: Arrays that stand in for some weights in this call, as `fusile.grad` needs.

        Returns:
            The outputs by name, in the model's order.
        """
        given, names = self._prepare(inputs, named, outputs, weights)
        if is_tracing() or not current_backend().computes:
            watch(lambda: self.weights.revision)
            results = self._run(names, {name: as_item(x) for name, x in given.items()})
            return dict(zip(names, results))
        results = self._explained(self._compiled(given, names), given)
        kinds = set(map(type, given.values()))
        if Array in kinds or (list in kinds and Array in map(type, trees.flatten(given)[0])):
            return dict(zip(names, map(_as_fusile, results)))
        if not all(type(result) is np.ndarray for result in results):
            eval(results)
            results = tuple(map(_as_numpy, results))
        return dict(zip(names, results))

    def program_for(self, inputs: Mapping[str, Any]) -> Any:
        """The program that a call would run, and the values of its symbols."""
        given, names = self._prepare(inputs, {}, None, None)
        return self._explained(self._compiled(given, names).program_for, given)

    def to_graph(self, inputs: Mapping[str, Any] | None = None) -> Graph:
        """The model with its weights as a `fusile.Graph`, which runs without the onnx package.

        Axes that the file names or leaves open stay open. ``inputs`` gives a `fusile.Spec` or an
        example array for any input that should have other sizes, or whose rank the file omits.
        A graph keeps no state, so it draws the same random numbers on every call.
        """
        specs = dict(inputs or {})
        for name in specs.keys() - self._ports.keys():
            raise InputError(unknown_name("input", name, self._ports))
        declared = _declared_specs([x for name, x in self.inputs.items() if name not in specs])
        specs = {name: (specs | declared)[name] for name in self._ports if name in specs | declared}
        return capture(lambda arrays: self._restarted()(arrays), specs)

    def _restarted(self) -> Model:
        """A twin with the same weights, whose random numbers start from fixed seeds."""
        return Model(self._graph, self._library.restarted(self._graph), self.metadata, self._strict)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_graph` to a file for `fusile.load_graph`."""
        self.to_graph().save(path)

    def _require_support(self) -> None:
        if self.unsupported:
            raise UnsupportedError(
                f"the model uses what fusile does not support: {', '.join(self.unsupported)}"
            )

    def _explained(self, function: Callable[[dict[str, Any]], Any], given: dict[str, Any]) -> Any:
        """Call a function; if a node rejects its operands, blame the inputs or the model."""
        try:
            return function(given)
        except (ValueError, TypeError, ArithmeticError) as error:
            if not hasattr(error, "node") or isinstance(error, ModelError | TraceError):
                raise
            if not isinstance(error, ValueError):
                raise ModelError(f"the model is malformed at its {error}") from error
            # Traced sizes have made-up names, so show the real ones.
            expected = expectation(list(self.inputs.values()))
            raise InputError(f"{error}; the inputs were {described(given)}\n{expected}") from error

    def _prepare(
        self, inputs: Any, named: dict[str, Any], outputs: Any, weights: Any
    ) -> tuple[dict[str, Any], tuple[str, ...]]:
        self._require_support()
        if type(inputs) is not dict and not isinstance(inputs, Mapping | None):
            raise InputError(
                f"pass the inputs as a dict by name, not as {type(inputs).__name__}\n"
                + expectation(list(self.inputs.values()))
            )
        given = {**(inputs or {}), **named}
        given = check_inputs(given, self._ports, self._graph.constants, self._strict)
        if weights:
            given |= self.weights.checked(weights)
        if outputs is None:
            return given, tuple(self.outputs)
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        for name in names:
            if name not in self._value_names:
                raise InputError(unknown_name("value", name, self._value_names))
        return given, names

    @functools.cached_property
    def _value_names(self) -> set[str]:
        computed = {name for node in self._graph.nodes for name in node.outputs if name}
        return {*computed, *self._ports, *self.weights}

    def _compiled(self, given: dict[str, Any], outputs: tuple[str, ...]) -> CompiledCall:
        if self._revision != self.weights.revision:
            self._calls, self._revision = Cache(16), self.weights.revision
        key = (tuple(given), outputs)
        if (call := self._calls.get(key)) is None:
            ports = {name: self._ports.get(name) or Port(name) for name in given}
            call = self._calls.put(key, CompiledCall(functools.partial(self._run, outputs), ports))
        return call

    @no_collections()
    def _run(self, outputs: tuple[str, ...], given: dict[str, values.Item]) -> tuple[Any, ...]:
        constants = self._graph.constants
        nodes = rewrites.needed(self._graph.nodes, outputs)
        fixed = constants.keys() - given.keys()
        nodes = rewrites.fold_batch_norms(nodes, outputs, fixed)
        nodes = rewrites.join_dequantized_products(nodes, outputs, fixed)
        nodes = rewrites.join_log_sum_exp(nodes, outputs)
        ports = {name: self._ports.get(name) or Port(name) for name in given}
        frame = Frame(self._library, constants | unify_sizes(given, ports, self._strict))
        return tuple(_fresh(values.as_arrays(x)) for x in frame.run(nodes, outputs))


def _fresh(result: Any) -> Any:
    """A new handle, so that a write to a result reaches no input and no other result."""
    if type(result) is list:
        return list(map(_fresh, result))
    return None if result is None else wrap(read(result))


def _as_numpy(result: Any) -> Any:
    if type(result) is list:
        return list(map(_as_numpy, result))
    return result if result is None or type(result) is np.ndarray else np.array(result)


def _as_fusile(result: Any) -> Any:
    if type(result) is list:
        return list(map(_as_fusile, result))
    return values.as_arrays(as_item(result))


def _declared_specs(ports: list[Port]) -> dict[str, Spec]:
    """Specs with one symbol for each name. A name that is an expression is just another name."""
    symbols: dict[Any, str] = {}
    specs = {}
    for port in ports:
        if port.kind != "tensor" or port.optional or port.shape is None or port.dtype is None:
            raise InputError(
                f"the input {port.name!r} is {port}, which is no tensor of known rank; "
                "give to_graph a Spec or an example for it"
            )
        shape: list[int | str] = []
        for axis, size in enumerate(port.shape):
            key = size if size is not None else (port.name, axis)
            if type(size) is not int and key not in symbols:
                name = re.sub(r"\W+", "_", str(size or ""), flags=re.ASCII).strip("_")
                while not name.isidentifier() or name in symbols.values():
                    name = f"n{len(symbols)}_{name}".rstrip("_")
                symbols[key] = name
            shape.append(size if type(size) is int else symbols[key])
        specs[port.name] = Spec(shape, port.dtype)
    return specs
