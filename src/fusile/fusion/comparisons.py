"""Comparisons of places, as in a triangle or a band, turned into guards.

A place is an int64, so a vector of them fills eight times the registers of a vector of bytes. A
guard flips once along a row, and needs no vector at all.
"""

from __future__ import annotations

from fusile.dims import Size
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import Nest
from fusile.ir import Primitive, dtypes
from fusile.ir import primitives as p

# No sum of places and of numbers below this wraps round.
_SMALL = 1 << 32
# A loop is cut where a guard flips, which a shorter one does not repay.
_LONG_ROW = 256


def comparisons_as_guards(nest: Nest, tuning: Tuning) -> Nest:
    """The nest with guards in place of comparisons of sums of constants and places on long axes."""
    sums: dict[Expr, Size] = {}

    def replace(x: Expr, _: list[Expr]) -> Expr | None:
        if type(x) is e.Index and all((tuning.known(extent(v)) or 0) >= _LONG_ROW for v in x.free):
            sums[x] = x.sizes[0]
        elif type(x) is e.Constant and x.dtype == dtypes.int64 and abs(int(x.tag.array)) < _SMALL:
            sums[x] = int(x.tag.array)
        elif type(x) is e.Apply and x.tag[2] is None and all(y in sums for y in x.operands):
            primitive, left, right = x.tag[0], sums[x.operands[0]], sums[x.operands[-1]]
            if primitive in (p.add, p.subtract):
                sums[x] = left + right if primitive is p.add else left - right
            # Loops are chosen already, so nothing may leave the one that it is in.
            elif x.free and x.free == set(e.variables_of(right - left)):
                return _guard(primitive, right - left)
        return None

    return nest._replace(stores=tuple(e.transform(nest.stores, replace)))


def _guard(primitive: Primitive, slack: Size) -> Expr | None:
    """A comparison whose right side exceeds its left by ``slack``; None for other primitives."""
    if primitive in (p.less, p.less_equal):
        return e.Inside(dtypes.bool_, sizes=(slack - 1 if primitive is p.less else slack,))
    if primitive in (p.equal, p.not_equal):
        same = e.Inside(dtypes.bool_, sizes=(slack, -slack))
        return same if primitive is p.equal else e.apply(p.invert, same)
    return None
