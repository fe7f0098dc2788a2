"""A cap on the work that the algebra may do, for sizes that come from an untrusted file.

A few short expressions can multiply out to billions of terms, so their length alone is no limit.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Effort(threading.local):
    left: int | None = None


effort = _Effort()


def spend(steps: int) -> None:
    """Count work that is about to be done inside :func:`limited_effort`."""
    assert effort.left is not None
    effort.left -= steps
    if effort.left < 0:
        raise ValueError("its size expressions take more work to check than the limit allows")


@contextmanager
def limited_effort(steps: int) -> Iterator[None]:
    """Raise ``ValueError`` once the algebra in the block has handled this many factors."""
    outer, effort.left = effort.left, steps
    try:
        yield
    finally:
        effort.left = outer
