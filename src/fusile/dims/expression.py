"""Sizes as canonical polynomials over symbols.

A size is a Python ``int`` or a :class:`Dim`. ``==`` on sizes means "the same form"; what can be
proved about them is in :mod:`fusile.dims.bounds`.
"""

from __future__ import annotations

import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from fusile.dims.effort import effort, spend

Size: TypeAlias = "int | Dim"
Shape: TypeAlias = "tuple[Size, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = threading.RLock()
_by_text = operator.attrgetter("text")


class Atom:
    """A factor of a polynomial. Atoms are interned, so they compare and hash by identity."""

    __slots__ = ("__weakref__", "symbols", "text")
    symbols: frozenset[Symbol]
    text: str

    def __repr__(self) -> str:
        return self.text

    @property
    def dim(self) -> Dim:
        """The polynomial that is just this atom."""
        return Dim({(self,): 1})


class Symbol(Atom):
    """An unknown integer.

    It is at least zero unless ``signed``. A loop variable also has a ``limit`` that it stays under.
    """

    __slots__ = ("limit", "name", "signed")
    name: str
    signed: bool
    limit: Size | None

    def __new__(cls, name: str, signed: bool = False, limit: Size | None = None) -> Symbol:
        key = (name, signed, limit)
        with _interning:
            symbol = _interned.get(key)
            if symbol is None:
                symbol = _interned[key] = object.__new__(cls)
                symbol.name = symbol.text = name
                symbol.signed, symbol.limit, symbol.symbols = signed, limit, frozenset([symbol])
        return symbol

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.signed, self.limit)


class Call(Atom):
    """A ``floordiv``, ``mod``, ``min`` or ``max`` that could not be simplified away."""

    __slots__ = ("function", "left", "right")
    function: str
    left: Size
    right: Size

    def __new__(cls, function: str, left: Size, right: Size) -> Call:
        key = (Call, function, left, right)
        with _interning:
            call = _interned.get(key)
            if call is None:
                call = object.__new__(cls)
                call.function, call.left, call.right = function, left, right
                call.text = f"{function}({left}, {right})"
                call.symbols = symbols_of(left) | symbols_of(right)
                _interned[key] = call
        return call

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.function, self.left, self.right)


class Dim:
    """A polynomial with integer coefficients that is not a constant."""

    __slots__ = ("_hash", "_symbols", "terms")
    # Filled in by `fusile.dims.arithmetic`, whose simplifications need bounds.
    functions: dict[str, Callable[[Size, Size], Size]] = {}  # noqa: RUF012

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = 0
        self._symbols: frozenset[Symbol] | None = None

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Dim and self.terms == other.terms

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} has no truth value; compare its form or prove a bound")

    def __add__(self, other: Size) -> Size:
        if type(other) is not Dim and other == 0:
            return self
        if effort.left is not None:
            spend(len(self.terms) + len(terms_of(other)))
        terms = self.terms.copy()
        for monomial, coefficient in terms_of(other).items():
            total = terms.pop(monomial, 0) + coefficient
            if total:
                terms[monomial] = total
        return from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Dim):
            if other == 1:
                return self
            return Dim({key: c * other for key, c in self.terms.items()}) if other else 0
        if effort.left is not None:
            degree = max(map(len, self.terms)) + max(map(len, other.terms))
            spend(len(self.terms) * len(other.terms) * degree)
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=_by_text))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms({monomial: c for monomial, c in terms.items() if c})

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    def __floordiv__(self, other: Size) -> Size:
        return Dim.functions["floordiv"](self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return Dim.functions["floordiv"](other, self)

    def __mod__(self, other: Size) -> Size:
        return Dim.functions["mod"](self, other)

    def __rmod__(self, other: Size) -> Size:
        return Dim.functions["mod"](other, self)

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in sorted_terms(self):
            factors = [atom.text for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            parts += ["-" if coefficient < 0 else "+", "*".join(factors)]
        return ("-" if parts[0] == "-" else "") + " ".join(parts[1:])


_NO_SYMBOLS: frozenset[Symbol] = frozenset()
_ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


def from_terms(terms: dict[Monomial, int]) -> Size:
    """The size with these non-zero terms: an ``int`` where nothing is unknown."""
    if len(terms) > 1 or (terms and () not in terms):
        return Dim(terms)
    return terms.get((), 0)


def terms_of(size: Size) -> dict[Monomial, int]:
    """The coefficient of each monomial; the constant's monomial is ``()``."""
    if isinstance(size, Dim):
        return size.terms
    return {(): size} if size else {}


def sorted_terms(size: Size) -> list[tuple[Monomial, int]]:
    """The terms in an order that is the same in every process."""
    return sorted(
        terms_of(size).items(), key=lambda term: (-len(term[0]), [a.text for a in term[0]])
    )


def symbols_of(size: Size) -> frozenset[Symbol]:
    """The symbols that a size depends on."""
    if not isinstance(size, Dim):
        return _NO_SYMBOLS
    if size._symbols is None:
        size._symbols = _NO_SYMBOLS.union(*[a.symbols for key in size.terms for a in key])
    return size._symbols


def product(sizes: Iterable[Size]) -> Size:
    """The product of sizes, such as a shape's element count."""
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    """The value of a size; ``KeyError`` if a symbol has none. Division by zero gives zero."""
    if not isinstance(size, Dim):
        return size
    total = 0
    for monomial, term in size.terms.items():
        for atom in monomial:
            if isinstance(atom, Call):
                left, right = evaluate(atom.left, values), evaluate(atom.right, values)
                term *= _ON_INTEGERS[atom.function](left, right)
            else:
                term *= values[atom]  # type: ignore[index]
        total += term
    return total


def substitute(size: Size, replacements: Mapping[Symbol, Size]) -> Size:
    """The size with some symbols replaced, simplified again."""
    if not isinstance(size, Dim) or symbols_of(size).isdisjoint(replacements):
        return size
    total: Size = 0
    for monomial, coefficient in size.terms.items():
        term: Size = coefficient
        for atom in monomial:
            if atom.symbols.isdisjoint(replacements):
                term = term * atom.dim
            elif isinstance(atom, Call):
                left = substitute(atom.left, replacements)
                term = term * Dim.functions[atom.function](
                    left, substitute(atom.right, replacements)
                )
            else:
                term = term * replacements[atom]  # type: ignore[index]
        total = total + term
    return total


def linear_in(size: Size, symbol: Atom) -> tuple[Size, Size] | None:
    """``(slope, rest)`` with ``size == slope * symbol + rest``, or None if it is not linear."""
    if effort.left is not None:
        spend(sum(map(len, terms_of(size))))
    return _linear_in(size, symbol)


@functools.lru_cache(maxsize=2048)
def _linear_in(size: Size, symbol: Atom) -> tuple[Size, Size] | None:
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(size).items():
        others = tuple(atom for atom in monomial if atom is not symbol)
        if len(monomial) - len(others) > 1 or any(symbol in atom.symbols for atom in others):
            return None
        (rest if len(others) == len(monomial) else slope)[others] = coefficient
    return from_terms(slope), from_terms(rest)


def calls_in(size: Size) -> list[Call]:
    """The calls in a size, inner ones first."""
    found: list[Call] = []
    for monomial in terms_of(size):
        for atom in monomial:
            if isinstance(atom, Call):
                found += [*calls_in(atom.left), *calls_in(atom.right), atom]
    return found


def _reset_lock() -> None:
    global _interning
    _interning = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)
