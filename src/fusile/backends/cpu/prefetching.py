"""Asking for memory before a kernel needs it.

A core's own prefetcher loses track of walks down columns, and idles while a later pass over a row
works from the cache. Intel's also stops at each page, but AMD's follows a plain stream best alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.bands import Band
from fusile.backends.cpu.memory import FIRST_LEVEL, LINE_BYTES, SECOND_LEVEL, Pointer
from fusile.dims import Size, Symbol
from fusile.dims.expression import terms_of
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.kernels import Kernel
from fusile.fusion.loops import UNROLLABLE, stride_of
from fusile.fusion.schedule import Loop, Statement
from fusile.ir import dtypes

_AHEAD_BYTES, _FAR_BYTES, _AHEAD_IN_COLUMNS_BYTES = 1024, 4096, 256
_MOST_LINES = 32


def _loops(statements: Sequence[Statement]) -> Iterator[Loop]:
    for statement in statements:
        if isinstance(statement, Loop):
            yield statement
            yield from _loops(statement.body)


class Prefetcher:
    """Knows, for each loop of a kernel, which of its accesses stream through memory."""

    def __init__(self, kernel: Kernel, statements: Sequence[Statement]) -> None:
        self.streams: dict[Loop, list[Expr]] = {}
        self.row = kernel.nest.variables[kernel.parallel - 1] if kernel.parallel else None
        # An array that several passes read is fetched a row ahead, by the last of them.
        self.reread: set[Expr] = set()
        homes: dict[Any, tuple[Loop, Expr]] = {}
        for loop in _loops(statements) if kernel.streams else ():
            for x in loop.body:
                if isinstance(x, e.Load | e.Store) and not x.binds and self._streams(x, kernel):
                    key = (x.tag, x.sizes[0] - terms_of(x.sizes[0]).get((), 0))
                    if key in homes and homes[key][0] is not loop:
                        self.reread.add(x)
                    homes[key] = loop, x
        for loop, x in homes.values():
            self.streams.setdefault(loop, []).append(x)

    def _streams(self, x: Expr, kernel: Kernel) -> bool:
        """What is broadcast along a shared loop is small, and stays in the cache."""
        return x.free.issuperset(kernel.nest.variables[: kernel.parallel])

    def fetch(
        self, loop: Loop, position: Position, bases: Mapping[Any, Pointer], band: Band | None
    ) -> None:
        """Write the prefetches for one iteration of a loop."""
        lines, is_amd = 0, position.function.target.is_amd
        for x in self.streams.get(loop, ()) if position.lane is not None else ():
            address, stride = x.sizes[0], position.stride(x.sizes[0])
            if not isinstance(stride, int) or not 0 < stride <= UNROLLABLE:
                continue
            if is_amd and type(x) is e.Store:
                continue
            lanes = position.active if isinstance(position.active, int) else position.lanes
            span, place = stride * x.dtype.itemsize * lanes, position
            step = _long_stride(address, loop.variable)
            # How many bytes ahead to fetch, for each level of cache.
            if band:
                place, distances = band.in_next(position), {SECOND_LEVEL: 0}
            elif loop.variable is not position.lane and step is not None:
                distances = {FIRST_LEVEL: max(span, _AHEAD_IN_COLUMNS_BYTES)}
            elif (
                x in self.reread
                and self.row
                and (step := _long_stride(address, self.row)) is not None
            ):
                address, distances = address + step, {FIRST_LEVEL: 0}
            elif is_amd:
                distances = {}
            elif len(self.streams[loop]) == 1:
                # A lone stream cannot keep enough requests in flight from the nearest cache.
                distances = {FIRST_LEVEL: _AHEAD_BYTES, SECOND_LEVEL: _FAR_BYTES}
            else:
                distances = {FIRST_LEVEL: _AHEAD_BYTES}
            start = (bases[x.tag] + place.first(address)).to(dtypes.uint8)
            for line in range(0, span, LINE_BYTES):
                if (lines := lines + 1) <= _MOST_LINES:
                    for level, distance in distances.items():
                        (start + (line + distance)).prefetch(level)


def _long_stride(address: Size, variable: Symbol) -> Size | None:
    """A variable's stride, unless rows along it are known to be short."""
    stride = stride_of(address, variable)
    return None if isinstance(stride, int) else stride
