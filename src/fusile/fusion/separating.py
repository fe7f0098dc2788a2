"""Giving a reduction a nest of its own, where it would hold the rest of its nest back.

A reduction in an outer loop keeps threads from sharing the loops inside that one. Reductions that
run different ways want different chunks, and vectors along different axes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fusile.dims import Size, Symbol, product
from fusile.fusion import expressions as e
from fusile.fusion.chunks import chunk_size, outermost_reductions, runs_down_columns
from fusile.fusion.expressions import Expr, Load, Slot, Store, extent
from fusile.fusion.indices import dense_strides, offset_of
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import Nest
from fusile.fusion.vectorizing import work_of
from fusile.ir import DType

# With less work than this, another launch costs more than it can save.
_MUCH_WORK = 1 << 16


def separate_reductions(
    nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]
) -> list[Nest]:
    """The nest, after those that compute the reductions which are better off alone."""
    misfits = _misfits(nest, tuning)
    if not misfits or (tuning.known(work_of(nest)) or _MUCH_WORK) < _MUCH_WORK:
        return [nest]
    # Those that can share a pass leave together.
    alike = [x for x in misfits if (x.free, x.binds) == (misfits[0].free, misfits[0].binds)]
    first, loads = stored_apart(alike, nest.variables, new_slot)
    rest = e.transform(nest.stores, lambda x, _: loads.get(x))
    parts = first, nest._replace(stores=tuple(rest))
    return [each for part in parts for each in separate_reductions(part, tuning, new_slot)]


def stored_apart(
    values: list[Expr], variables: Iterable[Symbol], new_slot: Callable[[DType, Size], Slot]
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
