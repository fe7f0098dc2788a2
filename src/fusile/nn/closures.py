"""Lambdas and partial functions among a module's attributes.

One that refers to the module, or to its layers, must refer to the copies in a copy of the module.
Otherwise the gradients of whatever it uses would be zero.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Mapping, Sequence
from typing import Any


def is_closure(item: Any) -> bool:
    """Whether this is a function that holds on to values."""
    if type(item) is types.FunctionType:
        return bool(item.__closure__ or item.__defaults__)
    return type(item) is functools.partial


def _held_by(function: Any) -> list[Any]:
    if type(function) is functools.partial:
        return [function.func, function.args, function.keywords]
    contents: list[Any] = [None] * len(function.__closure__ or ())
    for position, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The variable has no value.
            contents[position] = cell.cell_contents
    return [*contents, function.__defaults__]


def _parts_of(item: Any) -> Sequence[Any]:
    if type(item) is types.MethodType:
        return item.__func__, item.__self__
    if type(item) in (list, tuple, dict):
        return list(item.values()) if type(item) is dict else item
    return _held_by(item) if is_closure(item) else ()


def links_of(item: Any, numbers: Mapping[int, int], above: tuple[int, ...] = ()) -> Any:
    """The number of an item, or else pairs of a position in it and the links of what is there."""
    if id(item) in numbers:
        return numbers[id(item)]
    above = (*above, id(item))
    parts = [(position, x) for position, x in enumerate(_parts_of(item)) if id(x) not in above]
    links = [(position, links_of(x, numbers, above)) for position, x in parts]
    return tuple((position, link) for position, link in links if link != ())


class Closures:
    """Copies of a module's functions, which are made first and filled in once it is complete."""

    def __init__(self, links: Sequence[Any]) -> None:
        self._links = iter(links)
        self._pending: list[tuple[Any, Any]] = []

    def copy(self, function: Any) -> Any:
        """What stands for the next function in the copy of the module."""
        if not (links := next(self._links)):
            return function
        self._pending.append((_loosened(function, links), links))
        return self._pending[-1][0]

    def fill(self, copies: Sequence[Any]) -> None:
        """Point the functions at the copies of the numbered items."""
        for function, links in self._pending:
            _refill(function, links, copies)


def _loosened(function: Any, links: Any) -> Any:
    """A copy of a function, with variables of its own at the linked positions."""
    if type(function) is functools.partial:
        return functools.partial(function.func, *function.args, **function.keywords)
    cells = tuple(
        types.CellType(cell.cell_contents) if position in dict(links) else cell
        for position, cell in enumerate(function.__closure__ or ())
    )
    duplicate = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, cells
    )
    duplicate.__kwdefaults__ = function.__kwdefaults__
    vars(duplicate).update(vars(function))
    return duplicate


def _refill(function: Any, links: Any, copies: Sequence[Any]) -> None:
    parts = _relinked(_held_by(function), links, copies)
    if type(function) is functools.partial:
        function.__setstate__((*parts, None))  # type: ignore[attr-defined]
        return
    function.__defaults__ = parts.pop()
    for position, _ in links:
        if position < len(parts):
            function.__closure__[position].cell_contents = parts[position]


def _relinked(item: Any, links: Any, copies: Sequence[Any]) -> Any:
    if type(links) is int:
        return copies[links]
    if is_closure(item):
        _refill(function := _loosened(item, links), links, copies)
        return function
    parts = list(_parts_of(item))
    for position, link in links:
        parts[position] = _relinked(parts[position], link, copies)
    if type(item) is types.MethodType:
        return types.MethodType(*parts)
    return dict(zip(item, parts)) if type(item) is dict else type(item)(parts)
