"""The containers and objects among the arguments of ``jit``.

A traced function works on copies of them, which hold placeholders. Whatever it changes in a copy
is returned with its result, and repeated on the caller's own after each call.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import SymbolicNumber
from fusile.lazy import trees
from fusile.lazy.array import Array, root_of
from fusile.ops.numpy.swapping import is_user_class, names_in
from fusile.transforms.signature import Same, Static

_SEQUENCES = (list, tuple, collections.deque)
_COLLECTIONS = (list, dict, set, collections.deque)


class Layout(NamedTuple):
    """How leaves make up the arguments, where a tree's structure does not say it all."""

    structure: Any
    count: int  # type: ignore[assignment]
    # The keys of each dict in their order, which structures ignore.
    orders: tuple[Any, ...]
    # For each object: its number, its type, and the structure and the leaves of its attributes.
    objects: tuple[tuple[int, type, Any, range], ...]


class _Reference(NamedTuple):
    """In place of an object that was taken apart: its number."""

    number: int


class _Place:
    """The keys that lead from the arguments to something in them."""

    __slots__ = ("keys",)

    def __init__(self, *keys: Any) -> None:
        self.keys = keys

    def find(self, tree: Any) -> Any:
        return functools.reduce(lambda item, key: _members(item)[key], self.keys, tree)


class Outcome(NamedTuple):
    """A result, and for each changed container its place, its lost keys and its new members."""

    result: Any
    changes: list[tuple[_Place, list[Any], list[tuple[Any, Any]]]]


_cached: Any = functools.lru_cache(1024)  # Untyped, since mypy takes a class for unhashable.


@_cached
def _is_plain(kind: Any) -> bool:
    """Whether objects of a class are nothing but their attributes."""
    if kind is types.SimpleNamespace:
        return True
    bases = [x for x in kind.__mro__[:-1] if x.__module__ not in ("abc", "typing")]
    special = ("__new__", "__del__", "__slots__")
    return (
        bool(bases)
        and kind.__hash__ in (None, object.__hash__)
        and all(is_user_class(x) and vars(x).keys().isdisjoint(special) for x in bases)
    )


@_cached
def _mentioned(function: Any, kind: type) -> frozenset[str]:
    """The names in a function, and in the methods and other functions that it names."""
    names: set[str] = set()
    seen = set()
    methods = {name: x for base in kind.__mro__[::-1] for name, x in vars(base).items()}
    pending = [function, methods.get("__call__"), methods.get("__getitem__")]
    while pending:
        item = pending.pop()
        while inner := getattr(item, "__wrapped__", None) or getattr(item, "fget", None):
            item = inner
        if type(item) is types.FunctionType and item not in seen:
            seen.add(item)
            names |= (own := names_in(item.__code__))
            found = [*map(methods.get, own), *map(item.__globals__.get, own)]
            pending += [x for x in found if type(x) in (types.FunctionType, property)]
    return frozenset(names)


def take_apart(tree: Any, function: Any) -> tuple[list[Any], Any]:
    """The leaves of a call's arguments, the attributes of objects included, and their layout."""
    orders: list[Any] = []
    leaves, structure = trees.flatten(tree, orders)
    if not orders and trees.PLAIN_LEAVES.issuperset(map(type, leaves)):
        return leaves, structure
    count = len(leaves)
    objects: list[tuple[int, type, Any, range]] = []
    met: dict[int, Any] = {}

    def stand_in(item: Any) -> Any:
        if id(item) in met or not _is_plain(type(item)):
            return met.get(id(item), item)
        reference = met[id(item)] = _Reference(len(met))
        # A log that grows between calls, and that the function ignores, must cause no new trace.
        used = _mentioned(function, type(item)) if type(function) is types.FunctionType else None
        attributes = {
            name: Same(x) if used and isinstance(x, _COLLECTIONS) and name not in used else x
            for name, x in vars(item).items()
        }
        members, inner = trees.flatten(attributes, orders)
        members = [stand_in(x) if _is_plain(type(x)) else _passable(x) for x in members]
        if any(isinstance(x, Array | np.ndarray | _Reference) for x in members):
            span = range(len(leaves), len(leaves) + len(members))
            leaves.extend(members)
            objects.append((reference.number, type(item), inner, span))
        else:
            # Without arrays it needs no copy, so it keeps its identity.
            leaves.append(Static((inner, members)))
            met[id(item)] = Same(item)
        return met[id(item)]

    leaves[:count] = [stand_in(x) for x in leaves[:count]]
    return leaves, Layout(structure, count, tuple(orders), tuple(objects))


