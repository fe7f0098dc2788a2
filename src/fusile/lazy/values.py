"""Values: the operations that have been recorded, and the data of those that have run."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile.ir import Params, Primitive, make_spec, primitives

if TYPE_CHECKING:
    from fusile.lazy.tracing import Trace

_LIBRARIES = tuple(
    folder + os.sep
    for folder in (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__))
)


class Value:
    """An array's contents at one moment: an operation on other values, or data.

    What it denotes never changes. Once evaluated it keeps the data and lets go of its inputs.
    """

    __slots__ = (
        *("data", "depth", "inputs", "params", "primitive"),
        *("retained", "source", "spec", "trace"),
    )

    def __init__(
        self,
        primitive: Primitive,
        inputs: tuple[Value, ...],
        params: Params,
        spec: Any,
        trace: Trace | None = None,
    ) -> None:
        self.primitive, self.inputs, self.params, self.spec = primitive, inputs, params, spec
        self.trace = trace
        self.data: Any = None
        self.source: str | None = None
        # The longest chain of pending operations below, and at least the bytes that they pin.
        self.depth = self.retained = 0

    def settle(self, data: Any) -> None:
        """Become a leaf that holds ``data``."""
        self.data = data
        self.inputs, self.params, self.depth = (), _NO_PARAMS, 0
        self.retained = data.nbytes if type(data) is np.ndarray else 0


class Borrowed(Value):
    """A leaf on memory that is shared with its owner, so nothing may keep its data for later."""

    __slots__ = ()


_NO_PARAMS: Params = {}


def leaf(data: np.ndarray, kind: type[Value] = Value) -> Value:
    """An evaluated value. Nothing else may write to ``data`` afterwards."""
    # Every result of a compiled call comes through here, so this skips the constructor.
    value = object.__new__(kind)
    value.primitive, value.inputs, value.params = primitives.input_, (), _NO_PARAMS
    value.spec = make_spec(data.shape, data.dtype)
    value.trace = value.source = None
    value.data, value.depth, value.retained = data, 0, data.nbytes
    return value


class _Context(threading.local):
    trace: Trace | None = None
    label: str | None = None


context = _Context()


def user_line() -> str:
    """The current label, or else the innermost line on the stack that is not a library's."""
    if context.label is not None:
        return context.label
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@contextmanager
def labelled(label: str | None) -> Iterator[None]:
    """Attribute what is recorded in the block to ``label`` instead of a line of Python."""
    outer, context.label = context.label, label
    try:
        yield
    finally:
        context.label = outer
