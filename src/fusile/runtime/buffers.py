"""Allocating arrays, and telling who else can reach one."""

from __future__ import annotations

import contextlib
import math
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.ir import DType
from fusile.runtime import pages, pool

SMALLEST_POOLED = 1 << 15


def allocator_for(shape: tuple[int, ...], dtype: DType) -> Callable[..., np.ndarray]:
    """What :func:`allocate` would call for such an array, for those who allocate it often."""
    size = math.prod(shape) * dtype.itemsize
    return np.empty if size < SMALLEST_POOLED or dtype.kind in "OT" else pool.shelf_for(size).lend


def allocate(shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    """An uninitialised C-ordered array."""
    return allocator_for(shape, dtype)(shape, dtype)


def allocate_lasting(shape: tuple[int, ...], dtype: DType) -> np.ndarray:
    """The same for weights, which are written at once and then kept."""
    if (size := math.prod(shape) * dtype.itemsize) < SMALLEST_POOLED:
        return np.empty(shape, dtype)
    shelf = pool.shelf_for(size, lasts=True)
    is_fresh, array = not shelf.blocks, shelf.lend(shape, dtype)
    if is_fresh:
        pages.populate(array)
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
    return (base is None or type(base) is pool.Block) and array.flags.carray


def unmap_pages(array: np.ndarray) -> None:
    """If an array lies in a file that is mapped read-only, let that file's pages leave the process.

    The next reader maps them again.
    """
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if (
        isinstance(owner, mmap.mmap)
        and hasattr(mmap, "MADV_DONTNEED")
        and memoryview(owner).readonly
    ):
        with contextlib.suppress(OSError):  # As for locked memory.
            owner.madvise(mmap.MADV_DONTNEED)


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(getattr(holder, key) if type(key) is str else holder[key])


_ALONE = _references([object()], 0)


def is_only_holder(holder: Any, key: str | int) -> bool:
    """Whether an attribute or item of ``holder`` is the only reference to its object.

    Every NumPy view refers to the array that owns its memory, so this also sees exports.
    """
    return _references(holder, key) == _ALONE
