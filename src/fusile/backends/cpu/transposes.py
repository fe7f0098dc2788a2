"""Transposing blocks of memory through registers."""

from __future__ import annotations

import functools

import numpy as np

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Listing, Module
from fusile.backends.cpu.memory import SECOND_LEVEL
from fusile.backends.cpu.remembering import written
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector
from fusile.ir import DType, dtypes

_AHEAD_ROWS = 32


def transposed(rows: list[Vector]) -> list[Vector]:
    """The columns of a square of vectors."""
    count, span = len(rows), 1
    while span < count:
        # Swap the off-diagonal blocks of this span; after all spans, every element has moved.
        low = [lane if not lane & span else count + lane - span for lane in range(count)]
        high = [lane + span if not lane & span else count + lane for lane in range(count)]
        rows = [
            rows[row - span].shuffle(high, rows[row])
            if row & span
            else rows[row].shuffle(low, rows[row + span])
            for row in range(count)
        ]
        # LLVM would spend milliseconds on trying to merge these shuffles with the next.
        rows = [row.fenced() if row.dtype.kind == "f" else row for row in rows]
        span *= 2
    return rows


def transpose_module(target: Target, width: int) -> Module:
    """``transpose<width>(source, stride, destination, stride, rows, columns)`` for any elements."""
    dtype: DType = np.dtype({1: "u1", 2: "u2", 4: "f4", 8: "f8"}[width])
    module, size = Module(target), dtypes.int64
    function = module.function(f"transpose{width}", [dtype], size, [dtype], size, size, size)
    source, source_stride, destination, stride, rows, columns = function.arguments
    side = min(target.lanes(dtype), 16 if width >= 4 else 8)
    whole = (rows >= side) & (columns >= side)
    with (
        function.when(whole),
        function.loop(0, rows, side) as row,
        function.loop(0, columns, side) as column,
    ):
        # The last squares move back to end at the edge, and so redo a few elements.
        row, column = row.smaller(rows - side), column.smaller(columns - side)
        corner, target_corner = (
            source + row * source_stride + column,
            destination + column * stride + row,
        )
        square = [(corner + source_stride * line).load(side) for line in range(side)]
        for line in range(_AHEAD_ROWS, _AHEAD_ROWS + side):
            (corner + source_stride * line).prefetch(SECOND_LEVEL)
        for line, vector in enumerate(transposed(square)):
            (target_corner + stride * line).store(vector)
    with function.when(~whole), function.loop(0, rows) as row, function.loop(0, columns) as column:
        (destination + column * stride + row).store((source + row * source_stride + column).load())
    return module


@functools.cache
def transposer(width: int) -> machine.Code:
    """The loaded transpose routine for elements of so many bytes."""
    return machine.load(written(transpose_module, width), counts=False)


def transposers_for(listing: Listing) -> dict[str, machine.Code]:
    """The transpose routines that a module calls, by name."""
    names = (name for name in listing.declarations if name.startswith("transpose"))
    return {name: transposer(int(name[-1])) for name in names}
