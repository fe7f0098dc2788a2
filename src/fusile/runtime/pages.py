"""Asking Linux for the pages of fresh memory, which is most of the time that weights take to load.

Huge pages come much faster than small ones while the system has some ready, and much more slowly
where it must first fetch its memory back from a hypervisor.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import sys
import time

import numpy as np

_HUGE_PAGE = 1 << 21
_NO_HUGE_PAGES, _POPULATE = 15, 23
# Small pages fill as much in about a third of this.
_SLOW_SECONDS = 0.002
_PAUSE_SECONDS = 1.0


class _HugePages:
    slow_until = 0.0


@functools.cache
def c_library() -> ctypes.CDLL:
    """The C library of this process."""
    return ctypes.CDLL(None)


def advise(start: int, size: int, advice: int) -> None:
    """Call ``madvise``. A kernel that does not know the advice ignores it."""
    c_library().madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)


def populate(array: np.ndarray) -> None:
    """Map all pages of a dense array at once, in place of a fault for each. Its data stays."""
    if sys.platform != "linux":
        return
    start, end = array.ctypes.data, array.ctypes.data + array.nbytes
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    while end - start >= _HUGE_PAGE:
        if time.monotonic() < _HugePages.slow_until:
            advise(start, end - start, _NO_HUGE_PAGES)
            break
        size, began = _HUGE_PAGE - start % _HUGE_PAGE, time.thread_time()
        advise(start, size, _POPULATE)
        if time.thread_time() - began > _SLOW_SECONDS:
            _HugePages.slow_until = time.monotonic() + _PAUSE_SECONDS
        start += size
    if start < end:
        advise(start, end - start, _POPULATE)
