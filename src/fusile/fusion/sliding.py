"""Weighted sums over sliding windows, as in `numpy.convolve` or the blur of an image.

Vectors run along the results. Each weight then meets several vectors of the signal, in one
instruction each, where a window that is written out would be a long chain of additions.
"""

from __future__ import annotations

from fusile.dims import Symbol, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, extent
from fusile.fusion.loops import SHORT, SHORT_ROW, SHORT_SUM, UNROLLABLE, Tuning, stride_of
from fusile.fusion.pairing import in_short_sums
from fusile.fusion.steps import Nest
from fusile.fusion.vectorizing import Choice, parallel_depth
from fusile.ir import dtypes, primitives

# A shorter row has too few vectors to hide the latency of its sums.
_SHORTEST_ROW = 12


def sliding_choice(nest: Nest, tuning: Tuning) -> Choice | None:
    """The way to run a nest whose folds are all such sums, of many terms."""
    folds = [x for x in e.walk(nest.stores) if isinstance(x, e.Reduce | e.Scan)]
    if not folds or not 0 < parallel_depth(nest) == len(nest.variables):
        return None
    lane = nest.variables[-1]
    length = tuning.known(extent(lane)) or SHORT_ROW + 1
    if length < _SHORTEST_ROW or not all(_slides(x, lane, tuning) for x in folds):
        return None

    def replace(x: Expr, operands: list[Expr]) -> Expr | None:
        if x not in folds:
            return None
        if (tuning.known(product(map(extent, x.binds))) or SHORT_SUM + 1) <= SHORT_SUM:
            return e.Dot(x.dtype, tuple(operands), (), x.binds, ("add", False))
        *outer, inner = x.binds
        row = e.Reduce(x.dtype, tuple(operands), (), (inner,), x.tag)
        total = in_short_sums(row, operands[0], tuning)
        assert total is not None
        return e.Reduce(x.dtype, (total,), (), tuple(outer), x.tag) if outer else total

    stores = tuple(e.transform(nest.stores, replace))
    # Threads do not split a short row, if there are rows to share instead.
    parallel = max(len(nest.variables) - (length <= SHORT_ROW), 1)
    return Choice(nest._replace(stores=stores), parallel, lane)


def _slides(fold: Expr, lane: Symbol, tuning: Tuning) -> bool:
    [term] = fold.operands
    is_sum = type(fold) is e.Reduce and fold.tag[0] == "add"
    is_product = type(term) is e.Apply and term.tag[0] is primitives.multiply
    if not (is_sum and is_product and fold.dtype in (dtypes.float32, dtypes.float64)):
        return False
    count = tuning.known(product(map(extent, fold.binds)))
    loads = [x for x in e.walk([term]) if type(x) is Load and lane in x.free]
    steps = [stride_of(x.sizes[0], fold.binds[-1]) for x in loads]
    return (
        (count is None or count > UNROLLABLE)
        and not any(x.binds or stride_of(x.sizes[0], lane) != 1 for x in loads)
        and any(isinstance(step, int) and 0 < abs(step) <= SHORT for step in steps)
        and not any(isinstance(x, e.Reduce) for x in e.walk([term]))
    )
