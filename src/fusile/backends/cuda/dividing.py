"""Dividing a nest into those that each keep a GPU busy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fusile.backends.cuda.forms import (
    Form,
    Parts,
    accesses_in,
    flattened,
    for_lone_threads,
    for_teams,
    is_coalesced,
    loops_in,
)
from fusile.dims import Size, Symbol, ceil_divide, maximum, minimum, product, substitute
from fusile.fusion import expressions as e
from fusile.fusion import loops
from fusile.fusion.expressions import Expr, Load, Slot, Store, extent
from fusile.fusion.indices import dense_strides, offset_of
from fusile.fusion.loops import UNROLLABLE, Tuning, hidden
from fusile.fusion.schedule import Loop, Statement, arrange, arrange_inside
from fusile.fusion.separating import stored_apart
from fusile.fusion.steps import Nest
from fusile.fusion.unrolling import unroll_reductions
from fusile.ir import DType, dtypes
from fusile.ir import primitives as p

NewSlot = Callable[[DType, Size], Slot]
# So many teams, or lone threads, fill a large GPU. They are fixed, so that the bits are too.
_TEAMS, _LONE_THREADS = 2048, 1 << 19
# The least that is worth a part of its own, for a team and for a lone thread.
_TEAM_PART, _LONE_PART = 1 << 13, 32
# So few elements stay in the cache, where it matters little in which order they are read.
_CACHED = 1 << 19


def forms_for(nest: Nest, tuning: Tuning, new_slot: NewSlot) -> list[Form]:
    """The kernels that run a nest, in order."""
    nest = loops.merge_dense(loops.order_reductions(loops.split_divided(nest)))
    return _Divider(tuning, new_slot).divide(_without_short_folds(nest, tuning))


def _without_short_folds(nest: Nest, tuning: Tuning) -> Nest:
    """Written out, a short fold's loads can leave the loops around it."""
    folds = [x for x in e.walk(nest.stores) if isinstance(x, e.Reduce)]
    is_nested = any(not x.free.issubset(nest.variables) for x in folds)
    return unroll_reductions(nest, UNROLLABLE if is_nested and tuning.specialize else loops.SHORT)


def _depth(nest: Nest) -> int:
    """How many of the nest's variables lie outside all its folds and stores."""
    statements = arrange(nest)
    for depth in range(len(nest.variables)):
        inner = loops_in(statements)
        if any(loop.folds for loop in inner) or any(type(x) is Store for x in statements):
            return depth
        statements = inner[0].body
    return len(nest.variables)


def _inner_passes(
    statements: Sequence[Statement], around: tuple[Symbol, ...]
) -> Iterator[tuple[Loop, tuple[Symbol, ...]]]:
    """The loops of folds inside other loops, each with the variables around it."""
    for outer in loops_in(statements):
        variables = (*(v for v in around if v is not outer.variable), outer.variable)
        yield from ((loop, variables) for loop in loops_in(outer.body) if loop.folds)
        yield from _inner_passes(outer.body, variables)


def _walks_rows(loop: Loop, around: Sequence[Symbol]) -> bool:
    """Whether an inner fold reads the rows of a whole array, which wants teams of its own."""
    variables, body = flattened(loop)
    return any(
        x.free.issuperset((*loop.folds[0].free, variables[-1]))
        and is_coalesced(x, variables[-1])
        and not is_coalesced(x, around[-1])
        for x in accesses_in(body)
    )


