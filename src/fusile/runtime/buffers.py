"""The buffer pool.

A fresh allocation costs a page fault for each page, which is several times the cost of filling it.
So large buffers are lent out, and come back when the last array on them dies.
"""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.ir import DType
from fusile.runtime.counters import totals
from fusile.runtime.locks import fork_safe_lock

SMALLEST_POOLED = 1 << 15
ALIGNMENT = 64
# Idle buffers are kept up to this many bytes; the ones idle longest go first.
IDLE_LIMIT = 1 << 30

_lock = fork_safe_lock()


class _Block:
    __slots__ = ("address", "capacity", "memory")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        memory = np.empty(capacity + ALIGNMENT, np.uint8)
        self.memory = memory[-memory.ctypes.data % ALIGNMENT :]
        self.address = self.memory.ctypes.data


class _Pool:
    def __init__(self) -> None:
        self.by_capacity: dict[int, deque[_Block]] = {}
        self.by_age: dict[_Block, None] = {}
        self.idle_bytes = 0
        self.most_live = 0

    def take(self, size: int) -> _Block:
        # Eight capacities for each power of two, so that sizes that vary share buffers.
        grain = 1 << max(size.bit_length() - 4, 0)
        capacity = -(-size // grain) * grain
        with _lock:
            if blocks := self.by_capacity.get(capacity):
                block = blocks.pop()
                del self.by_age[block]
                self.idle_bytes -= capacity
            else:
                block = self._new_block(capacity)
            totals.live_bytes += capacity
            if totals.live_bytes > totals.peak_bytes:
                totals.peak_bytes = totals.live_bytes
                self.most_live = max(self.most_live, totals.live_bytes)
        return block

    def _new_block(self, capacity: int) -> _Block:
        # Sizes that keep changing must not pile up idle buffers beyond what the program uses.
        self.trim(max(self.most_live, 1 << 25))
        try:
            return _Block(capacity)
        except (MemoryError, ValueError, OverflowError):
            self.trim(0)
        try:
            return _Block(capacity)
        except (MemoryError, ValueError, OverflowError):
            raise MemoryError(
                f"cannot allocate {capacity / 2**30:,.1f} GiB for an array; work in smaller pieces"
            ) from None

    def give_back(self, block: _Block) -> None:
        with _lock:
            totals.live_bytes -= block.capacity
            self.by_capacity.setdefault(block.capacity, deque()).append(block)
            self.by_age[block] = None
            self.idle_bytes += block.capacity
            if self.idle_bytes > IDLE_LIMIT:
                self.trim(IDLE_LIMIT)

    def trim(self, limit: int) -> None:
        while self.idle_bytes > limit:
            block = self.by_capacity[next(iter(self.by_age)).capacity].popleft()
            del self.by_age[block]
            self.idle_bytes -= block.capacity


class Lease:
    """Pooled bytes at ``address``, which go back to the pool when this object dies."""

    __slots__ = ("__array_interface__", "address", "block")
    pool = _Pool()

    def __init__(self, size: int) -> None:
        self.block = self.pool.take(size)
        self.address = self.block.address

    def __del__(self) -> None:
        if hasattr(self, "block"):
            self.pool.give_back(self.block)


def allocator_for(shape: tuple[int, ...], dtype: DType) -> Callable[..., np.ndarray]:
    """What :func:`allocate` would use for such an array, for those who allocate it often."""
    return np.empty if math.prod(shape) * dtype.itemsize < SMALLEST_POOLED else allocate


def allocate(shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    """An uninitialised C-ordered array."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_POOLED or dtype.kind in "OT":
        return np.empty(shape, dtype)
    lease = Lease(size)
    lease.__array_interface__ = {  # type: ignore[attr-defined]
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        "data": (lease.address, False),
    }
    array = np.asarray(lease)
    if dtype.kind == "V":
        array.dtype = dtype  # type: ignore[misc]  # The interface has no name for bfloat16.
    return array


def copy_of(array: np.ndarray, dtype: DType | None = None) -> np.ndarray:
    """A C-ordered copy that nothing else refers to."""
    if array.nbytes < SMALLEST_POOLED:
        return np.array(array, dtype, order="C", subok=False)
    copy = allocate(array.shape, array.dtype if dtype is None else dtype)
    np.copyto(copy, array, casting="unsafe")
    return copy


def is_dense(array: np.ndarray) -> bool:
    """Whether kernels can read the array as it is."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def dense(array: np.ndarray) -> np.ndarray:
    """The array itself if kernels can read it, or else a copy."""
    return array if is_dense(array) else copy_of(array)


def owns_memory(array: np.ndarray) -> bool:
    """Whether the array is dense, writable, and no view of another."""
    base = array.base
    return (base is None or type(base) is Lease) and array.flags.carray


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(getattr(holder, key) if type(key) is str else holder[key])


_ALONE = _references([object()], 0)


def is_only_holder(holder: Any, key: str | int) -> bool:
    """Whether an attribute or item of ``holder`` is the only reference to its object.

    Every NumPy view refers to the array that owns its memory, so this also sees exports.
    """
    return _references(holder, key) == _ALONE
