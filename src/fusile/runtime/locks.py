"""Locks that a forked child can rely on."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable


def fork_safe_lock() -> threading.RLock:
    """A module-level lock that ``fork`` waits for, so that a child never inherits half-done work.

    Locks are taken before a fork in reverse order of creation. Higher layers are imported later
    and take their locks first, so that is also the order in which running code takes them.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def after_fork(reset: Callable[[], None]) -> None:
    """Call ``reset`` in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
