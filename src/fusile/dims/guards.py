"""Conditions on sizes that a traced program relies on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from fusile.dims.bounds import nonnegative
from fusile.dims.expression import Size, Symbol, evaluate, linear_in, substitute, symbols_of

Relation = Literal["==", "!=", ">="]


class TraceError(TypeError):
    """Python asked for something that is not known while a function is being traced."""

    __module__ = "fusile"


class Guard(NamedTuple):
    """The condition ``size <relation> 0``."""

    size: Size
    relation: Relation

    def __str__(self) -> str:
        return f"{self.size} {self.relation} 0"

    def negated(self) -> Guard:
        """The opposite condition."""
        if self.relation == ">=":
            return Guard(-self.size - 1, ">=")
        return Guard(self.size, "!=" if self.relation == "==" else "==")

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        """Whether it is true for these values."""
        value = evaluate(self.size, values)
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    def proved(self) -> bool:
        """Whether it is true for all values."""
        if self.relation == "!=":
            return nonnegative(self.size - 1) or nonnegative(-self.size - 1)
        return nonnegative(self.size) and (self.relation == ">=" or nonnegative(-self.size))


class Scope:
    """The example values and the guards of one outermost trace.

    A symbol with a hint can be branched on, which records a guard. One without (from a `Spec`, or
    computed from data) can only be *required* to meet a condition, which is checked at run time.
    """

    def __init__(self, hints: Mapping[Symbol, int] | None = None) -> None:
        self.hints = dict(hints or {})
        self.guards: dict[Guard, None] = {}
        # Python scalars that are not sizes, and conditions `check(scalars) == expected`.
        self.scalars: dict[int, Any] = {}
        self.checks: list[tuple[Callable[[Mapping[Any, Any]], Any], Any]] = []
        self._symbols_made = 0

    def new_symbol(self, signed: bool = False) -> Symbol:
        """A symbol with no hint. They are numbered, so that tracing twice gives equal graphs."""
        self._symbols_made += 1
        return Symbol(f"data.{self._symbols_made}", signed)

    def knows(self, size: Size) -> bool:
        """Whether the size has an example value."""
        return all(symbol in self.hints for symbol in symbols_of(size))

    def equalities(self, keep: frozenset[Symbol] = frozenset()) -> dict[Symbol, Size]:
        """The symbols, other than those to keep, that the guards fix in terms of the others."""
        solved: dict[Symbol, Size] = {}
        for guard in self.guards:
            if guard.relation != "==":
                continue
            size = substitute(guard.size, solved)
            if not keep.isdisjoint(symbols_of(size)):
                continue
            # Later symbols and scalars give way to the sizes of the first arguments.
            for symbol in sorted(symbols_of(size), key=lambda s: (s.signed, s.name), reverse=True):
                slope, rest = linear_in(size, symbol) or (0, 0)
                if slope in (1, -1) and (symbol.signed or nonnegative(-rest * slope)):
                    step = {symbol: -rest * slope}
                    solved = {key: substitute(old, step) for key, old in solved.items()} | step
                    break
        return solved


class _Active(threading.local):
    scope: Scope | None = None


_active = _Active()


def current_scope() -> Scope | None:
    """The scope of the trace that this thread is in, if any."""
    return _active.scope


@contextmanager
def using_scope(scope: Scope | None) -> Iterator[None]:
    """Record guards in ``scope`` inside the block."""
    outer, _active.scope = _active.scope, scope
    try:
        yield
    finally:
        _active.scope = outer


def decide(size: Size, relation: Relation) -> bool | None:
    """Whether ``size <relation> 0``, by proof or else by example and a guard; None if unknown."""
    guard = Guard(size, relation)
    if isinstance(size, int):
        return guard.holds({})
    if guard.proved():
        return True
    if guard.negated().proved():
        return False
    scope = _active.scope
    if scope is None:
        return None
    if not scope.knows(size):
        return True if guard in scope.guards else False if guard.negated() in scope.guards else None
    outcome = guard.holds(scope.hints)
    scope.guards[guard if outcome else guard.negated()] = None
    return outcome


def require(size: Size, relation: Relation) -> bool:
    """Like :func:`decide`, but an unknown condition is assumed, and checked at run time."""
    outcome = decide(size, relation)
    if outcome is None and _active.scope is not None:
        _active.scope.guards[Guard(size, relation)] = None
    return outcome is not False


def specialize(size: Size) -> int:
    """The example value of a size, with a guard that it stays so."""
    if isinstance(size, int):
        return size
    scope = _active.scope
    if scope is None or not scope.knows(size):
        raise unknown_size_error(f"the value of the size {size}")
    value = evaluate(size, scope.hints)
    scope.guards[Guard(size - value, "==")] = None
    return value


def unknown_size_error(question: str) -> TraceError:
    """The error for Python asking ``question`` about a size that has no example value."""
    return TraceError(
        f"Python needs {question}, which is only known when the graph runs. Give that axis a "
        "fixed size or trace with example arrays; for a size that depends on data, use array "
        "operations such as fx.where, or do this step outside the compiled function."
    )


def solve(sizes: list[tuple[Size, Any]]) -> dict[Symbol, Any]:
    """Values for the symbols that ``(size, value)`` pairs determine. The caller checks them.

    The values may be symbolic themselves, in the symbols of another program.
    """
    values: dict[Symbol, Size] = {}
    progress = True
    while progress:
        progress = False
        for size, value in sizes:
            unknown = [symbol for symbol in symbols_of(size) if symbol not in values]
            if len(unknown) == 1 and (parts := linear_in(size, unknown[0])):
                slope, rest = (substitute(part, values) for part in parts)
                if slope != 0:
                    values[unknown[0]] = (value - rest) // slope
                    progress = True
    return values
