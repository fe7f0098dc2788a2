"""Keeping Python's cycle collector out of the way."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from fusile.locks import after_fork

# A token for each block that has turned the collector off, and will turn it on again.
_pauses: set[object] = set()


@contextmanager
def no_collections() -> Iterator[None]:
    """For work that makes many objects and few cycles, which the collector would only slow down."""
    if not gc.isenabled():
        yield
        return
    _pauses.add(token := object())
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(token)


@after_fork
def _end_lost_pauses() -> None:
    """The threads that would have turned the collector on again are not in the child."""
    if _pauses:
        _pauses.clear()
        gc.enable()
