"""Finding everything in a model that fusile cannot run, before any of it is tried."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from fusile.onnx import ops as _ops  # noqa: F401
from fusile.onnx.errors import printable
from fusile.onnx.functions import has_standard_body, schema_for
from fusile.onnx.structure import Body, Node
from fusile.onnx.table import LOWERINGS
from fusile.onnx.tensors import is_supported, stored_dtype

# The lowerings follow the standard up to here. An operator that changed later is refused.
NEWEST_OPSET = 29
# These take constants of dtypes that fusile has no arrays of.
_WIDENING = {"Cast", "CastLike", "DequantizeLinear", "Identity"} | {
    f"com.microsoft.{name}" for name in ("DequantizeLinear", "GatherBlockQuantized")
}


def find_unsupported(graph: Body, functions: Mapping[str, Body]) -> list[str]:
    """The operators, attributes and types that are missing, each once."""
    found = set()
    for port in (*graph.inputs, *graph.outputs):
        if port.kind not in ("tensor", "sequence"):
            found.add(f"type {port.kind}")
        elif port.dtype is not None and not is_supported(port.dtype):
            found.add(f"dtype {port.dtype}")
    stored = {name: x.dtype for name, x in graph.constants.items()}
    narrow = {name: dtype for name, dtype in stored.items() if not is_supported(dtype)}
    for node in graph.walk() if narrow else ():
        if node.op not in _WIDENING:
            found.update(f"dtype {narrow[name]}" for name in node.inputs if name in narrow)
    pending, called = [graph], set()
    while pending:
        for node in pending.pop().walk():
            if node.op not in functions:
                found.update(_problems(node))
            elif node.op not in called:
                called.add(node.op)
                pending.append(functions[node.op])
    return sorted(map(printable, found))


def _problems(node: Node) -> Iterator[str]:
    lowering = LOWERINGS.get(node.op)
    if lowering is None:
        if not has_standard_body(node.op, node.version):
            yield node.op
        return
    for name in node.attributes:
        if not lowering.accepts(name):
            yield f"{node.op} with the attribute {name}"
    if not lowering.takes(len(node.inputs)):
        count = max((i for i, name in enumerate(node.inputs, 1) if name), default=0)
        if not lowering.takes(count):
            yield f"{node.op} with {count} inputs"
    if node.version > NEWEST_OPSET:
        schema = schema_for(node.op, node.version)
        if schema is not None and schema.since_version > NEWEST_OPSET:
            yield f"{node.op} of opset {schema.since_version}"
    code = node.attributes.get("to") if node.op == "Cast" else None
    if type(code) is int and not is_supported(dtype := stored_dtype(code)):
        yield f"dtype {dtype}"
