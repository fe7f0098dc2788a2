"""Loads for a small matrix whose elements, row after row, are the lanes of one vector."""

from __future__ import annotations

from typing import Any

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.interleaving import pick
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, join
from fusile.dims import Size
from fusile.fusion.expressions import extent
from fusile.fusion.loops import stride_of
from fusile.fusion.schedule import Loop


class Block:
    """A loop over a few rows and the loop over a few columns inside it, as one ``loop``."""

    def __init__(self, rows: Loop) -> None:
        *before, columns = rows.body
        assert isinstance(columns, Loop)
        self.loop = Loop(columns.variable, [*before, *columns.body])
        self._axes = rows.variable, columns.variable
        self._shape: Any = tuple(map(extent, self._axes))
        self.count: int = self._shape[0] * self._shape[1]

    def load(self, position: Position, base: Pointer, address: Size) -> Vector:
        """Load all that lies between the first and the last element, and pick the lanes from it."""
        strides: Any = [stride_of(address, axis) for axis in self._axes]
        rows, columns = map(range, self._shape)
        offsets = [row * strides[0] + column * strides[1] for row in rows for column in columns]
        lowest, span = min(offsets), max(offsets) - min(offsets) + 1
        start = (base + position.first(address) + lowest).to(base.stored)

        lanes = min(position.function.target.lanes(base.stored), position.lanes)
        step = min(lanes, 1 << (span.bit_length() - 1))
        # The last piece moves back, so that nothing past the last element is read.
        firsts = [min(first, span - step) for first in range(0, span, step)]
        repeated = [lane % step for lane in range(lanes)]
        pieces = [(start + first).load(step).shuffle(repeated) for first in firsts]

        numbers = [(offset - lowest) // step for offset in offsets]
        places = [n * lanes + offset - lowest - firsts[n] for n, offset in zip(numbers, offsets)]
        places += places[-1:] * (position.lanes - self.count)
        parts = [
            pick(pieces, places[first : first + lanes]) for first in range(0, len(places), lanes)
        ]
        return join(parts).to(base.dtype)
