"""Switches that make compiler faults show, for tests.

``FUSILE_CHECKING=1`` and ``FUSILE_ALWAYS_COMPILE=1`` turn them on for a whole process.
"""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from fusile.ir import DType
from fusile.runtime.backend import backend_named

Edge = Literal["end", "start"]
# Wide enough that an access one long row too far still hits it.
_GUARD_BYTES = 1 << 20
# The first is NaN in every float. The second is huge, for code that would swallow a NaN or a -1.
POISON = {"end": 0xFF, "start": 0x7B}


def is_set(variable: str) -> bool:
    """Whether an environment variable turns its switch on."""
    return os.environ.get(variable, "") not in ("", "0")


class _Mode:
    # The edges that successive runs of a plan guard. Checking is off when there are none.
    edges: tuple[Edge, ...] = ("end", "start") if is_set("FUSILE_CHECKING") else ()


mode = _Mode()


@contextmanager
def checking(edge: Edge | None = None) -> Iterator[None]:
    """In the block, a kernel in any thread that goes past an edge of a buffer kills the process.

    Buffers touch a guard page with this ``edge``, or by default with each edge in turn.
    """
    outer, mode.edges = mode.edges, (edge,) if edge else ("end", "start")
    try:
        yield
    finally:
        mode.edges = outer


@contextmanager
def always_compile() -> Iterator[None]:
    """In the block, even the smallest lazy graph of any thread goes through the compiler."""
    backend = backend_named("cpu")
    outer, backend.interprets_up_to = backend.interprets_up_to, -1
    try:
        yield
    finally:
        backend.interprets_up_to = outer


@functools.cache
def _mprotect() -> Any:
    signature = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return ctypes.CFUNCTYPE(*signature)(("mprotect", ctypes.CDLL(None)))


def _protect(address: int, size: int, access: int) -> None:
    if size and _mprotect()(address, size, access):
        raise MemoryError("checking mode cannot protect more pages; check a smaller program")


def guarded(shape: tuple[int, ...], dtype: DType, edge: Edge) -> np.ndarray:
    """A poisoned array with one edge against memory that cannot be touched."""
    size = math.prod(shape) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        mapping = mmap.mmap(-1, room + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size / 2**30:,.1f} GiB for an array") from None
    memory = np.frombuffer(mapping, np.uint8)
    for start in (0, _GUARD_BYTES + room):
        _protect(memory.ctypes.data + start, _GUARD_BYTES, 0)
    memory[_GUARD_BYTES : _GUARD_BYTES + room] = POISON[edge]
    return np.ndarray(shape, dtype, memory, _GUARD_BYTES + (room - size) * (edge == "end"))


def guarded_copy(array: np.ndarray, edge: Edge, writable: bool = False) -> np.ndarray:
    """A guarded copy, to which even native code cannot write unless it is ``writable``."""
    copy = guarded(array.shape, array.dtype, edge)
    copy[...] = array
    if not writable and copy.size:
        copy.flags.writeable = False
        before = copy.ctypes.data % mmap.PAGESIZE
        _protect(copy.ctypes.data - before, before + copy.nbytes, mmap.PROT_READ)
    return copy
