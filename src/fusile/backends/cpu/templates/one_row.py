"""Products of a single row, which only stream the matrix through the processor.

Memory is mostly fastest when it is read in several places at once, so all but `panel_module`
take rows that lie far apart. Each is ``routine(vector, matrix, stride, count, length, result)``,
and makes ``count`` results from a vector of ``length`` elements.
"""

from __future__ import annotations

from fusile.backends.cpu.builder import Function, Module, Variable
from fusile.backends.cpu.conversions import widened
from fusile.backends.cpu.folds import fold_pieces
from fusile.backends.cpu.memory import SECOND_LEVEL
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.templates.packing import clear, in_vectors
from fusile.backends.cpu.templates.parameters import Routine, routine
from fusile.backends.cpu.vectors import Vector, multiply_add
from fusile.ir import DType, dtypes

# How many dot products run together, and after how many steps their sums start anew.
_DOTS, _DOT_STEPS = 4, 128
# Enough sums to hide an FMA's latency, and how many rows they take before they start anew.
_CHAINS, _BLOCK_ROWS = 8, 1024
_AHEAD_ELEMENTS = 512


def _streams(target: Target) -> tuple[int, int]:
    """How many rows to read at once, and on Intel's cores how many bytes ahead to fetch each.

    No power of two, or the streams of such a matrix would all fall into the same cache sets.
    """
    if target.is_amd:
        return 5 if _fetches_next_rows(target) else 7, 0
    return (6, 512) if target.has_amx else (10, 256)


def _fetches_next_rows(target: Target) -> bool:
    """Only a Zen 4 gains from that. The cores before and after it do better by themselves."""
    return target.is_amd and not (target.is_early_zen or target.is_late_zen)


def _routine(module: Module, dtype: DType, stored: DType) -> Function:
    return module.function("routine", [dtype], [stored], *[dtypes.int64] * 3, [dtype])


def dots_module(target: Target, dtype: DType) -> Module:
    """The dot product with each row of the matrix: a row times a transposed operand."""
    module, lanes = Module(target), target.lanes(dtype)
    function = _routine(module, dtype, dtype)
    vector, matrix, stride, count, length, result = function.arguments
    apart = (count + (_DOTS - 1)) // _DOTS
    with function.loop(0, apart) as first:
        rows = [(first + apart * part).smaller(count - 1) for part in range(_DOTS)]
        zero = function.constant(0, dtype, lanes)
        totals = [function.variable(zero) for _ in rows]
        with function.loop(0, length, _DOT_STEPS * lanes) as start:
            sums = [function.variable(zero) for _ in rows]

            def take(index: Vector, mask: Vector | None) -> None:
                x = (vector + start + index).load(lanes, mask)
                for row, part in zip(rows, sums):
                    line = (matrix + row * stride + start + index).load(lanes, mask)
                    part.value = multiply_add(x, line, part.value)

            in_vectors(function, (length - start).smaller(_DOT_STEPS * lanes), lanes, take)
            for total, part in zip(totals, sums):
                total.value += part.finish()
        for row, total in zip(rows, totals):
            (result + row).store(fold_pieces(total.value, 1, Vector.__add__))
    return module


def combination_module(target: Target, dtype: DType, stored: DType) -> Module:
    """The sum of the matrix's rows, weighted by the vector. It writes whole vectors of results."""
    module, lanes = Module(target), target.lanes(dtype)
    function = _routine(module, dtype, stored)
    vector, matrix, stride, count, length, result = function.arguments
    streams, ahead = _streams(target)

    def add(rows: list[Vector]) -> None:
        weights = [(vector + row).load().splat(lanes) for row in rows]
        starts = [(matrix + row * stride).opaque() for row in rows]

        def take(index: Vector, mask: Vector | None) -> None:
            total = function.constant(0, dtype, lanes)
            for weight, start in zip(weights, starts):
                if ahead:
                    (start + index + ahead // stored.itemsize).prefetch()
                elif _fetches_next_rows(target):
                    (start + index + stride).prefetch(SECOND_LEVEL)
                total = multiply_add(weight, widened((start + index).load(lanes, mask)), total)
            (result + index).store((result + index).load(lanes) + total)

        in_vectors(function, count, lanes, take)

    clear(function, result, count)
    apart = length // streams
    with function.loop(0, apart) as first:
        add([first + apart * part for part in range(streams)])
    with function.loop(apart * streams, length) as row:
        add([row])
    return module


def panel_module(target: Target, dtype: DType, stored: DType, width: int) -> Module:
    """Like :func:`combination_module` for a packed panel, which it reads as one stream."""
    module, lanes = Module(target), target.lanes(dtype)
    function = _routine(module, dtype, stored)
    vector, matrix, _, _, length, result = function.arguments
    columns = range(0, width, lanes)
    step = _CHAINS // len(columns)

    def add(row: Vector, sums: list[Variable[Vector]]) -> None:
        weight, start = (vector + row).load(), matrix + row * width
        # Widening takes so many instructions a line that an early Zen does not look far enough.
        if target.is_early_zen and stored != dtype:
            (start + _AHEAD_ELEMENTS).prefetch()
        for column, total in zip(columns, sums):
            total.value = multiply_add(weight, widened((start + column).load(lanes)), total.value)

    clear(function, result, function.integer(width))
    with function.loop(0, length, _BLOCK_ROWS) as first:
        zero, last = function.constant(0, dtype, lanes), (first + _BLOCK_ROWS).smaller(length)
        chains = [[function.variable(zero) for _ in columns] for _ in range(step)]
        with function.loop(first, last & -step, step) as row:
            for number, sums in enumerate(chains):
                add(row + number, sums)
        with function.loop(last & -step, last) as row:
            add(row, chains[0])
        for column, *sums in zip(columns, *chains):
            place = result + column
            place.store(sum((total.value for total in sums), place.load(lanes)))
    return module


def row_routine(dtype: DType, stored: DType, packed_width: int | None) -> Routine:
    """The routine for a matrix in rows, or in panels. AMD's cores read a panel best as it lies."""
    if packed_width and host_target().is_amd:
        return routine(panel_module, dtype, stored, packed_width)
    return routine(combination_module, dtype, stored)
