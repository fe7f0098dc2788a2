"""Locks that a forked child can rely on."""

from __future__ import annotations

import importlib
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


_importing = fork_safe_lock()


def fork_safe_import(name: str) -> Any:
    """Import a module on first use. A child forked in mid-import would wait for it for ever."""
    with _importing:
        return importlib.import_module(name)


def _take_all() -> None:
    """Never wait for one lock while holding another, so that no order of locking can deadlock."""
    _forking.held = held = []
    while True:
        for lock in _locks:
            if not lock.acquire(blocking=False):
                break
            held.append(lock)
        else:
            return
        _release_all()
        lock.acquire()
        held.append(lock)


def _release_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


def after_fork(reset: Callable[[], None]) -> None:
    """Call ``reset`` in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
