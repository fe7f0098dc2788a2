"""Telling users about the steps of a compiled plan: what they are, their times and their errors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusile.fusion.expressions import Failure
from fusile.fusion.steps import HostStep
from fusile.ir.text import printable
from fusile.runtime.backend import Sizes
from fusile.runtime.interpreter import blame


class _Observer:
    """Set while profiling: it is told each step that ran, with the sizes and the seconds."""

    callback: Callable[[Any, Sizes, float], None] | None = None


observer = _Observer()


def sources_of(step: Any) -> list[str]:
    """The user's lines, or the model's nodes, that a launch or a host step came from."""
    return list(dict.fromkeys(printable(node.source) for node in step.nodes if node.source))


def describe_step(step: Any) -> str:
    """What a launch or a host step computes, in a line."""
    if isinstance(step, HostStep):
        return f"fallback: {step.node.primitive.name} -> {step.node.spec}"
    nodes = [
        node
        for node in dict.fromkeys(step.nodes)
        if node.inputs and node.primitive.family != "view"
    ]
    names = [
        node.primitive.name + (f"({node.params['operator']})" if "operator" in node.params else "")
        for node in nodes
    ]
    shown = names if len(names) <= 16 else [*names[:12], f"and {len(names) - 12} more"]
    return f"{step.name} kernel -> {step.nodes[-1].spec}: {', '.join(shown) or 'copy'}"


def error_for(failure: Failure, index: int, size: int) -> Exception:
    """The error for what a kernel has reported."""
    error: Exception = IndexError(
        f"index {index} is out of bounds for axis {failure.axis} with size {size}"
    )
    if failure.axis is None:
        error = ValueError(
            "Integers to negative integer powers are not allowed; cast to a float first"
        )
    if failure.source:
        blame(error, failure.source)
    return error