class _Divider:
    def __init__(self, tuning: Tuning, new_slot: NewSlot) -> None:
        self.tuning, self.new_slot = tuning, new_slot

    def divide(self, nest: Nest) -> list[Form]:
        depth = _depth(nest)
        statements, rows = arrange_inside(nest, depth), nest.variables[:depth]
        inner = loops_in(statements)
        passes = [loop for loop in inner if loop.folds]
        if not inner:
            return [for_lone_threads(nest, depth, self.tuning)]
        if not passes:
            return self._by_depth(nest, rows)
        count = self.tuning.known(product(map(extent, rows)))
        for loop, around in _inner_passes(statements, rows):
            # Where rows may be few, the loop around a long fold is needed to fill the GPU.
            # Open rows may be many too, so their temporary must be no larger than a result.
            is_stored = loop in loops_in(inner[-1].body) and not inner[-1].folds
            may_be_few = is_stored if count is None else count < _TEAMS // 8
            may_starve = may_be_few and len(around) == depth + 1
            is_long = (self._length(loop) or _CACHED) > UNROLLABLE
            if is_long and (may_starve or _walks_rows(loop, around)):
                # The folds of the row that it needs leave first, or they would go with it.
                needed = set(e.walk(loop.folds))
                is_ready = all(needed.isdisjoint(x.folds) for x in passes)
                return self._apart(nest, *((loop, around) if is_ready else (passes[0], rows)))
        in_order = any(map(e.is_float_product, (x for loop in passes for x in loop.folds)))
        lengths = [self._length(loop) for loop in inner]
        length = None if None in lengths else max(x or 0 for x in lengths)
        is_cached = count is not None and length is not None and count * length <= _CACHED
        in_teams = not in_order and (
            self._suits_teams(inner, rows, length)
            or (is_cached and (length or 0) > UNROLLABLE and (count or 0) <= 4 * _TEAMS)
        )
        enough, part = (_TEAMS // 8, _TEAM_PART) if in_teams else (_LONE_THREADS // 8, _LONE_PART)
        is_long = length is None or length > 2 * part
        if len(inner) > 1:
            # Open rows are taken to be many, since one kernel reads them once.
            if is_long and count is not None and count < enough // 4:
                return self._apart(nest, passes[0], rows)
        elif is_long and (count or 0) < enough and not in_order:
            cut = self._scan_in_parts if type(passes[0].folds[0]) is e.Scan else self._fold_in_parts
            return cut(nest, passes[0], in_teams)
        return [(for_teams if in_teams else for_lone_threads)(nest, depth, self.tuning)]

    def _length(self, loop: Loop) -> int | None:
        return self.tuning.known(product(map(extent, flattened(loop)[0])))

    def _suits_teams(self, inner: list[Loop], rows: Sequence[Symbol], length: int | None) -> bool:
        """Whether more accesses are coalesced along the loops than along the rows."""
        if length is not None and length <= 2 * loops.SHORT:
            return False
        score = 0
        for variables, body in map(flattened, inner) if rows else ():
            for x in accesses_in(body):
                score += is_coalesced(x, variables[-1]) - is_coalesced(x, rows[-1])
        return score > 0 or not rows

    def _by_depth(self, nest: Nest, rows: tuple[Symbol, ...]) -> list[Form]:
        """The stores of whole rows last, since they may overwrite what the others read."""
        outer = tuple(x for x in nest.stores if x.free.issubset(rows))
        deep = nest._replace(stores=tuple(x for x in nest.stores if x not in outer))
        return self.divide(deep) + self.divide(Nest(rows, outer))

    def _apart(self, nest: Nest, loop: Loop, around: Sequence[Symbol]) -> list[Form]:
        alike = [x for x in loop.folds if x.free == loop.folds[0].free]
        first, loads = stored_apart(alike, around, self.new_slot)
        rest = nest._replace(stores=tuple(e.transform(nest.stores, lambda x, _: loads.get(x))))
        return self.divide(loops.merge_dense(first)) + self.divide(loops.merge_dense(rest))

    def _hidden(self, variables: Sequence[Symbol]) -> Size:
        return hidden(product(map(extent, variables)), self.tuning)

    def _partials(
        self, values: Sequence[Expr], rows: Sequence[Symbol], parts: Parts, in_teams: bool
    ) -> tuple[Form, list[Expr]]:
        """The kernel that folds each part of each row, and the loads that read its results."""
        variables = (parts.variable, *rows)
        strides = dense_strides(tuple(map(extent, variables)))
        address = (offset_of(tuple(v.dim for v in variables), strides),)
        slots = [self.new_slot(x.dtype, product(map(extent, variables))) for x in values]
        stores = tuple(Store(x.dtype, (x,), address, tag=slot) for x, slot in zip(values, slots))
        choose = for_teams if in_teams else for_lone_threads
        form = choose(Nest(variables, stores), len(variables), self.tuning, parts)
        return form, [Load(slot.dtype, (), address, tag=slot) for slot in slots]

    def _fold_in_parts(self, nest: Nest, loop: Loop, in_teams: bool) -> list[Form]:
        wanted, least = (_TEAMS, _TEAM_PART) if in_teams else (_LONE_THREADS, _LONE_PART)
        most = self._hidden(flattened(loop)[0]) // least
        count = maximum(minimum(wanted // maximum(self._hidden(nest.variables), 1), most), 1)
        part = Symbol("part", limit=count)
        # An argmax needs each part's maximum too.
        extremes = {
            x: e.Reduce(x.operands[0].dtype, x.operands, (), x.binds, x.tag) for x in loop.folds
        }
        folds = list(dict.fromkeys([*loop.folds, *extremes.values()]))
        first, loads = self._partials(folds, nest.variables, Parts(part), in_teams)
        partial = dict(zip(folds, loads))
        totals = {
            x: _best_place(x, partial[x], partial[extremes[x]], part)
            if type(x) is e.ArgReduce
            else e.Reduce(x.dtype, (partial[x],), (), (part,), x.tag)
            for x in loop.folds
        }
        rest = nest._replace(stores=tuple(e.transform(nest.stores, lambda x, _: totals.get(x))))
        return [first, for_teams(rest, len(rest.variables), self.tuning)]

    def _scan_in_parts(self, nest: Nest, loop: Loop, in_teams: bool) -> list[Form]:
        """Each part's total, the scan of those, and then each part's scan after the one before."""
        [scan], rows = loop.folds, nest.variables[:-1]
        span = _TEAM_PART if in_teams else 4 * _LONE_PART
        count = ceil_divide(self._hidden(scan.binds), span)
        # Nothing needs the last part's total, so a lone part takes one kernel.
        part, early = Symbol("part", limit=count), Symbol("part", limit=maximum(count - 1, 0))
        is_sum = scan.tag[0] == "add" and scan.dtype.kind == "f"
        term = e.convert(scan.operands[0], dtypes.float64 if is_sum else scan.dtype)
        total = e.Reduce(term.dtype, (term,), (), scan.binds, scan.tag)
        first, [partial] = self._partials([total], rows, Parts(early, span), in_teams)
        running = e.Scan(term.dtype, (partial,), (), (early,), scan.tag)
        slot = self.new_slot(term.dtype, product(map(extent, (early, *rows))))
        second = Nest((*rows, early), (Store(term.dtype, (running,), partial.sizes, tag=slot),))
        address = substitute(partial.sizes[0], {early: part.dim - 1})
        earlier = Load(term.dtype, (), (address, part.dim - 1), tag=slot)
        own = e.Scan(term.dtype, (term,), (), scan.binds, scan.tag)
        whole = e.choose([part.dim - 1], e.apply(getattr(p, scan.tag[0]), earlier, own), own)
        result = {scan: e.convert(whole, scan.dtype)}
        stores = tuple(e.transform(nest.stores, lambda x, _: result.get(x)))
        choose = for_teams if in_teams else for_lone_threads
        last = choose(
            Nest((part, *nest.variables), stores), len(rows) + 1, self.tuning, Parts(part, span)
        )
        return [first, for_teams(second, len(rows), self.tuning), last]


def _best_place(search: Expr, places: Expr, extremes: Expr, part: Symbol) -> Expr:
    """The first of the places whose parts have the extreme of all."""
    best = e.Reduce(extremes.dtype, (extremes,), (), (part,), search.tag)
    wins = e.apply(p.equal, extremes, best, dtype=dtypes.bool_)
    wins = e.apply(p.bitwise_or, wins, e.apply(p.not_equal, extremes, extremes, dtype=dtypes.bool_))
    candidate = e.apply(p.select, wins, places, e.constant(np.iinfo(np.int64).max, dtypes.int64))
    return e.Reduce(dtypes.int64, (candidate,), (), (part,), ("minimum", True))
