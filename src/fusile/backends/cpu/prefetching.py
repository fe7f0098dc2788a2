"""Asking for memory before a kernel needs it.

A core's own prefetcher stops at each page, loses track of walks down columns, and idles while a
later pass over a row works from the cache. Each of those leaves bandwidth unused. AMD's follows a
plain stream best alone, and before Zen 5 a fetch into the nearest cache slows any stream.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.bands import Band
from fusile.backends.cpu.bypassing import Bypass
from fusile.backends.cpu.memory import FIRST_LEVEL, LINE_BYTES, SECOND_LEVEL, Pointer
from fusile.backends.cpu.vectors import Vector
from fusile.backends.cpu.widths import LIGHT_WORK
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

    def __init__(
        self,
        kernel: Kernel,
        statements: Sequence[Statement],
        bases: Mapping[Any, Pointer],
        bypass: Bypass,
    ) -> None:
        self.bases, self.bypass = bases, bypass
        self.streams: dict[Loop, list[Expr]] = {}
        self.row = kernel.nest.variables[kernel.parallel - 1] if kernel.parallel else None
        # Loops that the threads do not share lie around the lanes only in a walk over a panel.
        inner = kernel.nest.variables[kernel.parallel :]
        self.partner = inner[0] if kernel.lane in inner[1:] else None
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

    def fetch(self, loop: Loop, position: Position, band: Band | None) -> None:
        """Write the prefetches for one iteration of a loop."""
        function, lines = position.function, 0
        for x in self.streams.get(loop, ()) if position.lane is not None else ():
            stride = position.stride(x.sizes[0])
            is_backward = stride == -1 and function.target.is_late_zen
            if not isinstance(stride, int) or not (0 < stride <= UNROLLABLE or is_backward):
                continue
            lanes = position.active if isinstance(position.active, int) else position.lanes
            span = abs(stride) * x.dtype.itemsize * lanes
            # A loop that moves a pixel at a time would ask for each line many times.
            if 4 * span < LINE_BYTES and not loop.adds_to_a_fold:
                continue
            offset, distances = self._ahead(x, loop, position, band, span)
            start = (self.bases[x.tag] + offset).to(dtypes.uint8)
            offsets = range(0, span, LINE_BYTES)[: max(_MOST_LINES - lines, 0)]
            lines += len(offsets)
            # A line that is to be written past the caches must not be in them.
            depends = distances and self.bypass.covers(x.tag)
            with function.when(self.bypass.is_refused(x.tag)) if depends else nullcontext():
                for line in offsets:
                    for level, distance in distances.items():
                        (start + (line + distance)).prefetch(level)

    def _ahead(
        self, x: Expr, loop: Loop, position: Position, band: Band | None, span: int
    ) -> tuple[Vector, dict[int, int]]:
        """An element's offset, and for each level of cache how many bytes past it to fetch."""
        address = x.sizes[0]
        if position.stride(address) == -1:  # The next of short rows, or the rest of a long one.
            return position.first(address), {FIRST_LEVEL: _FAR_BYTES, SECOND_LEVEL: -_FAR_BYTES}
        if band:
            return band.in_next(position).first(address), {SECOND_LEVEL: 0}
        if self.partner is not None:
            later = position.at({self.partner: position.values[self.partner] + 2})
            return later.first(address), {FIRST_LEVEL: 0}
        if loop.variable is not position.lane and _long_stride(address, loop.variable) is not None:
            return position.first(address), {FIRST_LEVEL: max(span, _AHEAD_IN_COLUMNS_BYTES)}
        if x in self.reread and self.row and (step := _long_stride(address, self.row)) is not None:
            return position.first(address + step), {FIRST_LEVEL: 0}
        if position.function.target.is_amd:
            # One dense run, or whole rows that are folded one after another.
            is_plain = position.stride(address) == 1 and len(x.free) <= 1 + bool(loop.folds)
            if position.function.target.is_early_zen:
                is_plain = is_plain and _is_light(loop)
            level = FIRST_LEVEL if position.function.target.is_late_zen else SECOND_LEVEL
            distances = {} if is_plain else {level: _FAR_BYTES}
        elif len(self.streams[loop]) == 1 and position.function.target.has_amx:
            # On these newer cores, a second request for each line slows what the last level holds.
            distances = {FIRST_LEVEL: 2 * _AHEAD_BYTES}
        elif len(self.streams[loop]) == 1:
            # A lone stream cannot keep enough requests in flight from the nearest cache.
            distances = {FIRST_LEVEL: _AHEAD_BYTES, SECOND_LEVEL: _FAR_BYTES}
        else:
            distances = {FIRST_LEVEL: _AHEAD_BYTES}
        return position.first(address), distances


def _is_light(loop: Loop) -> bool:
    """Whether an early Zen runs far enough ahead of a loop by itself to keep memory busy."""
    values = [x for x in (*loop.body, *loop.folds) if isinstance(x, Expr)]
    is_long = any(type(x) in (e.ArgReduce, e.Scan) for x in values)
    return not is_long and sum(map(e.cost, values)) <= LIGHT_WORK


def _long_stride(address: Size, variable: Symbol) -> Size | None:
    """A variable's stride, unless rows along it are known to be short."""
    stride = stride_of(address, variable)
    return None if isinstance(stride, int) else stride
