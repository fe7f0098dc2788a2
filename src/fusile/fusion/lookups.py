"""Gathers from so few elements that a vector can pick its lanes out of registers.

That is the case for a codebook, the edges of some bins, and the columns of short rows.
"""

from __future__ import annotations

from typing import NamedTuple

from fusile.dims import Symbol
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.loops import Tuning, stride_of
from fusile.ir import DType


class Table(NamedTuple):
    """Each lane picks one of ``span`` consecutive elements, which start ``step`` after the last's.

    So many ``registers`` hold them for one register's lanes, with ``width`` bytes for each.
    """

    span: int
    step: int
    width: int
    registers: int
    permutations: int


def _width(dtype: DType, vector_bytes: int) -> int:
    """Narrow elements are widened until an instruction permutes them."""
    return max(dtype.itemsize, 2 if vector_bytes == 64 else 4)


def most_entries(dtype: DType, vector_bytes: int) -> int:
    """Up to four permutations beat a gather. With AVX-512, each of them reads two registers."""
    width = _width(dtype, vector_bytes)
    return 512 // width if vector_bytes == 64 else 32 if (vector_bytes, width) == (32, 4) else 0


def varying_indices(load: Expr, lane: Symbol | None) -> list[Symbol]:
    """The symbols of a gather's indices that differ from lane to lane."""
    return [symbol for symbol, index in zip(load.binds, load.operands) if lane in index.free]


def table_of(load: Expr, lane: Symbol | None, tuning: Tuning) -> Table | None:
    """Where the lanes of a gather pick from, if that fits into a few registers."""
    address, *guards = load.sizes
    step = None if guards or lane is None or not load.binds else stride_of(address, lane)
    indices, span = varying_indices(load, lane), 1
    if not isinstance(step, int) or step < (0 if indices else 2):
        return None
    for symbol in indices:
        stride, count = stride_of(address, symbol), tuning.known(extent(symbol))
        if not count or not isinstance(stride, int) or stride <= 0:
            return None
        span += stride * (count - 1)
    width = _width(load.dtype, tuning.vector_bytes)
    lanes = tuning.vector_bytes // width
    length = (lanes - 1) * step + span
    if length > most_entries(load.dtype, tuning.vector_bytes):
        return None
    registers = -(-length // lanes)
    permutations = -(-registers // 2) if tuning.vector_bytes == 64 else registers
    return Table(span, step, width, registers, permutations)
