"""Backends, the choice among them, and the programs that they make from graphs."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from fusile.dims import Symbol
from fusile.ir import DType, Graph, Primitive
from fusile.locks import fork_safe_import
from fusile.runtime.dispatch import Rule, find_rule

# Takes dense arrays. Gives dense arrays that share no memory with anything but a donated input.
Runner = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
Sizes = Mapping[Symbol, int]


class Options(NamedTuple):
    """What the caller allows a program.

    ``donated`` holds the positions of inputs that it may overwrite. With ``specialize`` off, code
    must not depend on any but very short sizes, so that the next graph of this form can share it.
    ``renewed`` lists the inputs whose new values are the last outputs. Such an input takes no other
    result and no half-failed write, since its owner still sees it after an error or a Ctrl-C.
    """

    donated: frozenset[int] = frozenset()
    specialize: bool = True
    renewed: tuple[int, ...] = ()


class Program(Protocol):
    """A graph, ready to run for any sizes."""

    # The donated inputs that it really writes to.
    overwrites: frozenset[int]

    def bind(self, sizes: Sizes) -> Runner:
        """The function that runs it for these sizes."""

    def describe(self) -> list[str]:
        """A line or a few for each step."""


class Backend:
    """A named column of the dispatch table. Making one registers it for `fusile.use_backend`.

    It runs a graph rule by rule on NumPy arrays, unless a subclass overrides :meth:`compile`.
    """

    # False for a backend whose rules do not give numbers.
    computes = True
    # Lazy graphs in which no operation touches more elements than this are run rule by rule.
    interprets_up_to: float = float("inf")

    def __init__(self, name: str) -> None:
        self.name = name
        BACKENDS[name] = self

    def __repr__(self) -> str:
        return f"<backend {self.name!r}>"

    def rule_for(self, operation: Any) -> Rule:
        """The rule that runs one operation by itself."""
        return find_rule(self.name, operation)

    def compile(self, graph: Graph, options: Options) -> Program:
        """A program for a graph in which no size depends on data."""
        from fusile.runtime.interpreter import Interpreter

        return Interpreter(self, graph)

    def anticipate(self, primitives: Collection[Primitive], dtype: DType) -> None:
        """A hint that a large graph with these operations will be compiled soon."""

    def program(self, graph: Graph, options: Options = Options()) -> Program:  # noqa: B008
        """A program for any graph."""
        if not graph.sizes:
            return self.compile(graph, options)
        return fork_safe_import("fusile.runtime.stages").Stages(self, graph, options)


BACKENDS: dict[str, Backend] = {}
_chosen: contextvars.ContextVar[Backend | None] = contextvars.ContextVar("backend", default=None)
_DEFAULT = os.environ.get("FUSILE_BACKEND") or "cpu"


def backend_named(name: str) -> Backend:
    """The registered backend with this name."""
    if name not in BACKENDS:
        raise ValueError(
            f"there is no backend {name!r}; give use_backend or FUSILE_BACKEND one of "
            + ", ".join(map(repr, sorted(BACKENDS)))
        )
    return BACKENDS[name]


def current_backend() -> Backend:
    """The backend that evaluates things in this thread."""
    return _chosen.get() or BACKENDS.get(_DEFAULT) or backend_named(_DEFAULT)


@contextmanager
def use_backend(name: str) -> Iterator[Backend]:
    """Evaluate with the ``"cpu"``, ``"numpy"`` or ``"text"`` backend, or your own, in the block.

    It applies to this thread, and to what is *evaluated* in the block, wherever it was recorded.
    """
    backend = backend_named(name)
    token = _chosen.set(backend)
    try:
        yield backend
    finally:
        _chosen.reset(token)
