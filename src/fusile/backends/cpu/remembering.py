"""Results of the compiler's own functions on disk, so that a new process need not write IR again.

Machine code is found by its IR. But choosing a kernel's loops and writing that IR is Python, and
would be much of a model's time to start.
"""

from __future__ import annotations

import functools
import hashlib
import pickle
import zlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from fusile.backends.cpu import disk_cache, machine, sources
from fusile.backends.cpu.builder import Listing, Module
from fusile.backends.cpu.inline import BUILT_IN
from fusile.backends.cpu.target import host_target
from fusile.dims import Dim, Symbol
from fusile.dims.expression import Call, sorted_terms
from fusile.fusion.expressions import Buffer, Expr
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import TILE
from fusile.ir import Literal, Primitive, topological_order

T = TypeVar("T")
_PLAIN = (int, str, bool, bytes, type(None))


def remembered(function: Callable[..., T], *arguments: Any) -> T:
    """The result of a call, from this process or an earlier one.

    It may depend on nothing but the arguments, the processor and fusile's own code.
    """
    if (key := _key(function, arguments)) is None:
        return function(*arguments)
    # The folder holds machine code too, so a pickle from it needs no more trust.
    if (entry := disk_cache.load(key)) is not None:
        return pickle.loads(zlib.decompress(entry))
    result = function(*arguments)
    disk_cache.store(key, zlib.compress(pickle.dumps(result), 1))
    return result


def planned(function: Callable[..., T], tuning: Tuning, *arguments: Any) -> T:
    """``function(*arguments, tuning)``, remembered if the code was traced.

    Lazy code has a new nest for each size, and would flood the disk with them.
    """
    arguments = (*arguments, tuning)
    return remembered(function, *arguments) if tuning.specialize else function(*arguments)


def written(write: Callable[..., Module], *arguments: Any) -> Listing:
    """The IR that ``write(target, *arguments)`` gives for this machine."""
    return remembered(_write, write, *arguments)


@functools.cache
def loaded(write: Callable[..., Module], *arguments: Any) -> machine.Code:
    """The code of that IR, for a routine that calls no other. It is never freed."""
    return machine.load(written(write, *arguments))


def _write(write: Callable[..., Module], *arguments: Any) -> Listing:
    return write(host_target(), *arguments).listing()


def _key(function: Callable[..., Any], arguments: tuple[Any, ...]) -> str | None:
    if (compiler := sources.fingerprint()) is None:
        return None
    description = _Description()
    try:
        call = description.of((compiler, np.__version__, host_target(), function, arguments))
    except _ForeignError:
        return None
    return hashlib.sha256(repr((description.definitions, call)).encode()).hexdigest()


class _ForeignError(Exception):
    """A value, such as a user's rule, may mean something else in the next process."""


class _Description:
    """Values as nested tuples of plain ones, which are equal only if the values are."""

    def __init__(self) -> None:
        # Whatever is no tuple is defined once, and then stands as a list of its number.
        self.definitions: list[tuple[Any, ...]] = []
        self._numbers: dict[Any, list[int]] = {}

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if isinstance(value, tuple):
            return (kind.__name__, *map(self.of, value))
        if value not in self._numbers:
            # Expressions are too deep to recurse through.
            for part in topological_order([value], self._new_operands):
                self.definitions.append((type(part).__name__, *map(self.of, _parts(part))))
                self._numbers[part] = [len(self.definitions)]
        return self._numbers[value]

    def _new_operands(self, value: Any) -> list[Expr]:
        operands = value.operands if isinstance(value, Expr) else ()
        return [x for x in operands if x not in self._numbers]


def _parts(value: Any) -> Any:
    match value:
        case Expr():
            return value.dtype, value.operands, value.sizes, value.binds, value.tag
        case Dim():
            return sorted_terms(value)
        case Symbol():
            return value.name, value.signed, value.limit
        case Call():
            return value.function, value.left, value.right
        case Buffer() if value is TILE:
            return ()
        case np.dtype():
            return value.str, value.type.__name__
        case Literal():
            return value.key
        case frozenset():
            return sorted(value, key=str)
        case Primitive() if value in BUILT_IN:
            return [value.name]
        case FunctionType() if _is_named_in_backend(value):
            return value.__module__, value.__qualname__
    raise _ForeignError


def _is_named_in_backend(function: FunctionType) -> bool:
    return function.__module__.startswith(__package__) and function.__qualname__.isidentifier()
