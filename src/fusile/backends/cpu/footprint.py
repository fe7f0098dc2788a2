"""Handing memory back to the system once compiling has no more use for it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import mmap
import sys

from fusile.backends.cpu import emitting
from fusile.runtime import pages, pool


@functools.cache
def _llvm_mappings() -> list[tuple[int, int]]:
    """Where llvmlite's library is mapped read-only, and exactly as its file has it."""
    import llvmlite.binding  # noqa: F401

    mappings = []
    with contextlib.suppress(OSError), open("/proc/self/smaps", errors="replace") as file:
        for before, after in itertools.pairwise(file.read().split("/libllvmlite.so\n")):
            span, permissions = before.rpartition("\n")[2].split()[:2]
            sizes = dict(line.split()[:2] for line in after.partition("VmFlags")[0].splitlines())
            # Relocations have changed some pages, which would be lost.
            if "w" not in permissions and sizes.get("Anonymous:") == sizes.get("Swap:") == "0":
                start, end = (int(address, 16) for address in span.split("-"))
                mappings.append((start, end - start))
    return mappings


def unmap_llvm_pages() -> None:
    """Unmap the pages of LLVM's code that were touched so far. The next use maps them again.

    Loading the library alone touches 30 MB, much of it for other processors.
    """
    for start, size in _llvm_mappings() if sys.platform == "linux" else ():
        pages.advise(start, size, mmap.MADV_DONTNEED)


def shrink() -> None:
    """Give back LLVM's pages, the pool's idle blocks, and the holes in the GNU C library's heap."""
    emitting.finish_jobs()  # A running one would map the pages again at once.
    unmap_llvm_pages()
    pool.trim(0)
    if sys.platform == "linux" and hasattr(pages.c_library(), "malloc_trim"):
        pages.c_library().malloc_trim(0)
