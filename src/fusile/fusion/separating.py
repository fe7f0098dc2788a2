"""Giving a reduction a nest of its own, where it would hold the rest of its nest back.

A reduction in an outer loop keeps threads from sharing the loops inside that one. Reductions that
run different ways want different chunks, and vectors along different axes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from fusile.dims import Size, Symbol, product
from fusile.fusion import expressions as e
from fusile.fusion.chunks import chunk_size, outermost_reductions, runs_down_columns
from fusile.fusion.expressions import Expr, Load, Slot, Store, extent
from fusile.fusion.indices import dense_strides, offset_of
from fusile.fusion.loops import UNROLLABLE, Tuning, stride_of
from fusile.fusion.steps import Nest
from fusile.fusion.vectorizing import work_of
from fusile.ir import DType, topological_order

# With less work than this, another launch costs more than it can save.
_MUCH_WORK = 1 << 16
# The instructions of an exponential and a logarithm. Shorter chains, and longer rows, gain less
# than a second pass over memory would cost.
_LONG_CHAIN, _FEW_VECTORS = 40, 3


def separate_reductions(
    nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]
) -> list[Nest]:
    """The nest, after those that compute the reductions which are better off alone."""
    misfits = _misfits(nest, tuning)
    if not misfits or not _has_much_work(nest, tuning):
        return [nest]
    # Those that can share a pass leave together.
    alike = [x for x in misfits if (x.free, x.binds) == (misfits[0].free, misfits[0].binds)]
    first, loads = stored_apart(alike, nest.variables, new_slot)
    rest = e.transform(nest.stores, lambda x, _: loads.get(x))
    parts = first, nest._replace(stores=tuple(rest))
    return [each for part in parts for each in separate_reductions(part, tuning, new_slot)]


def separate_short_rows(
    nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]
) -> list[Nest]:
    """The nest, after those that fold its short rows and do costly work on the results.

    In a log-softmax, each row would be one long chain of steps, with the logarithm in one lane.
    """
    found = e.walk(nest.stores)
    folds = [x for x in found if isinstance(x, e.Reduce) and x.free < frozenset(nest.variables)]
    if not folds or any(x.free != folds[0].free or not _is_short(x, tuning) for x in folds):
        return [nest]

    def costly_work(stores: Iterable[Expr]) -> list[Expr]:
        outside = topological_order(stores, lambda x: () if x in folds else x.operands)
        return [x for x in outside if x.free == folds[0].free and e.cost(x) >= e.MATH_COST]

    is_long = sum(cost for cost in map(e.cost, found) if cost >= e.MATH_COST) >= _LONG_CHAIN
    if not (is_long and costly_work(nest.stores) and _has_much_work(nest, tuning)):
        return [nest]
    statistics, loads = stored_apart(folds, nest.variables, new_slot)
    rest = e.transform(nest.stores, lambda x, _: loads.get(x))
    results, loads = stored_apart(costly_work(rest), nest.variables, new_slot)
    rest = e.transform(rest, lambda x, _: loads.get(x))
    return [statistics, results, nest._replace(stores=tuple(rest))]


def _has_much_work(nest: Nest, tuning: Tuning) -> bool:
    return (tuning.known(work_of(nest)) or _MUCH_WORK) >= _MUCH_WORK


def _is_short(fold: Expr, tuning: Tuning) -> bool:
    """Whether a fold runs along a row that is too long to unroll, but has only a few vectors."""
    length, found = tuning.known(product(map(extent, fold.binds))), e.walk(fold.operands)
    is_dense = any(type(x) is Load and stride_of(x.sizes[0], fold.binds[-1]) == 1 for x in found)
    most = _FEW_VECTORS * tuning.vector_bytes // max(fold.operands[0].dtype.itemsize, 4)
    return is_dense and length is not None and UNROLLABLE < length <= most


def stored_apart(
    values: Sequence[Expr], variables: Iterable[Symbol], new_slot: Callable[[DType, Size], Slot]
) -> tuple[Nest, dict[Expr, Expr]]:
    """A nest that stores values of the same variables, and the load that reads each back."""
    variables = tuple(v for v in variables if v in values[0].free)
    extents = tuple(map(extent, variables))
    address = (offset_of(tuple(v.dim for v in variables), dense_strides(extents)),)
    slots = {x: new_slot(x.dtype, product(extents)) for x in values}
    stores = tuple(Store(x.dtype, (x,), address, tag=slot) for x, slot in slots.items())
    loads = {x: Load(x.dtype, (), address, tag=slot) for x, slot in slots.items()}
    return Nest(variables, stores), loads


def _misfits(nest: Nest, tuning: Tuning) -> list[Expr]:
    everywhere = frozenset(nest.variables)
    outer = [x for x in _reductions_in(nest.stores) if x.free < everywhere]
    # The ways in which reductions run that are needed for each element.
    ways = {
        x: (x.binds, runs_down_columns(nest, [x]), chunk_size(nest, [x], tuning))
        for x in outermost_reductions(nest)
        if x.free == everywhere
    }
    if demanding := [way for way in ways.values() if way[1] or way[2]]:
        cut = [x for x, (_, _, size) in ways.items() if size]
        # These are computed ahead of a pass, which each of its chunks would do again.
        ahead = [
            y
            for x in cut
            for y in _reductions_in(x.operands)
            if y.free <= everywhere and x.binds[0] not in y.free
        ]
        return outer or ahead or [x for x, way in ways.items() if cut and way != demanding[-1]]
    # Passes over a few rows, as in a softmax, gain more from sharing the cache.
    return [x for x in outer if tuning.are_few(x.free) and everywhere - x.free - set(x.binds)]


def _reductions_in(roots: Iterable[Expr]) -> list[Expr]:
    return [x for x in e.walk(roots) if isinstance(x, e.Reduce)]
