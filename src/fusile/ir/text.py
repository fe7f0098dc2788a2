"""The text and DOT forms of a graph, for people to read."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.ir import dtypes, primitives
from fusile.ir.graph import Graph, Params
from fusile.ir.primitive import Primitive


def printable(text: str) -> str:
    """Text from a file, with anything that could steer a terminal written as an escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _parameter(value: Any) -> str:
    if isinstance(value, Graph):
        return "{\n" + textwrap.indent(to_text(value), "    ") + "\n  }"
    return dtypes.name(value) if isinstance(value, np.dtype) else printable(str(value))


def format_line(
    name: str, spec: Any, primitive: Primitive, operands: Sequence[str], params: Params
) -> str:
    """One typed SSA line."""
    arguments = [*operands, *(f"{key}={_parameter(value)}" for key, value in params.items())]
    return f"{name}: {spec} = {primitive.name}({', '.join(arguments)})"


def to_text(graph: Graph) -> str:
    """The graph as typed SSA lines."""
    names = {node: f"%{index}" for index, node in enumerate(graph.nodes)}
    for node in graph.inputs:
        names[node] = f"%{printable(node.params['name'])}" if node.params["name"] else names[node]
    lines = [f"graph({', '.join(f'{names[node]}: {node.spec}' for node in graph.inputs)}):"]
    lines += [f"  require {guard}" for guard in graph.guards]
    bound = {node: symbol for symbol, node in graph.sizes}
    for node in graph.nodes:
        if node.primitive is not primitives.input_:
            operands = [names[x] for x in node.inputs]
            lines.append(
                "  " + format_line(names[node], node.spec, node.primitive, operands, node.params)
            )
        if node in bound:
            lines.append(f"  let {bound[node]} = {names[node]}")
    lines.append(f"  return {', '.join(names[node] for node in graph.outputs)}")
    return "\n".join(lines)


def to_dot(graph: Graph) -> str:
    """The graph in Graphviz's DOT language."""
    number = {node: index for index, node in enumerate(graph.nodes)}
    lines = ["digraph fusile {", "  node [shape=box, fontname=monospace];"]
    for node, index in number.items():
        is_input = node.primitive is primitives.input_
        title = (is_input and node.params["name"]) or node.primitive.name
        label = "\\n".join(
            printable(part).replace("\\", "\\\\").replace('"', '\\"')
            for part in (title, str(node.spec))
        )
        lines.append(f'  n{index} [label="{label}"{", shape=ellipse" if is_input else ""}];')
        lines += [f"  n{number[x]} -> n{index};" for x in node.inputs]
    for position, node in enumerate(graph.outputs):
        lines.append(f'  out{position} [label="output {position}", shape=ellipse];')
        lines.append(f"  n{number[node]} -> out{position};")
    return "\n".join([*lines, "}"])
