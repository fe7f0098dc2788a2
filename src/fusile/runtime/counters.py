"""Running totals of what fusile has done."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fusile.runtime import pool


@dataclasses.dataclass(slots=True)
class Stats:
    """Running totals for this process. Read a field as ``stats().traces`` or ``stats()["traces"]``.

    Attributes:
        traces: Times that ``jit`` or ``capture`` ran a Python function on placeholders.
        compiles: Kernels built by LLVM. One found in a cache does not count.
        launches: Compiled kernels run.
        fallbacks: Operations that the ``cpu`` backend handed to NumPy because it cannot compile
            them. Tiny lazy graphs, which run on NumPy by choice, do not count.
        live_bytes: Bytes in pooled buffers (those of 32 KiB or more) that are in use.
        peak_bytes: The most that ``live_bytes`` has been.
        fallback_operations: ``fallbacks`` by the operation's name.
    """

    traces: int = 0
    compiles: int = 0
    launches: int = 0
    fallbacks: int = 0
    live_bytes: int = 0
    peak_bytes: int = 0
    fallback_operations: Mapping[str, int] = dataclasses.field(default_factory=Counter)

    def keys(self) -> list[str]:
        """The names of the fields, so that ``dict(stats())`` works."""
        return [field.name for field in dataclasses.fields(self)]

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return getattr(self, name)


totals = Stats()


def count_fallback(operation: str) -> None:
    """Note that an operation left the compiled path."""
    totals.fallbacks += 1
    totals.fallback_operations[operation] += 1  # type: ignore[index]


def stats(*, reset_peak: bool = False) -> Stats:
    """A snapshot of the running totals; ``reset_peak`` first lowers the peak to the live bytes."""
    totals.live_bytes, totals.peak_bytes = pool.usage(reset_peak)
    return dataclasses.replace(totals, fallback_operations=dict(totals.fallback_operations))
