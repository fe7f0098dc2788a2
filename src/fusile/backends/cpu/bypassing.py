"""Writing large results past the caches.

A plain store first reads its line from memory. For a result that cannot stay in the caches anyway,
a non-temporal store saves that read. It is used on AMD's processors, where it was measured to pay.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fusile.backends.cpu.builder import Function
from fusile.backends.cpu.memory import LINE_BYTES, Pointer
from fusile.backends.cpu.vectors import Vector, select
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.kernels import Kernel
from fusile.ir import dtypes

# In a shorter run, the lines at its two ends would be too large a part.
_SHORTEST_RUN_BYTES = 1024


@functools.cache
def least_bytes(threads: int) -> float:
    """The smallest result that so many threads write past the caches: half of their last level."""
    folder = Path("/sys/devices/system/cpu/cpu0/cache/index3")
    with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
        size = int((folder / "size").read_text().strip().removesuffix("K")) << 10
        sharers = int((folder / "shared_cpu_map").read_text().replace(",", ""), 16).bit_count()
        return size * -(-threads // sharers) / 2
    return float("inf")


def _reads_as_much(found: list[Expr]) -> bool:
    """Where much less is read than written, plain stores have the memory to themselves."""
    rank = max(len(x.free) for x in found if type(x) is e.Store)
    innermost = [x for x in found if len(x.free) >= rank]
    read = sum(x.dtype.itemsize for x in innermost if type(x) in (e.Load, e.TileLoad))
    return 2 * read >= sum(
        x.dtype.itemsize * len(x.values) for x in innermost if type(x) is e.Store
    )


class Bypass:
    """Writes a kernel's stores so that they can go past the caches, as a flag says at run time."""

    def __init__(
        self, function: Function, kernel: Kernel, flag: Vector, bases: Mapping[Any, Pointer]
    ) -> None:
        self.function = function
        found = e.walk(kernel.nest.stores) if kernel.streams and function.target.is_amd else []
        read = dict.fromkeys(x.tag for x in found if type(x) in (e.Load, e.Transposed))
        stores = kernel.nest.stores if found and _reads_as_much(found) else ()
        # One for each array that must be stored plainly after all, and else zero.
        self._refusals: dict[Any, Vector] = {}
        for slot in dict.fromkeys(x.tag for x in stores if x.tag not in read):
            # An array that is updated in place has just been read into the caches.
            refused = flag == 0
            for other in read:
                refused |= bases[other].address() == bases[slot].address()
            self._refusals[slot] = refused.to(dtypes.int64)

    def covers(self, slot: Any) -> bool:
        """Whether stores to this array may bypass the caches."""
        return slot in self._refusals

    def is_refused(self, slot: Any) -> Vector:
        """Whether an array that is covered is stored plainly in this call."""
        return self._refusals[slot] != 0

    def head(self, slot: Any, start: Pointer, count: Vector) -> Vector:
        """How many of so many elements to write first, so that the rest starts a cache line."""
        shift = start.stored.itemsize.bit_length() - 1
        pays = ~self.is_refused(slot) & (count >= _SHORTEST_RUN_BYTES >> shift)
        return select(pays, (-start.address() & (LINE_BYTES - 1)) >> shift, 0)

    def store(self, slot: Any, place: Pointer, value: Vector) -> None:
        """Store a vector, past the caches if it is whole lines."""
        if not self.covers(slot) or value.lanes * place.stored.itemsize % LINE_BYTES:
            return place.store(value)
        # See `Target.splits_long_masks`.
        place, value = place.to(place.stored), value.to(place.stored)
        is_plain = (place.address() | self._refusals[slot]) & (LINE_BYTES - 1) != 0
        with self.function.when(is_plain):
            place.store(value)
        with self.function.when(~is_plain):
            place.store_lines(value)

    def finish(self) -> None:
        """Make the stores visible to other threads."""
        if self._refusals:
            with self.function.when(functools.reduce(Vector.smaller, self._refusals.values()) == 0):
                self.function.call("llvm.x86.sse.sfence")
