"""Taking each of many small matrices as one vector.

In ``a + a.mT`` on many 6x6 matrices, neither short axis fills a vector, and each would need a
gather. But a whole matrix fits into a few registers, where shuffles can rearrange it.
"""

from __future__ import annotations

from typing import Any

from fusile.fusion import expressions as e
from fusile.fusion.expressions import extent
from fusile.fusion.loops import UNROLLABLE, Tuning, stride_of
from fusile.fusion.steps import Nest
from fusile.fusion.vectorizing import Choice

_FEWEST_ELEMENTS = 8
# From this cost on, arithmetic takes longer than the shuffles that a block saves.
_COSTLY = 18
# All is written out for each register. More than this spills, and takes long to compile.
_MOST_INSTRUCTIONS, _MOST_ELEMENTS_LOADED = 400, 700


def block_choice(nest: Nest, tuning: Tuning) -> Choice | None:
    """The way to run an elementwise nest with its last two axes in the lanes, if that pays."""
    axes = nest.variables[-2:]
    shape: Any = [extent(axis) for axis in axes]
    if len(nest.variables) < 3 or nest.ordered or not all(_is_short(n) and n > 1 for n in shape):
        return None
    rows, columns = shape
    found = e.walk(nest.stores)
    for x in (x for x in found if type(x) not in (e.Apply, e.Constant)):
        if type(x) not in (e.Load, e.Store) or x.binds or x.sizes[1:]:
            return None
        strides = [stride_of(x.sizes[0], axis) for axis in axes]
        if not all(map(_is_short, strides)):
            return None
        if type(x) is e.Store and (strides != [columns, 1] or len(x.operands) > 1):
            return None
    if not _pays([x for x in found if x.free.intersection(axes)], rows, columns, tuning):
        return None
    return Choice(nest, len(nest.variables) - 2, axes[0], is_block=True)


def _is_short(size: Any) -> bool:
    """Kernels have such numbers as constants, and not as parameters."""
    return isinstance(size, int) and abs(size) <= UNROLLABLE


def _pays(body: list[e.Expr], rows: int, columns: int, tuning: Tuning) -> bool:
    lanes = tuning.vector_bytes // max(x.dtype.itemsize for x in body)
    count, cost = rows * columns, sum(map(e.cost, body))
    registers = -(-count // lanes)
    rows_fill_vectors = columns >= 8 and columns % lanes == 0
    wastes_work = cost >= _COSTLY and 3 * count < 2 * registers * lanes
    return (
        count >= _FEWEST_ELEMENTS
        and not (rows_fill_vectors or wastes_work)
        and registers * cost <= _MOST_INSTRUCTIONS
        and count * sum(type(x) is e.Load for x in body) <= _MOST_ELEMENTS_LOADED
    )
