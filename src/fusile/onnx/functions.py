"""The bodies that the ONNX standard gives for its own operators."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from fusile.locks import fork_safe_import
from fusile.onnx import values
from fusile.onnx.errors import UnsupportedError
from fusile.onnx.messages import protos
from fusile.onnx.structure import Body, Node, Parser
from fusile.onnx.tensors import TensorReader, code_for
from fusile.onnx.values import Item


@functools.cache
def schema_for(op: str, version: int) -> Any:
    """The standard's description of an operator at an opset, or None."""
    defs = fork_safe_import("onnx").defs
    domain, _, name = op.rpartition(".")
    try:
        return defs.get_schema(name, min(version, 1 << 30), domain)
    except (defs.SchemaError, TypeError):
        return None


def has_standard_body(op: str, version: int) -> bool:
    """Whether the standard defines an operator through others."""
    schema = schema_for(op, version)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def standard_body(
    node: Node, items: Sequence[Item], attributes: Mapping[str, Any], opsets: Mapping[str, int]
) -> Body:
    """The function that a node stands for, given its inputs."""
    if not has_standard_body(node.op, node.version):
        raise UnsupportedError(f"fusile does not support the operator {node.op!r}")
    schema = schema_for(node.op, node.version)
    function = _function(schema, node, items, attributes, fixed=False)
    # Some bodies are built only from known sizes. Those then get a program of their own.
    function = function if function.node else _function(schema, node, items, attributes, fixed=True)
    if not function.node:
        raise UnsupportedError(f"ONNX defines no body for {node.op} with these inputs")
    parser = Parser(opsets, TensorReader())
    body = parser.function(function)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.name:
            body.defaults[name] = parser.attribute(attribute.default_value)
    return body


def _function(
    schema: Any, node: Node, items: Sequence[Item], attributes: Mapping[str, Any], fixed: bool
) -> protos.FunctionProto:
    if not schema.has_context_dependent_function:
        version = _nearest(schema.function_opset_versions, node.version)
        return protos.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    version = _nearest(schema.context_dependent_function_opset_versions, node.version)
    types = [_type_of(item, fixed).SerializeToString() for item in items]
    types += [b""] * (len(node.inputs) - len(items))
    encoded = schema.get_context_dependent_function_with_opset_version(
        version, _with_attributes(node, attributes), types
    )
    return protos.FunctionProto.FromString(encoded)


def _nearest(versions: Sequence[int], wanted: int) -> int:
    return max((version for version in versions if version <= wanted), default=min(versions))


def _with_attributes(node: Node, attributes: Mapping[str, Any]) -> bytes:
    """The serialised node, with its references to a caller's attributes resolved."""
    helper = fork_safe_import("onnx").helper
    proto = protos.NodeProto.FromString(node.encoded)
    resolved = [
        helper.make_attribute(x.name, attributes[x.name]) if x.ref_attr_name else x
        for x in proto.attribute
        if x.name in attributes
    ]
    result = protos.NodeProto(
        op_type=proto.op_type, input=proto.input, output=proto.output, attribute=resolved
    )
    result.domain = proto.domain
    return result.SerializeToString()


def _type_of(item: Item, fixed: bool) -> protos.TypeProto:
    helper = fork_safe_import("onnx").helper
    if item is None:
        return protos.TypeProto()
    if type(item) is list:
        return helper.make_sequence_type_proto(_type_of(item[0] if item else None, fixed))
    shape = [int(n) if fixed or type(n) is int else None for n in values.shape_of(item)]
    return helper.make_tensor_type_proto(code_for(values.dtype_of(item)), shape)
