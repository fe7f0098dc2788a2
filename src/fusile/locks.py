"""Locks that a forked child can rely on."""

from __future__ import annotations

import importlib
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any

_locks: list[threading.RLock] = []
_forking = threading.local()


def fork_safe_lock() -> threading.RLock:
    """A module-level lock that ``fork`` waits for, so that a child inherits no half-done work."""
    _locks.append(lock := threading.RLock())
    return lock


# A lock for each module, since one for all could deadlock with Python's own among nested imports.
_import_locks: dict[str, threading.RLock] = {}
_adding = fork_safe_lock()


def fork_safe_import(name: str) -> Any:
    """Import a module on first use. A child forked in mid-import would wait for it for ever."""
    with _adding:
        if name not in _import_locks:
            _import_locks[name] = fork_safe_lock()
    with _import_locks[name]:
        return importlib.import_module(name)


def _take_all() -> None:
    """Give up the locks held if another is long in coming, so that no order can deadlock.

    Its holder may be waiting for one of those, so the next try takes it before them. The tries thus
    learn how the locks nest.
    """
    _forking.held = held = []
    order: list[threading.RLock] = []
    patience = 0.01
    while True:
        for lock in itertools.chain(order, _locks):
            if not lock.acquire(timeout=patience):
                break
            held.append(lock)
        else:
            return
        _release_all()
        order.insert(0, lock)
        patience *= 2  # Or busy threads could take turns at keeping the fork out for ever.


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


def after_fork(reset: Callable[[], None]) -> None:
    """Call ``reset`` in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
