"""A graph from JSON and tensors that nobody vouches for."""

from __future__ import annotations

import json
import math
import reprlib
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.dims import Dim, Guard, Symbol, symbolic
from fusile.dims.expression import Call, Monomial
from fusile.ir import dtypes
from fusile.ir.dtypes import DType
from fusile.ir.file import limits
from fusile.ir.file.writer import storage_dtype
from fusile.ir.graph import Graph, Node
from fusile.ir.primitive import primitive_named
from fusile.ir.primitives.creation import MAX_RANK
from fusile.ir.spec import Literal, Spec, make_spec
from fusile.ir.text import printable
from fusile.ir.verify import verify

_DTYPE_NAMES = (*(dtype.name for dtype in dtypes.NUMBERS), "bfloat16", "string", "extent")
_SIZE = (int, Dim)


def parse_json(text: str | bytes) -> Any:
    """Parse JSON, with a plain ``ValueError`` for all that can be wrong with it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("it is damaged: its header is not valid JSON") from None


def build(text: str, tensor_named: Callable[[str], np.ndarray]) -> Graph:
    """The verified graph of a description, or ``ValueError``."""
    match parse_json(text):
        case {"version": int(version)} if version > limits.VERSION:
            raise ValueError(
                f"it has format version {version}, and this fusile reads up to version "
                f"{limits.VERSION}; upgrade fusile"
            )
        case {"version": limits.VERSION, "values": [*_, ["graph", _]] as entries}:
            allowance = limits.EXPANSION + limits.EXPANSION_PER_CHARACTER * len(text)
            graph = _Reader(tensor_named, allowance).read(entries)
        case _:
            raise ValueError("it is damaged: it does not describe a graph")
    try:
        verify(graph)
    except ValueError as error:
        raise ValueError(f"the graph is not valid: {error}") from None
    return graph


def _malformed(what: str, entry: Any) -> ValueError:
    return ValueError(f"it is damaged: {printable(reprlib.repr(entry)[:200])} is not {what}")


def _past_limit(what: str, limit: int) -> ValueError:
    return ValueError(f"it is past the limit of {limit:,} {what}")


def _is_integer(value: Any) -> bool:
    return type(value) is int and -(2**64) <= value <= 2**64


def _pick(items: list[Any], position: Any, what: str) -> Any:
    if type(position) is not int or not 0 <= position < len(items):
        raise _malformed(f"the position of an earlier {what}", position)
    return items[position]


class _Reader:
    """Builds the values in order, keeping count of how large and deep each is when written out."""

    def __init__(self, tensor_named: Callable[[str], np.ndarray], allowance: int) -> None:
        self.tensor_named, self.allowance = tensor_named, allowance
        self.values: list[tuple[Any, int, int]] = []
        self.tensors_read: set[str] = set()
        self.nodes = self.parts = self.depth = 0

    def read(self, entries: list[Any]) -> Any:
        spent = 0
        for entry in entries:
            self.parts = self.depth = 1
            value = self._value(entry)
            self.values.append((value, self.parts, self.depth))
            # A size expression is written out as it is made, even if nothing uses it.
            spent += self.parts if type(value) in (Call, Dim) else 0
            if spent > self.allowance:
                raise _past_limit("parts for a file of its length", self.allowance)
        return value

    def _get(self, position: Any, *kinds: type) -> Any:
        value, parts, depth = _pick(self.values, position, "value")
        if (kinds and not isinstance(value, kinds)) or (int in kinds and type(value) is bool):
            raise _malformed(f"the position of a {kinds[-1].__name__}", position)
        self.parts += parts
        self.depth = max(self.depth, depth + 1)
        if self.depth > limits.MAX_NESTING:
            raise _past_limit("levels of nesting", limits.MAX_NESTING)
        if self.parts > self.allowance:
            raise _past_limit("parts for a file of its length", self.allowance)
        return value

    def _value(self, entry: Any) -> Any:
        match entry:
            case ["none"]:
                return None
            case ["bool", bool(value)] | ["str", str(value)]:
                return value
            case ["int", value] if _is_integer(value):
                return value
            case ["float", str(digits)]:
                return struct.unpack("<d", _bytes_of(digits, 8))[0]
            case ["tuple", *items]:
                return tuple([self._get(item) for item in items])
            case ["dtype", str(name)] if name in _DTYPE_NAMES:
                return dtypes.as_dtype(name)
            case ["spec", dtype, *shape]:
                _check_rank(shape)
                sizes = tuple([self._get(size, *_SIZE) for size in shape])
                return make_spec(sizes, self._get(dtype, np.dtype))
            case ["symbol", str(name), bool(signed)] if name and name.isprintable():
                if len(name) > limits.MAX_NAME_LENGTH:
                    raise _past_limit("characters in the name of a size", limits.MAX_NAME_LENGTH)
                self.parts += len(name) // 16
                return Symbol(name, signed)
            case ["call", "floordiv" | "mod" | "min" | "max" as function, left, right]:
                operands = self._get(left, *_SIZE), self._get(right, *_SIZE)
                self._check_expression()
                if Dim in map(type, operands):
                    return Call(function, *operands)
            case ["sum", *terms]:
                return self._polynomial(terms)
            case ["array", dtype, [*shape], str(storage), contents]:
                _check_rank(shape)
                if all(type(size) is int and 0 <= size < 2**63 for size in shape):
                    return self._literal(self._get(dtype, np.dtype), shape, storage, contents)
            case ["graph", dict(fields)]:
                return self._graph(fields)
        raise _malformed("a value", entry)

    def _check_expression(self) -> None:
        if self.parts > limits.MAX_SIZE_EXPRESSION:
            raise _past_limit("parts in a size expression", limits.MAX_SIZE_EXPRESSION)

    def _polynomial(self, entries: list[Any]) -> Dim:
        terms: dict[Monomial, int] = {}
        for entry in entries:
            if not (type(entry) is list and entry and _is_integer(entry[0]) and entry[0]):
                raise _malformed("a term of a size", entry)
            atoms = [self._get(atom, Call, Symbol) for atom in entry[1:]]
            if len(atoms) > MAX_RANK:
                raise _past_limit("factors in a term of a size", MAX_RANK)
            self.parts += 1
            self._check_expression()
            terms[tuple(sorted(atoms, key=lambda atom: atom.text))] = entry[0]
        if len(terms) < len(entries) or not any(terms):
            raise _malformed("a size with symbols in it", entries)
        return Dim(terms)

    def _literal(self, dtype: DType, shape: list[int], storage: str, contents: Any) -> Literal:
        count = math.prod(shape)
        match dtype.kind, storage, contents:
            case "T", "strings", [*strings] if all(type(item) is str for item in strings):
                data = np.array(strings, dtype)
            case "O", "sizes", [*sizes]:
                data = np.empty(len(sizes), dtype)
                for position, size in enumerate(sizes):
                    data[position] = symbolic(self._get(size, *_SIZE))
            case kind, "hex", str(digits) if kind not in "OT":
                raw = _bytes_of(digits, count * dtype.itemsize)
                data = _restored(np.frombuffer(raw, storage_dtype(dtype)).copy(), dtype)
            case kind, "tensor", str(name) if kind not in "OT" and name not in self.tensors_read:
                self.tensors_read.add(name)
                data = _restored(self.tensor_named(name).reshape(-1), dtype)
            case _:
                raise _malformed(f"the contents of a {dtypes.name(dtype)} array", contents)
        if data.size != count:
            raise ValueError(f"it is damaged: an array of shape {shape} has {data.size} elements")
        return Literal(data.reshape(shape))

    def _graph(self, fields: dict[str, Any]) -> Graph:
        names = ("nodes", "inputs", "outputs", "guards", "sizes")
        if not all(type(fields.get(name)) is list for name in names) or not all(
            type(pair) is list and len(pair) == 2 for pair in fields["guards"] + fields["sizes"]
        ):
            raise _malformed("a graph", fields)
        self.nodes += len(fields["nodes"])
        if self.nodes > limits.MAX_NODES:
            raise _past_limit("nodes", limits.MAX_NODES)
        nodes: list[Node] = []
        for entry in fields["nodes"]:
            nodes.append(self._node(entry, nodes))
        if not all(type(relation) is str for _, relation in fields["guards"]):
            raise _malformed("a list of guards", fields["guards"])
        return Graph(
            [_pick(nodes, position, "node") for position in fields["inputs"]],
            [_pick(nodes, position, "node") for position in fields["outputs"]],
            guards=[Guard(self._get(size, *_SIZE), kind) for size, kind in fields["guards"]],
            sizes=[
                (self._get(symbol, Symbol), _pick(nodes, position, "node"))
                for symbol, position in fields["sizes"]
            ],
            structure=self._get(fields.get("structure")),
        )

    def _node(self, entry: Any, earlier: list[Node]) -> Node:
        match entry:
            case [str(name), [*operands], dict(params), spec, source] if all(
                map(str.isidentifier, params)
            ):
                source = self._get(source, type(None), str)
                self.parts += len(operands)
                if (spec := self._get(spec, tuple, Spec)) != ():
                    return Node(
                        primitive_named(name[: limits.MAX_NAME_LENGTH]),
                        [_pick(earlier, position, "node") for position in operands],
                        {key: self._get(position) for key, position in params.items()},
                        spec,
                        source and printable(source[:1000]),
                    )
        raise _malformed("a node", entry)


def _check_rank(shape: list[Any]) -> None:
    if len(shape) > MAX_RANK:
        raise _past_limit("axes", MAX_RANK)


def _bytes_of(digits: str, length: int) -> bytes:
    if len(digits) != 2 * length or digits.strip("0123456789abcdef"):
        raise _malformed(f"{length} bytes in hexadecimal", digits)
    return bytes.fromhex(digits)


def _restored(data: np.ndarray, dtype: DType) -> np.ndarray:
    """The elements of a flat stored tensor."""
    stored = storage_dtype(dtype)
    if data.dtype != stored or data.nbytes % dtype.itemsize:
        raise ValueError(f"it is damaged: a {dtypes.name(dtype)} array holds {data.dtype} data")
    if dtype.kind == "b":
        return data.view(np.uint8) != 0  # Kernels rely on a true byte being exactly one.
    return data.astype(stored.newbyteorder("="), copy=False).view(dtype)
