"""Putting the stand-in where a traced function will look for NumPy, and taking it out again."""

from __future__ import annotations

import builtins
import contextlib
import functools
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile.locks import fork_safe_lock
from fusile.ops.numpy import loaded

_PACKAGE_FOLDERS = ("site-packages", "dist-packages")
_NEVER_CHANGED = ("fusile", "numpy")
_STAND_IN = "fusile.ops.numpy.stand_in"


class _Thread(threading.local):
    depth = 0


this_thread = _Thread()
_lock = fork_safe_lock()
# By (id of a namespace, name): the number of traces that need it, the original and the stand-in.
_swaps: dict[tuple[int, str], tuple[int, Any, Any]] = {}


class _Closure:
    """A closure's cell, seen as a namespace with one name."""

    def __init__(self, cell: types.CellType) -> None:
        self.cell = cell

    def get(self, name: str) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return None

    def __setitem__(self, name: str, value: Any) -> None:
        self.cell.cell_contents = value


class _Builtin:
    """A module's way to a builtin, which a global of the same name hides for a while."""

    def __init__(self, module: dict[str, Any]) -> None:
        self.module = module

    def get(self, name: str) -> Any:
        return self.module.get(name, getattr(builtins, name))

    def __setitem__(self, name: str, value: Any) -> None:
        if value is getattr(builtins, name):
            del self.module[name]
        else:
            self.module[name] = value


@contextlib.contextmanager
def numpy_stand_in(function: Any, *arguments: Any) -> Iterator[None]:
    """Inside the block, ``np`` in this function and the user code it reaches is the stand-in.

    NumPy does not dispatch ``np.zeros`` or ``np.asarray``, so no protocol could catch those calls.
    Blocks may nest, and overlap between threads. The stand-in is plain NumPy to other threads.
    """
    held = []
    try:
        for owner, namespace, name in _places_with_numpy([function, *arguments]):
            if _swap(key := (id(owner), name), namespace):
                held.append((key, namespace))
        this_thread.depth += 1
        try:
            yield
        finally:
            this_thread.depth -= 1
    finally:
        for key, namespace in held:
            _restore(key, namespace)


def _swap(key: tuple[int, str], namespace: Any) -> bool:
    replacement_for = loaded("stand_in").replacement_for
    with _lock:
        if key not in _swaps:
            original = namespace.get(key[1])
            if (replacement := replacement_for(original)) is original:
                return False
            _swaps[key] = (0, original, replacement)
            namespace[key[1]] = replacement
        users, original, replacement = _swaps[key]
        _swaps[key] = (users + 1, original, replacement)
        return True


def _restore(key: tuple[int, str], namespace: Any) -> None:
    with _lock:
        users, original, replacement = _swaps.pop(key)
        if users > 1:
            _swaps[key] = (users - 1, original, replacement)
        elif namespace.get(key[1]) is replacement:
            namespace[key[1]] = original


def _places_with_numpy(roots: list[Any]) -> list[tuple[Any, Any, str]]:
    """Globals and closure cells that hold a part of NumPy, or ``len``, as (owner, namespace, name).

    The search follows what each function mentions. Past the traced function itself it keeps out of
    installed packages, which may cache the arrays that they make.
    """
    places: dict[tuple[int, str], tuple[Any, Any, str]] = {}
    seen: dict[int, Any] = {}
    pending = [(root, position == 0) for position, root in enumerate(roots)][::-1]
    while pending:
        item, is_traced = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        pending += [(inner, is_traced) for inner in _wrapped_by(item)]
        if type(item) is not types.FunctionType:
            continue
        module = item.__globals__
        is_ours = str(module.get("__name__")).partition(".")[0] in _NEVER_CHANGED
        if not (is_traced or is_ours or _is_user_code(module)):
            continue
        names = names_in(item.__code__)
        slots: list[Any] = [(cell, _Closure(cell), "") for cell in item.__closure__ or ()]
        if not is_ours:
            # Methods of the arguments may use NumPy even where this function does not.
            aliases = {name for name, value in list(module.items()) if _is_numpy_itself(value)}
            slots += [(module, module, name) for name in names | aliases]
            if "len" in names and ("len" not in module or (id(module), "len") in _swaps):
                places[id(module), "len"] = (module, _Builtin(module), "len")
        for owner, namespace, name in slots:
            value = namespace.get(name)
            if _is_numpys(value):
                if not is_ours:
                    places[id(owner), name] = (owner, namespace, name)
            elif type(value) is not types.ModuleType:
                pending.append((value, is_traced and is_ours))
            elif _is_user_code(vars(value)):
                pending += [(vars(value).get(attribute), False) for attribute in names]
    return list(places.values())


def _wrapped_by(item: Any) -> list[Any]:
    """What calling this object, or a method of it, would run."""
    kind = type(item)
    if kind is functools.partial:
        return [item.func, *item.args, *item.keywords.values()]
    if kind is types.MethodType:
        return [item.__func__, item.__self__]
    if kind in (staticmethod, classmethod):
        return [item.__func__]
    if kind is property:
        return [item.fget]
    if issubclass(kind, type):
        bases = [x for x in item.__mro__ if is_user_class(x)]
        return [member for base in bases for member in vars(base).values()]
    if kind is types.FunctionType or kind.__module__.startswith("fusile."):
        attributes = getattr(item, "__dict__", {})
        return [attributes["__wrapped__"]] if "__wrapped__" in attributes else []
    if not is_user_class(kind):
        return []
    return [kind, *filter(callable, getattr(item, "__dict__", {}).values())]


def is_user_class(kind: type) -> bool:
    """Whether a class is the user's own, and not Python's or an installed package's."""
    return _is_user_code(_module_named(kind.__module__))


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that some code mentions."""
    nested = [names_in(x) for x in code.co_consts if type(x) is types.CodeType]
    return set(code.co_names).union(*nested)


def _is_numpy_itself(value: Any) -> bool:
    return value is np or type(value).__module__ == _STAND_IN


def _is_numpys(value: Any) -> bool:
    """Whether this is a module or function of NumPy's, or the stand-in for one."""
    if type(value) is types.ModuleType:
        return value.__name__.partition(".")[0] == "numpy"
    if type(value).__module__ == _STAND_IN:
        return True
    kinds = (types.FunctionType, types.BuiltinFunctionType, type(np.sum))
    return type(value) in kinds and str(value.__module__).partition(".")[0] == "numpy"


def _module_named(name: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(name), "__dict__", {"__name__": name})


def _is_user_code(module: dict[str, Any]) -> bool:
    package = str(module.get("__name__")).partition(".")[0]
    if package in _NEVER_CHANGED or package in sys.stdlib_module_names:
        return False
    return set(str(module.get("__file__")).split(os.sep)).isdisjoint(_PACKAGE_FOLDERS)
