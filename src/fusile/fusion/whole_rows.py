"""Rows of a few vectors whose fixed length a kernel keeps, although they are not short.

Such a row is one wide vector under constant masks. With its length as a parameter, the loop's tail
takes as long as a vector or two, and cutting it into stretches at a pad's guards as long as ten.
"""

from __future__ import annotations

from fusile.dims import Symbol, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.loops import SHORT_ROW, Tuning, stride_of
from fusile.fusion.vectorizing import Choice
from fusile.ir import dtypes

_MOST_VECTORS, _MOST_GUARDED_VECTORS = 8, 16
_LONGEST, _MOST_INSTRUCTIONS = 256, 512
# With fewer elements, it is worth more that all lengths share a kernel.
_MANY_ELEMENTS = 1 << 15
# The narrowest element that vectors of so many bytes can load and store under a mask.
_NARROWEST = {64: 1, 32: 4}
_PLAIN = (e.Constant, e.Index, e.Inside, e.Apply, e.Load, e.Store, e.Reduce)


def with_whole_rows(choice: Choice, tuning: Tuning) -> tuple[Choice, int]:
    """A choice whose threads do not split such rows, and up to which length loops are fixed."""
    if choice.lane is not None or choice.nest.ordered or not tuning.specialize:
        return choice, SHORT_ROW
    found, outer = e.walk(choice.nest.stores), choice.nest.variables
    folds = {x.binds for x in found if isinstance(x, e.Reduce)}
    loops = (*outer, *next(iter(folds), ()))
    length = tuning.known(extent(loops[-1])) if len(loops) > 1 and len(folds) <= 1 else None
    if length is None or not SHORT_ROW < length <= _LONGEST:
        return choice, SHORT_ROW
    count = tuning.known(product(map(extent, loops))) or _MANY_ELEMENTS
    if count < _MANY_ELEMENTS or not _pays(found, loops[-1], length, tuning):
        return choice, SHORT_ROW
    return choice._replace(parallel=min(choice.parallel, len(loops) - 1)), length


def _pays(found: list[Expr], row: Symbol, length: int, tuning: Tuning) -> bool:
    along = [x for x in found if row in x.free]
    widest = max(4 if dtypes.is_half(x.dtype) else x.dtype.itemsize for x in found)
    vectors = -(-length * widest // tuning.vector_bytes)
    if not all(type(x) in _PLAIN and _suits_masks(x, row, tuning) for x in along):
        return False
    if vectors * sum(map(e.cost, along)) > _MOST_INSTRUCTIONS:
        return False
    if any(type(x) is e.Inside for x in along):
        return vectors <= _MOST_GUARDED_VECTORS
    has_tail = length * widest % tuning.vector_bytes != 0
    return vectors <= _MOST_VECTORS and has_tail and e.Reduce not in map(type, found)


def _suits_masks(x: Expr, row: Symbol, tuning: Tuning) -> bool:
    if type(x) not in (e.Load, e.Store):
        return True
    has_masks = x.dtype.itemsize >= _NARROWEST.get(tuning.vector_bytes, 16)
    return has_masks and not x.binds and stride_of(x.sizes[0], row) in (-1, 0, 1)
