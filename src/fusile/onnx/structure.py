"""A model as plain Python objects, so that the protobuf and its copy of the weights can go."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from fusile.ir import DType, Literal, dtypes, topological_order
from fusile.onnx.errors import ModelError, UnsupportedError, printable
from fusile.onnx.messages import protos
from fusile.onnx.table import LOWERINGS
from fusile.onnx.tensors import TensorReader, stored_dtype


class Port(NamedTuple):
    """An input or output as the file declares it. What it leaves open is None."""

    name: str
    dtype: DType | None = None
    shape: tuple[int | str | None, ...] | None = None
    kind: str = "tensor"
    optional: bool = False

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        dtype = "any" if self.dtype is None else dtypes.name(self.dtype)
        text = f"{dtype}[{', '.join(map(printable, sizes))}]"
        text = text if self.kind == "tensor" else f"{self.kind} of {text}"
        return f"optional {text}" if self.optional else text


class Reference(NamedTuple):
    """An attribute inside a function that takes its value from the function's caller."""

    name: str


@dataclasses.dataclass(slots=True, eq=False)
class Node:
    """One use of an operator. Outside the default domain, ``op`` starts with the domain."""

    op: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    version: int
    # The serialised node, where it calls a function whose body may be built from it.
    encoded: bytes = b""

    @property
    def label(self) -> str:
        """How errors and profiles name the node."""
        return f"{printable(self.op)} node {self.name or next(iter(self.outputs), '')!r}"

    def bodies(self) -> list[Body]:
        """The graphs among its attributes."""
        return [value for value in self.attributes.values() if type(value) is Body]

    def reads(self) -> tuple[str, ...]:
        """Its inputs, and the names that its graphs take from around them."""
        if not self.attributes:
            return self.inputs
        return (*self.inputs, *(name for body in self.bodies() for name in body.captured))


@dataclasses.dataclass(slots=True, eq=False)
class Body:
    """A graph or a function: nodes in an order in which they can run."""

    inputs: list[Port]
    outputs: list[Port]
    nodes: list[Node]
    constants: dict[str, Literal]
    # The names that it takes from the graphs around it.
    captured: tuple[str, ...]
    # The values of the attributes that a function's caller leaves out.
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)

    def walk(self) -> Iterator[Node]:
        """Every node, with those of nested graphs."""
        for node in self.nodes:
            yield node
            for body in node.bodies():
                yield from body.walk()


def qualified(domain: str, name: str, overload: str = "") -> str:
    """The name of an operator or a function."""
    name = f"{name}:{overload}" if overload else str(name)  # Bad UTF-8 arrives as bytes.
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def read_opsets(imports: Iterable[protos.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain; the default one is the empty string."""
    return {"" if item.domain == "ai.onnx" else item.domain: item.version for item in imports}


class Parser:
    """Converts the graphs and functions of one model."""

    def __init__(self, opsets: Mapping[str, int], tensors: TensorReader) -> None:
        self.opsets, self.tensors = opsets, tensors

    def graph(self, graph: protos.GraphProto) -> Body:
        """A graph, with its initializers."""
        contents, self.tensors.contents = self.tensors.contents, {}
        read = self.tensors.read
        constants = {x.name: Literal(read(x, contents.get(x.name))) for x in graph.initializer}
        for sparse in graph.sparse_initializer:
            constants[sparse.values.name] = Literal(self.tensors.read_sparse(sparse))
        inputs, outputs = list(map(_port, graph.input)), list(map(_port, graph.output))
        return _body(inputs, outputs, list(map(self._node, graph.node)), constants)

    def function(self, function: protos.FunctionProto) -> Body:
        """A function, under its own operator sets."""
        parser = Parser({**self.opsets, **read_opsets(function.opset_import)}, self.tensors)
        inputs, outputs = list(map(Port, function.input)), list(map(Port, function.output))
        body = _body(inputs, outputs, list(map(parser._node, function.node)), {})
        body.defaults = {x.name: parser.attribute(x) for x in function.attribute_proto}
        return body

    def attribute(self, attribute: protos.AttributeProto) -> Any:
        """An attribute's value: strings are decoded, and tensors are literals."""
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        match attribute.type:
            case protos.AttributeProto.INT:
                return attribute.i
            case protos.AttributeProto.INTS:
                return attribute.ints[:]
            case protos.AttributeProto.TENSOR:
                return Literal(self.tensors.read(attribute.t))
            case protos.AttributeProto.FLOAT:
                return attribute.f
            case protos.AttributeProto.FLOATS:
                return attribute.floats[:]
            case protos.AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case protos.AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case protos.AttributeProto.GRAPH:
                return self.graph(attribute.g)
            case protos.AttributeProto.SPARSE_TENSOR:
                return Literal(self.tensors.read_sparse(attribute.sparse_tensor))
        return None

    def _node(self, node: protos.NodeProto) -> Node:
        domain = node.domain
        op = qualified(domain, node.op_type, node.overload)
        return Node(
            op,
            node.name,
            tuple(node.input[:]),
            tuple(node.output[:]),
            {x.name: self.attribute(x) for x in node.attribute},
            self.opsets.get("" if domain == "ai.onnx" else domain, 1),
            b"" if op in LOWERINGS else node.SerializeToString(),
        )


def _port(value: protos.ValueInfoProto) -> Port:
    declared, kind = value.type, "tensor"
    if optional := declared.HasField("optional_type"):
        declared = declared.optional_type.elem_type
    if declared.HasField("sequence_type"):
        declared, kind = declared.sequence_type.elem_type, "sequence"
    if (other := declared.WhichOneof("value")) not in (None, "tensor_type"):
        return Port(value.name, kind=other.removesuffix("_type"), optional=optional)
    tensor = declared.tensor_type
    shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    try:
        dtype = stored_dtype(tensor.elem_type) if tensor.elem_type else None
    except UnsupportedError as error:
        raise UnsupportedError(f"{value.name!r}: {error}") from None
    return Port(value.name, dtype, shape, kind, optional)


def _size(axis: protos.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value"):
        return axis.dim_value if axis.dim_value >= 0 else None
    return None if axis.dim_param in ("", "?", "None", "*", "-1") else str(axis.dim_param)


def _body(
    inputs: list[Port], outputs: list[Port], nodes: list[Node], constants: dict[str, Literal]
) -> Body:
    given = {"", *constants, *(port.name for port in inputs)}
    makers = {name: node for node in nodes for name in node.outputs if name not in given}
    early = _read_early(nodes, given)
    if not makers.keys().isdisjoint(early):
        # The standard wants nodes in order, but graph editors do not all keep to that.
        nodes = topological_order(nodes, lambda x: [makers[n] for n in x.reads() if n in makers])
        early = _read_early(nodes, given)
        if looped := sorted(makers.keys() & early, key=str):
            raise ModelError(f"the graph has a cycle through the value {looped[0]!r}")
    early += [port.name for port in outputs if port.name not in given and port.name not in makers]
    return Body(inputs, outputs, nodes, constants, tuple(dict.fromkeys(early)))


def _read_early(nodes: list[Node], given: set[str]) -> list[str]:
    """The names that are read before anything gives them a value."""
    defined, early = set(given), []
    for node in nodes:
        if not defined.issuperset(names := node.reads()):
            early += [name for name in names if name not in defined]
        defined.update(node.outputs)
    return early
