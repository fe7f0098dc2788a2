"""Calling a model under ``jit``, with as little of its input fixed as its operators allow."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusile.dims import TraceError
from fusile.ir import Literal, dtypes
from fusile.lazy.array import read
from fusile.onnx import values
from fusile.onnx.structure import Port
from fusile.onnx.values import Item, NeedsValuesError
from fusile.ops.operands import as_array
from fusile.runtime.counters import count_fallback
from fusile.transforms.jit import Jitted
from fusile.transforms.signature import Static


class CompiledCall:
    """A function of a model's items, compiled for one choice of inputs and outputs.

    Every input starts as an array. One that turns out to hold axes, sizes or the choice of a branch
    is *lifted*: passed as Python numbers, which ``jit`` guards where it must. If an operator needs
    the values of more than such short inputs, the model runs lazily instead, piece by piece.
    """

    def __init__(self, function: Callable[[dict[str, Item]], Any], ports: Mapping[str, Port]):
        self._function, self._ports = function, ports
        self._obstacle: str | None = None
        self._arrange(frozenset())

    def __call__(self, inputs: dict[str, Any]) -> Any:
        while self._obstacle is None:
            try:
                return self._through(Jitted.__call__, inputs)
            except _LiftError as error:
                self._lift(error)
        count_fallback(self._obstacle)
        return self._function({name: as_item(x) for name, x in inputs.items()})

    def program_for(self, inputs: dict[str, Any]) -> Any:
        """The program that a call would run, and the values of its symbols."""
        while True:
            try:
                return self._through(Jitted.program_for, inputs)
            except _LiftError as error:
                if not error.names:
                    raise error.reason from None
                self._lift(error)

    def _lift(self, error: _LiftError) -> None:
        if error.names:
            self._arrange(self._state[2] | error.names)
        else:
            self._obstacle = f"uncompiled model: {getattr(error.reason, 'node', 'a node')}"

    def _arrange(self, lifted: frozenset[str]) -> None:
        # Plain tensors come first, so that each is the leaf with the number of its position.
        plain = {
            name: port
            for name, port in self._ports.items()
            if port.kind == "tensor" and not port.optional and name not in lifted
        }
        order = [*plain, *(name for name in self._ports if name not in plain)]
        open_axes = frozenset(
            (position, axis)
            for position, port in enumerate(plain.values())
            for axis, size in enumerate(port.shape or ())
            if type(size) is not int
        )

        def traced(*arguments: Any) -> Any:
            return self._trace(dict(zip(order, arguments)), lifted)

        self._state = (Jitted(traced, (), open_axes), order, lifted)

    def _through(self, method: Callable[..., Any], inputs: dict[str, Any]) -> Any:
        jitted, order, lifted = self._state  # One read, since another thread may rearrange.
        return method(
            jitted, *[_as_numbers(inputs[x]) if x in lifted else inputs[x] for x in order]
        )

    def _trace(self, items: dict[str, Any], lifted: frozenset[str]) -> Any:
        short = {
            read(items[name]): name
            for name, port in self._ports.items()
            if name not in lifted and _is_short(port)
        }
        for name in lifted:
            given, dtype = items[name], self._ports[name].dtype or dtypes.int64
            is_array = type(given) is np.ndarray
            items[name] = Literal(given) if is_array else values.from_sizes(given, dtype)
        try:
            with values.offering(x for x in short if x.spec.dtype.kind == "i"):
                return self._function(items)
        except NeedsValuesError as error:
            can_lift = short.keys() >= set(error.arguments)
            names = frozenset(short[x] for x in error.arguments) if can_lift else frozenset()
            raise _LiftError(names, error) from None
        except TraceError as error:  # An operator needs a size that depends on data.
            raise _LiftError(frozenset(), error) from None


class _LiftError(Exception):
    """Tracing can go on once the named inputs are lifted. With no names, it cannot."""

    def __init__(self, names: frozenset[str], reason: TraceError) -> None:
        self.names, self.reason = names, reason


def _is_short(port: Port) -> bool:
    return (
        port.kind == "tensor"
        and not port.optional
        and port.dtype is not None
        and port.dtype.kind in "bif"
        and port.shape is not None
        and len(port.shape) <= 1
        and all(type(size) is int and size <= 16 for size in port.shape)
    )


def _as_numbers(array: Any) -> Any:
    data = np.array(array)
    return data.tolist() if data.dtype.kind == "i" else Static(data)


def as_item(value: Any) -> Item:
    """A checked input as an item. A few integers in a NumPy array stay in view as a constant."""
    if type(value) is list:
        return list(map(as_item, value))
    if type(value) is np.ndarray and values.is_foldable(Literal(value)):
        return Literal(value.copy())
    return None if value is None else as_array(value)
