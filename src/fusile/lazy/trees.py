"""Nested containers: tuples, lists, dicts, dataclasses, and whatever is registered."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.lazy.array import Array
from fusile.locks import fork_safe_import, fork_safe_lock

_NAMESPACE = "fusile"
PLAIN_LEAVES = frozenset([Array, np.ndarray, int, float, bool, str])
_seen: set[type] = set()
_registering = fork_safe_lock()


@functools.cache
def _optree() -> Any:
    return fork_safe_import("optree")


def register(
    kind: type,
    take_apart: Callable[[Any], tuple[Sequence[Any], Any]],
    put_together: Callable[[Any, Sequence[Any]], Any],
) -> None:
    """Make a class a container.

    ``take_apart(x)`` gives its children and a hashable rest; ``put_together(rest, children)``
    undoes that. A class can also offer both as ``tree_flatten`` and the class method
    ``tree_unflatten``.
    """
    _optree().register_pytree_node(kind, take_apart, put_together, namespace=_NAMESPACE)
    _seen.add(kind)


def _register_dataclass(kind: type) -> None:
    names = tuple(field.name for field in dataclasses.fields(kind))

    def put_together(rest: None, children: Sequence[Any]) -> Any:
        instance: Any = object.__new__(kind)  # `__post_init__` may not expect placeholders.
        for name, child in zip(names, children):
            object.__setattr__(instance, name, child)
        return instance

    register(kind, lambda x: ([getattr(x, name) for name in names], None), put_together)


def _notice(item: Any) -> bool:
    """Register a container class when it is first met; never claim that an item is a leaf."""
    kind: Any = type(item)
    if kind not in _seen:
        with _registering:
            if kind not in _seen and hasattr(kind, "tree_flatten"):
                register(kind, kind.tree_flatten, kind.tree_unflatten)
            elif kind not in _seen and dataclasses.is_dataclass(kind):
                _register_dataclass(kind)  # type: ignore[arg-type]
            _seen.add(kind)
    return False


def flatten(tree: Any, orders: list[Any] | None = None) -> tuple[list[Any], Any]:
    """The leaves of a tree, and its hashable structure. None is a container with no leaves.

    Structures are equal whatever the order of a dict's keys, so those are added to ``orders``.
    """
    # The commonest trees need no library: a leaf's structure is None, a flat tuple's its length.
    kind = type(tree)
    if kind in PLAIN_LEAVES:
        return [tree], None
    if kind is tuple and PLAIN_LEAVES.issuperset(map(type, tree)):
        return list(tree), len(tree)

    def notice_order(item: Any) -> bool:
        if isinstance(item, dict):
            orders.append(tuple(item))  # type: ignore[union-attr]
        return type(item) not in _seen and _notice(item)

    notice = _notice if orders is None else notice_order
    leaves, structure = _optree().tree_flatten(tree, notice, namespace=_NAMESPACE)
    if structure.is_leaf():
        return leaves, None
    return leaves, len(leaves) if kind is tuple and structure.is_one_level() else structure


def unflatten(structure: Any, leaves: Sequence[Any]) -> Any:
    """The tree with this structure and these leaves."""
    if structure is None:
        return leaves[0]
    return tuple(leaves) if type(structure) is int else structure.unflatten(leaves)


def flatten_up_to(prefix: Any, tree: Any) -> list[tuple[Any, Any]]:
    """Each leaf or None of ``prefix``, with what ``tree`` has in its place."""
    if prefix is None or type(prefix) in PLAIN_LEAVES:
        return [(prefix, tree)]
    items, structure = _optree().tree_flatten(
        prefix, lambda item: _notice(item) or item is None, namespace=_NAMESPACE
    )
    return list(zip(items, structure.flatten_up_to(tree)))


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply a function to the matching leaves of trees that have one structure."""
    return _optree().tree_map(function, tree, *others, is_leaf=_notice, namespace=_NAMESPACE)
