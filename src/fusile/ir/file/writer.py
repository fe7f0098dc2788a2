"""A graph as JSON and tensors. `docs/graphs.md` describes the format."""

from __future__ import annotations

import json
import struct
from typing import Any

import numpy as np

from fusile.dims import Dim, Symbol, as_size
from fusile.dims.expression import Call, sorted_terms
from fusile.ir import dtypes
from fusile.ir.dtypes import DType
from fusile.ir.file.limits import VERSION
from fusile.ir.graph import Graph, Node
from fusile.ir.spec import Literal, Spec

# A constant with more elements than this becomes a tensor of the file.
_INLINE_ELEMENTS = 4


def describe(graph: Graph) -> tuple[str, dict[str, np.ndarray]]:
    """The JSON text of a graph, and the tensors that it refers to."""
    table = _Table()
    table.index(graph)
    description = {"version": VERSION, "values": table.entries}
    return json.dumps(description, separators=(",", ":")), table.tensors


def storage_dtype(dtype: DType) -> DType:
    """What a tensor is stored as, since not every safetensors release knows every dtype."""
    stored = dtypes.uint16 if dtypes.is_bfloat16(dtype) else dtypes.real_part(dtype)
    return stored.newbyteorder("<")


class _Table:
    """Every value in the graph, once. An entry refers to earlier ones by their positions."""

    def __init__(self) -> None:
        self.entries: list[tuple[Any, ...]] = []
        self.tensors: dict[str, np.ndarray] = {}
        self._positions: dict[Any, int] = {}

    def index(self, value: Any) -> int:
        """The position of a value, which is added if it is new."""
        kind = type(value)
        if kind is Graph:
            return self._append(("graph", self._graph(value)))
        # Python equates 1 with True and 0.0 with -0.0, so those go by their entries.
        by_value = kind in (Literal, Spec, Dim)
        key = value if by_value else self._entry(value)
        if key not in self._positions:
            self._positions[key] = self._append(self._entry(value) if by_value else key)
        return self._positions[key]

    def _append(self, entry: tuple[Any, ...]) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def _entry(self, value: Any) -> tuple[Any, ...]:
        kind = type(value)
        if value is None:
            return ("none",)
        if kind in (bool, int, str):
            return (kind.__name__, value)
        if kind is float:
            return ("float", struct.pack("<d", value).hex())
        if kind is tuple:
            return ("tuple", *map(self.index, value))
        if isinstance(value, np.dtype):
            return ("dtype", dtypes.name(value))
        if kind is Spec:
            return ("spec", self.index(value.dtype), *map(self.index, value.shape))
        if kind is Symbol:
            return ("symbol", value.name, value.signed)
        if kind is Call:
            return ("call", value.function, self.index(value.left), self.index(value.right))
        if kind is Dim:
            return ("sum", *((c, *map(self.index, atoms)) for atoms, c in sorted_terms(value)))
        if kind is Literal:
            array = value.array
            return ("array", self.index(array.dtype), array.shape, *self._contents(array))
        raise TypeError(f"a parameter of type {kind.__name__}")

    def _contents(self, array: np.ndarray) -> tuple[str, Any]:
        if array.dtype.kind == "T":
            return "strings", array.ravel().tolist()
        if array.dtype.kind == "O":
            return "sizes", [self.index(as_size(size)) for size in array.flat]
        stored = storage_dtype(array.dtype)
        data = np.ascontiguousarray(array).reshape(-1).view(stored.newbyteorder("="))
        data = data.astype(stored, copy=False)
        if array.size <= _INLINE_ELEMENTS:
            return "hex", data.tobytes().hex()
        name = f"constant.{len(self.tensors)}"
        self.tensors[name] = data if array.dtype.kind == "c" else data.reshape(array.shape)
        return "tensor", name

    def _graph(self, graph: Graph) -> dict[str, Any]:
        number = {node: index for index, node in enumerate(graph.nodes)}
        return {
            "nodes": [self._node(node, number) for node in graph.nodes],
            "inputs": [number[node] for node in graph.inputs],
            "outputs": [number[node] for node in graph.outputs],
            "guards": [(self.index(size), relation) for size, relation in graph.guards],
            "sizes": [(self.index(symbol), number[node]) for symbol, node in graph.sizes],
            "structure": self.index(graph.structure),
        }

    def _node(self, node: Node, number: dict[Node, int]) -> tuple[Any, ...]:
        try:
            params = {name: self.index(value) for name, value in node.params.items()}
        except TypeError as error:
            if not str(error).startswith("a parameter"):
                raise
            raise TypeError(
                f"the graph cannot be saved: {node.primitive.name} has {error}, and a file holds "
                "only numbers, strings, dtypes, sizes, arrays, graphs and tuples of those"
            ) from None
        operands = [number[x] for x in node.inputs]
        return node.primitive.name, operands, params, self.index(node.spec), self.index(node.source)
