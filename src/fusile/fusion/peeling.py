"""Cutting off the end of a loop whose addresses repeat in a short period.

In ``repeat(x, 2)[:-1]`` each lane would divide, and then gather. Without the last element, the loop
is a whole number of pairs, and splits into two that need no division.
"""

from __future__ import annotations

from fusile.dims import Size, Symbol, product
from fusile.dims.arithmetic import index_divide
from fusile.fusion import expressions as e
from fusile.fusion.expressions import extent
from fusile.fusion.groups import is_short
from fusile.fusion.loops import SHORT_ROW, Tuning, hidden, periods, split_divided
from fusile.fusion.steps import Nest

# So many divisions take longer than another launch.
_MANY_DIVISIONS = 1 << 13
_FEWEST_PERIODS, _LONGEST_UNROLLED = 8, 8


def peel_remainder(nest: Nest, tuning: Tuning) -> list[Nest]:
    """A nest over the whole periods of its vector loop and one over the rest, if that pays.

    The nest has been through `split_divided`, and so have those that come back.
    """
    found = e.walk(nest.stores)
    last = next((v for v in reversed(nest.variables) if not is_short(v)), None)
    period = next((tuning.known(count) for v, count in periods(found) if v is last), None)
    if last is None or period is None or not 1 < period <= SHORT_ROW or nest.ordered:
        return [nest]
    # What lies outside the loop would be done twice.
    if any(last not in x.free for x in found if isinstance(x, e.Reduce | e.Store)):
        return [nest]
    length, count = (tuning.known(x) for x in (extent(last), product(map(extent, nest.variables))))
    is_long = length is None or length >= _FEWEST_PERIODS * period
    if not is_long or (count is not None and count < _MANY_DIVISIONS):
        return [nest]
    total = hidden(extent(last), tuning)
    cut = index_divide(total, period) * period
    front = _part(nest, last, 0, cut)
    # If the loop starts inside a period, only unrolling ends the divisions.
    inner = front.variables[nest.variables.index(last) :]
    if period > _LONGEST_UNROLLED and any(v in inner for v, _ in periods(e.walk(front.stores))):
        return [nest]
    return [front, _part(nest, last, cut, total)]


def _part(nest: Nest, variable: Symbol, start: Size, stop: Size) -> Nest:
    new = Symbol(variable.name, limit=stop - start)
    stores = e.with_values(nest.stores, {variable: start + new.dim})
    variables = tuple(new if v is variable else v for v in nest.variables)
    return split_divided(Nest(variables, tuple(stores)))
