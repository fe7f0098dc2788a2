"""Running a graph's nodes one after another, as ordinary code over fusile arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fusile.lazy.tracing import entering
from fusile.lazy.values import context, labelled
from fusile.onnx.errors import ModelError
from fusile.onnx.functions import standard_body
from fusile.onnx.structure import Body, Node, Reference
from fusile.onnx.table import LOWERINGS
from fusile.onnx.values import Item, settled
from fusile.random import Generator, default_rng

_CALL_DEPTH = 64


@dataclasses.dataclass(slots=True)
class Library:
    """What all the graphs of one model share."""

    opsets: dict[str, int]
    functions: dict[str, Body]
    generators: dict[float | None, Generator] = dataclasses.field(default_factory=dict)

    def restarted(self, graph: Body) -> Library:
        """A copy whose generators start from fixed seeds, and belong to the current trace."""
        nodes = [node for body in (graph, *self.functions.values()) for node in body.walk()]
        seeds = {node.attributes.get("seed") for node in nodes}
        generators = {x: default_rng(_as_seed(x or 0)) for x in seeds if type(x) is not Reference}
        return Library(self.opsets, self.functions, generators)


@dataclasses.dataclass(slots=True)
class Frame:
    """The values of one running graph. In a function, also its caller's attributes."""

    library: Library
    items: dict[str, Item]
    attributes: Mapping[str, Any] | None = None
    depth: int = 0

    def run(self, nodes: Sequence[Node], keep: Sequence[str]) -> list[Item]:
        """Run the nodes, and return the values named in ``keep``."""
        items = self.items
        items[""] = None
        # Outside a trace a value that is still held gets stored, so let go after the last use.
        last_use = {} if context.trace else {x: node for node in nodes for x in node.reads()}
        last_use.update(dict.fromkeys(("", *keep)))  # type: ignore[arg-type]
        for node in nodes:
            label = context.label if self.depth else node.label
            with labelled(label):
                try:
                    results = self._apply(node)
                except Exception as error:
                    _blame(error, str(label))
                    raise
            items.update((name, item) for name, item in zip(node.outputs, results) if name)
            for name in node.inputs:
                if last_use.get(name) is node:
                    items.pop(name, None)
        return [items[name] for name in keep]

    def _apply(self, node: Node) -> list[Item]:
        inputs = [self.items[name] for name in node.inputs]
        while inputs and inputs[-1] is None and not node.inputs[len(inputs) - 1]:
            inputs.pop()
        attributes = node.attributes if self.attributes is None else self._resolved(node)
        body = self.library.functions.get(node.op)
        if body is None and (lowering := LOWERINGS.get(node.op)) is not None:
            if lowering.takes_call:
                attributes = {**attributes, "call": Call(node, self)}
            result = lowering(inputs, attributes)
            results = result if type(result) is tuple else (result,)
        else:
            body = body or standard_body(node, inputs, attributes, self.library.opsets)
            results = self._call_function(body, inputs, attributes, node.outputs)
        if any(node.outputs[len(results) :]):
            raise ModelError(f"it has {len(results)} outputs here, not {len(node.outputs)}")
        return [settled(item) for item in results[: len(node.outputs)]]

    def _resolved(self, node: Node) -> dict[str, Any]:
        given = self.attributes or {}
        return {
            name: given[value.name] if type(value) is Reference else value
            for name, value in node.attributes.items()
            if type(value) is not Reference or value.name in given
        }

    def _call_function(
        self, body: Body, inputs: list[Item], attributes: Mapping[str, Any], used: Sequence[str]
    ) -> tuple[Item, ...]:
        if self.depth >= _CALL_DEPTH:
            raise ModelError("its function calls itself")
        outputs = [port.name if name else "" for port, name in zip(body.outputs, used)]
        unused = {port.name for port in body.outputs} - set(outputs)
        if missing := [name for name in body.captured if name not in unused]:
            raise ModelError(f"its function reads {missing[0]!r}, which nothing computes")
        items: dict[str, Item] = dict.fromkeys(port.name for port in body.inputs)
        items.update(zip([port.name for port in body.inputs], inputs))
        frame = Frame(self.library, items, {**body.defaults, **attributes}, self.depth + 1)
        return tuple(frame.run(body.nodes, outputs))


@dataclasses.dataclass(slots=True)
class Call:
    """A node that is being lowered, for lowerings that need more than inputs and attributes."""

    node: Node
    frame: Frame

    @property
    def version(self) -> int:
        """The opset whose semantics apply."""
        return self.node.version

    def wants(self, position: int) -> bool:
        """Whether the node has this output."""
        return any(self.node.outputs[position : position + 1])

    def run(self, body: Body, inputs: Sequence[Item]) -> list[Item]:
        """Run a nested graph, which sees the values around it."""
        names = [port.name for port in body.inputs]
        if len(inputs) > len(names) or not body.constants.keys() >= set(names[len(inputs) :]):
            raise ModelError(f"its graph takes {len(names)} inputs, not {len(inputs)}")
        items = {name: self.frame.items[name] for name in body.captured}
        items |= body.constants | dict(zip(names, inputs))
        frame = dataclasses.replace(self.frame, items=items)
        return frame.run(body.nodes, [port.name for port in body.outputs])

    def generator(self, seed: float | None) -> Generator:
        """The model's source of random numbers for a seed. It advances from call to call."""
        generators = self.frame.library.generators
        if seed not in generators:
            with entering(None):
                generators[seed] = default_rng(None if seed is None else _as_seed(seed))
        return generators[seed]


def _as_seed(number: float) -> int:
    return hash(number) % 2**32


def _blame(error: Exception, label: str) -> None:
    """Start an error's message with the innermost node that it came through."""
    if not hasattr(error, "node"):
        error.node = label  # type: ignore[attr-defined]
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{label}: {error.args[0]}",)
        else:
            error.add_note(f"in the {label}")
