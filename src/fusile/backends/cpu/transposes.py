"""Transposing blocks of memory through registers."""

from __future__ import annotations

import functools

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Listing, Module
from fusile.backends.cpu.memory import SECOND_LEVEL, Pointer
from fusile.backends.cpu.remembering import written
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector
from fusile.ir import DType, dtypes

_AHEAD_ROWS = 32
_DTYPES = {1: dtypes.uint8, 2: dtypes.uint16, 4: dtypes.float32, 8: dtypes.float64}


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


def _transposed_triples(rows: list[Vector], padded: DType) -> list[Vector]:
    """The same for elements of three lanes, which fit into one lane of ``padded``."""
    places = range(len(rows))
    spread = [3 * place + min(part, 2) for place in places for part in range(4)]
    close = [4 * place + part for place in places for part in range(3)]
    columns = transposed([row.shuffle(spread).bits_as(padded).fenced() for row in rows])
    return [column.bits_as(rows[0].dtype).shuffle(close) for column in columns]


def transpose_module(target: Target, width: int) -> Module:
    """``transpose<width>(source, stride, destination, stride, rows, columns)`` for any elements.

    An element of 3 or 6 bytes, such as a pixel, is loaded as three parts and padded to four.
    """
    parts = 3 if width % 3 == 0 else 1
    part, padded = _DTYPES[width // parts], _DTYPES[1 << (width - 1).bit_length()]
    module, size = Module(target), dtypes.int64
    function = module.function(f"transpose{width}", [part], size, [part], size, size, size)
    source, source_stride, destination, stride, rows, columns = function.arguments
    side = min(target.lanes(padded), 16 if padded.itemsize >= 4 else 8)

    def at(array: Pointer, stride: Vector, row: Vector, column: Vector, line: int = 0) -> Pointer:
        return array + (row * stride + column) * parts + stride * (line * parts)

    read = functools.partial(at, source, source_stride)
    write = functools.partial(at, destination, stride)
    whole = (rows >= side) & (columns >= side)
    with (
        function.when(whole),
        function.loop(0, rows, side) as row,
        function.loop(0, columns, side) as column,
    ):
        # The last squares move back to end at the edge, and so redo a few elements.
        row, column = row.smaller(rows - side), column.smaller(columns - side)
        square = [read(row, column, line).load(side * parts) for line in range(side)]
        for line in range(_AHEAD_ROWS, _AHEAD_ROWS + side):
            read(row, column, line).prefetch(SECOND_LEVEL)
        square = transposed(square) if parts == 1 else _transposed_triples(square, padded)
        for line, vector in enumerate(square):
            write(column, row, line).store(vector)
    with function.when(~whole), function.loop(0, rows) as row, function.loop(0, columns) as column:
        write(column, row).store(read(row, column).load(parts))
    return module


@functools.cache
def transposer(width: int) -> machine.Code:
    """The loaded transpose routine for elements of so many bytes."""
    return machine.load(written(transpose_module, width), counts=False)


def transposers_for(listing: Listing) -> dict[str, machine.Code]:
    """The transpose routines that a module calls, by name."""
    names = (name for name in listing.declarations if name.startswith("transpose"))
    return {name: transposer(int(name.removeprefix("transpose"))) for name in names}