def _passable(attribute: Any) -> Any:
    """An attribute as a leaf. What ``jit`` would refuse as an argument is shared instead."""
    if isinstance(attribute, np.ndarray | np.generic):
        is_usable = attribute.dtype.kind in "biufc" and not hasattr(attribute, "mask")
    else:
        is_usable = isinstance(attribute, Array | set) or type(attribute).__hash__ is not None
    return attribute if is_usable else Same(attribute)


def _put_together(layout: Any, leaves: list[Any]) -> Any:
    if type(layout) is not Layout:
        return trees.unflatten(layout, leaves)
    copies = {number: kind.__new__(kind) for number, kind, _, _ in layout.objects}  # type: ignore[call-overload]
    leaves = [
        copies[x.number] if type(x) is _Reference else x.value if type(x) is Same else x
        for x in leaves
    ]
    for number, _, inner, span in layout.objects:
        vars(copies[number]).update(trees.unflatten(inner, leaves[span.start : span.stop]))
    return trees.unflatten(layout.structure, leaves[: layout.count])


def _members(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, dict):
        return item
    if isinstance(item, _SEQUENCES):
        return dict(enumerate(item))
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    return getattr(item, "__dict__", {})


def call_on_copies(call: Callable[[Any], Any], tree: Any, layout: Any, leaves: list[Any]) -> Any:
    """``call`` on a copy of ``tree`` with other leaves. It gives an `Outcome` if one is needed."""
    copied = _put_together(layout, leaves)
    before: dict[int, tuple[Any, _Place, dict[Any, Any]]] = {}
    pending = [(copied, tree, _Place())]
    while pending:
        copy, original, place = pending.pop()
        if copy is not original and id(copy) not in before and type(original) is not Static:
            members, originals = dict(_members(copy)), _members(original)
            before[id(copy)] = (copy, place, members)
            shared = members.keys() & originals.keys()
            pending += [(members[key], originals[key], _Place(*place.keys, key)) for key in shared]
    result = call(copied)
    changes = []
    for copy, place, old in before.values():
        new = _members(copy)
        lost = [key for key in old if key not in new]
        given = [(key, x) for key, x in new.items() if key not in old or old[key] is not x]
        if lost or given:
            changes.append((place, lost, given))
    if not changes and not any(_is_plain(type(x)) for x in trees.flatten(result)[0]):
        return result
    return trees.map_leaves(
        lambda x: (
            before[id(x)][1] if id(x) in before and _is_plain(type(x)) else _exposed(x, before)
        ),
        Outcome(result, changes),
    )


class _Made:
    """An object that the function made. It is flattened as this, and comes back as itself."""

    def __init__(self, kind: type, attributes: dict[str, Any]) -> None:
        self.kind, self.attributes = kind, attributes

    def tree_flatten(self) -> tuple[list[Any], type]:
        return [self.attributes], self.kind

    @staticmethod
    def tree_unflatten(kind: Any, children: list[Any]) -> Any:
        item = kind.__new__(kind)
        vars(item).update(children[0])
        return item


def _exposed(item: Any, known: Collection[int]) -> Any:
    """An object with traced values in it as a container, so that those become results."""
    if not _is_plain(type(item)) or id(item) in known:
        return item
    attributes = trees.map_leaves(lambda x: _exposed(x, {*known, id(item)}), vars(item))
    is_traced = any(map(_is_traced, trees.flatten(attributes)[0]))
    return _Made(type(item), attributes) if is_traced else item


def _is_traced(leaf: Any) -> bool:
    if type(leaf) is Array:
        return root_of(leaf)._value.trace is not None
    return issubclass(type(leaf), SymbolicNumber)


def deliver(outcome: Outcome, tree: Any) -> Any:
    """Make a call's changes to the caller's containers, and return its result."""
    result, changes = trees.map_leaves(lambda x: x.find(tree) if type(x) is _Place else x, outcome)
    for container, lost, given in changes:
        has_items = isinstance(container, (dict, *_SEQUENCES))
        for key in reversed(lost):
            container.__delitem__(key) if has_items else object.__delattr__(container, key)
        for key, member in given:
            if not has_items:
                object.__setattr__(container, key, member)
            elif isinstance(container, dict) or key < len(container):
                container[key] = member
            else:
                container.append(member)
    return result
