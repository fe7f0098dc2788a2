"""ONNX models and saved graphs, behind the one interface that the commands need."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fusile
from fusile.cli import hub
from fusile.dims import Dim, Symbol, substitute, symbols_of
from fusile.ir import DType, Graph, Spec, dtypes, primitives
from fusile.ir.extras import require
from fusile.ir.verify import subgraphs

Arrays = Mapping[str, Any]


class Port(NamedTuple):
    """An input or an output. Open axes are symbols; what the file leaves unsaid is None."""

    text: str
    dtype: DType | None
    shape: tuple[int | Dim, ...] | None
    is_sequence: bool = False
    optional: bool = False


class Step(NamedTuple):
    """An operation whose results can be asked for."""

    label: str
    results: tuple[Any, ...]


class Model(abc.ABC):
    """What the commands work on."""

    format: str
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    operations: Counter[str]
    unsupported: list[str]
    weight_bytes: int

    @abc.abstractmethod
    def __call__(self, inputs: Arrays) -> dict[str, Any]:
        """The outputs by name."""

    @abc.abstractmethod
    def cast(self, inputs: Arrays) -> dict[str, Any]:
        """The inputs in the dtypes that the model takes, or an error that says what it takes."""

    def repeatably(self, inputs: Arrays) -> dict[str, Any]:
        """The outputs, with the same random numbers on every call."""
        return self(inputs)

    @abc.abstractmethod
    def plan(self, inputs: Arrays) -> str:
        """The kernels that a call would run."""

    @abc.abstractmethod
    def steps(self) -> list[Step]:
        """The operations in the order that they run."""

    @abc.abstractmethod
    def results(self, inputs: Arrays, wanted: Sequence[Any]) -> list[Any]:
        """Some results of :meth:`steps`, from one repeatable run."""

    @abc.abstractmethod
    def to_graph(self, sizes: Mapping[str, int]) -> Graph:
        """The model as a graph, with some of its open axes fixed."""

    def open_sizes(self, sizes: Mapping[str, int]) -> dict[Symbol, int | None]:
        """Each size that the inputs leave open, with its value in ``sizes`` if it has one."""
        shapes = (port.shape or () for port in self.inputs.values())
        symbols = [x for shape in shapes for n in shape for x in sorted(symbols_of(n), key=str)]
        names = list(dict.fromkeys(symbol.name for symbol in symbols))
        if unknown := sizes.keys() - set(names):
            choice = f"its open sizes are {', '.join(names)}" if names else "all of them are fixed"
            raise ValueError(f"the model has no size named {min(unknown)!r}; {choice}")
        return {symbol: sizes.get(symbol.name) for symbol in symbols}


def open_model(location: str, strict: bool = True) -> Model:
    """The model at a path or a Hub address, of whichever format its contents have."""
    path = hub.download(location) if location.startswith("hf:") else Path(location)
    with path.open("rb") as file:
        start = file.read(9)
    is_safetensors = start[4:] == b"\0\0\0\0{"
    if is_safetensors or (path.suffix == ".fusile" and not start.startswith(b"\x08")):
        return SavedGraph(fusile.load_graph(path))
    return OnnxModel(path, strict)


class OnnxModel(Model):
    """An ONNX file."""

    def __init__(self, path: Path, strict: bool) -> None:
        require("onnx", "onnx")
        self.model = model = fusile.onnx.load(path, strict=strict)
        opsets = (f"{domain} {version}".strip() for domain, version in model.opsets.items())
        self.format = f"ONNX, opset {', '.join(opsets)}"
        self.inputs = {name: _onnx_port(port) for name, port in model.inputs.items()}
        self.outputs = {name: _onnx_port(port) for name, port in model.outputs.items()}
        self.operations, self.unsupported = model.op_counts, list(model.unsupported)
        self.weight_bytes = sum(weight.nbytes for weight in model.weights.values())

    def __call__(self, inputs: Arrays) -> dict[str, Any]:
        return self.model(inputs)

    def repeatably(self, inputs: Arrays) -> dict[str, Any]:
        return self.model._restarted()(inputs)

    def plan(self, inputs: Arrays) -> str:
        return fusile.explain(self.model, inputs)

    def cast(self, inputs: Arrays) -> dict[str, Any]:
        from fusile.onnx.inputs import check_inputs

        ports = self.model.inputs
        overrides = {x: inputs[x] for x in inputs if x in self.model.weights and x not in ports}
        plain = {name: value for name, value in inputs.items() if name not in overrides}
        return check_inputs(plain, ports, (), strict=False) | overrides

    def steps(self) -> list[Step]:
        return [Step(node.label, tuple(filter(None, node.outputs))) for node in self.model.nodes]

    def results(self, inputs: Arrays, wanted: Sequence[Any]) -> list[Any]:
        return list(self.model._restarted()(inputs, outputs=wanted).values())

    def to_graph(self, sizes: Mapping[str, int]) -> Graph:
        if not sizes:
            return self.model.to_graph()
        # A name such as "past + seq" would read as an expression.
        values = {
            symbol: Symbol(symbol.name if symbol.name.isidentifier() else f"size{index}").dim
            if value is None
            else value
            for index, (symbol, value) in enumerate(self.open_sizes(sizes).items())
        }
        return self.model.to_graph(_specs(self.inputs, values))


def _onnx_port(port: Any) -> Port:
    shape = port.shape and tuple(
        size if type(size) is int else Symbol(size or f"{port.name}.{axis}").dim
        for axis, size in enumerate(port.shape)
    )
    return Port(str(port), port.dtype, shape, port.kind == "sequence", port.optional)


def _specs(ports: Mapping[str, Port], values: Mapping[Symbol, Any]) -> dict[str, Spec]:
    return {
        name: Spec([substitute(size, values) for size in port.shape], port.dtype)
        for name, port in ports.items()
        if port.shape is not None and port.dtype is not None and not port.is_sequence
    }


class SavedGraph(Model):
    """A file that `Graph.save` wrote."""

    format = "fusile graph"

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        names = [node.params["name"] or f"input{i}" for i, node in enumerate(graph.inputs)]
        results = list(_paths(graph.structure or ("tuple", *["leaf"] * len(graph.outputs)), ""))
        for group in (names, results):
            if len(set(group)) < len(group):
                group[:] = [f"{name}.{position}" for position, name in enumerate(group)]
        self.inputs = dict(zip(names, map(_graph_port, graph.input_specs)))
        self.outputs = dict(zip(results, map(_graph_port, graph.output_specs)))
        nodes = [node for node in _all_nodes(graph) if node.primitive is not primitives.input_]
        self.operations = Counter(node.primitive.name for node in nodes)
        self.unsupported = []
        constants = (x.params["value"].array for x in nodes if x.primitive is primitives.constant)
        self.weight_bytes = sum({id(array): array.nbytes for array in constants}.values())
        self._flat = self._giving(graph.outputs)

    def _giving(self, outputs: Sequence[Any]) -> Graph:
        graph, structure = self.graph, ("list", *["leaf"] * len(outputs))
        return Graph(
            graph.inputs, outputs, guards=graph.guards, sizes=graph.sizes, structure=structure
        )

    def __call__(self, inputs: Arrays) -> dict[str, Any]:
        return dict(zip(self.outputs, self._run(self._flat, inputs)))

    def plan(self, inputs: Arrays) -> str:
        return fusile.explain(self._flat, *(inputs[name] for name in self.inputs))

    def _run(self, graph: Graph, inputs: Arrays) -> list[Any]:
        results = graph(*(inputs[name] for name in self.inputs))
        return results if self.inputs else list(map(np.asarray, results))

    def cast(self, inputs: Arrays) -> dict[str, Any]:
        try:
            if unknown := inputs.keys() - self.inputs.keys():
                raise ValueError(f"the graph has no input {min(unknown)!r}")
            if missing := [repr(name) for name in self.inputs if name not in inputs]:
                raise ValueError(f"missing the input {', '.join(missing[:12])}")
            return {name: _cast(name, inputs[name], x.dtype) for name, x in self.inputs.items()}
        except ValueError as error:
            lines = [f"  {name}: {port.text}" for name, port in self.inputs.items()]
            raise ValueError("\n".join([str(error), "The graph expects:", *lines[:12]])) from None

    def steps(self) -> list[Step]:
        return [
            Step(
                f"%{index} = {node.primitive.name}, from {node.source or 'no known line'}", (node,)
            )
            for index, node in enumerate(self.graph.nodes)
            if node.inputs and type(node.spec) is Spec and node.primitive.family != "view"
        ]

    def results(self, inputs: Arrays, wanted: Sequence[Any]) -> list[Any]:
        return self._run(self._giving(wanted), inputs)

    def to_graph(self, sizes: Mapping[str, int]) -> Graph:
        if not sizes:
            return self.graph
        values = {symbol: n for symbol, n in self.open_sizes(sizes).items() if n is not None}
        specs = _specs(self.inputs, values)
        return fusile.capture(lambda **arrays: self.graph(*map(arrays.get, specs)), **specs)


def _graph_port(spec: Spec) -> Port:
    return Port(str(spec), spec.dtype, spec.shape)


def _all_nodes(graph: Graph) -> Iterator[Any]:
    for node in graph.nodes:
        yield node
        for body in subgraphs(tuple(node.params.values())):
            yield from _all_nodes(body)


def _paths(structure: Any, name: str) -> Iterator[str]:
    """A name for each result, from the keys and positions that lead to it."""
    if structure == "leaf":
        yield name or "output"
    elif structure != "none":
        kind, *items = structure
        prefix = f"{name}." if name else "" if kind == "dict" else "output."
        for key, item in items if kind == "dict" else enumerate(items):
            yield from _paths(item, f"{prefix}{key}")


def _cast(name: str, value: Any, dtype: Any) -> np.ndarray:
    """An input in the graph's dtype. Floats may be rounded, but no integer may change."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"the rows of the input {name!r} differ in length") from None
    source, target = dtypes.kind(array.dtype), dtypes.kind(dtype)
    allowed = "UT" if target == "T" else "biufc" if target == "c" else "biuf"
    if source not in allowed:
        raise ValueError(f"the input {name!r} is {array.dtype.name}, not {dtypes.name(dtype)}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C", copy=False)
    if array.dtype != dtype and (source in "iu" or target in "biu"):
        changed = result.astype(object) != array.astype(object)
        if np.any(changed):
            raise ValueError(
                f"the input {name!r} holds {array[changed].flat[0]}, which a cast to "
                f"{dtypes.name(dtype)} would change"
            )
    return result
