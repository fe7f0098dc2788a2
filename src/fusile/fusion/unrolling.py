"""Writing out loops over fixed short axes, so that vectors can run along another."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fusile.dims import Symbol
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Store, extent
from fusile.fusion.loops import UNROLLABLE, stride_of
from fusile.fusion.steps import Nest
from fusile.ir import dtypes
from fusile.ir import primitives as p

_MOST_UNROLLED_COST = 700


def unroll(nest: Nest, longest: int) -> Nest:
    """The nest without its reductions and last axes of up to ``longest`` elements."""
    nest = unroll_reductions(nest, longest)
    while (shorter := _unroll_last_axis(nest, longest)) is not None:
        nest = shorter
    return nest


def _size_of(stores: Sequence[Expr]) -> int:
    return sum(map(e.cost, e.walk(stores)))


def unroll_reductions(nest: Nest, longest: int) -> Nest:
    """The nest without its reductions of up to ``longest`` elements."""
    stores = tuple(e.transform(nest.stores, functools.partial(written_out, longest=longest)))
    if stores == nest.stores:
        return nest
    # Each of many reductions may be small enough, and all of them together far too large.
    grows = _size_of(stores) - _size_of(nest.stores)
    return nest if grows > _MOST_UNROLLED_COST else nest._replace(stores=stores)


def written_out(x: Expr, operands: list[Expr], longest: int) -> Expr | None:
    """A reduction of these operands without its short loops; None for any other expression."""
    if type(x) is e.ArgReduce:
        return _unrolled_search(x, operands[0], longest)
    if type(x) is not e.Reduce or (len(x.binds) > 1 and e.is_float_product(x)):
        return None
    body, kept = operands[0], list(x.binds)
    for variable in reversed(x.binds):
        count = extent(variable)
        if isinstance(count, int) and 0 < count <= longest and not _sets_a_length(variable, x):
            terms = [e.with_values([body], {variable: index})[0] for index in range(count)]
            if _size_of(terms) > _MOST_UNROLLED_COST // 2:
                break
            body = terms[0]
            for term in terms[1:]:
                body = e.apply(getattr(p, x.tag[0]), body, term)
            kept.remove(variable)
    return e.Reduce(x.dtype, (body,), (), tuple(kept), x.tag) if kept else body


def _sets_a_length(variable: Symbol, *roots: Expr) -> bool:
    """Whether the length of an inner loop depends on a variable, as that of a last chunk does."""
    return any(variable in e.variables_of(extent(v)) for x in e.walk(roots) for v in x.binds)


def _unrolled_search(x: Expr, body: Expr, longest: int) -> Expr | None:
    [variable] = x.binds
    if not isinstance(count := extent(variable), int) or not 0 < count <= longest:
        return None
    terms = [e.with_values([body], {variable: index})[0] for index in range(count)]
    if _size_of(terms) > _MOST_UNROLLED_COST // 2:
        return None
    # Places as wide as the values are chosen by the same masks.
    narrow = dtypes.int32 if body.dtype.itemsize <= 4 else x.dtype
    best, place = terms[0], e.constant(0, narrow)
    for index, term in enumerate(terms[1:], 1):
        ordered = (term, best) if x.tag[0] == "maximum" else (best, term)
        stays = e.apply(p.less_equal, *ordered, dtype=dtypes.bool_)
        if body.dtype.kind == "f":
            stays = e.apply(p.bitwise_or, stays, e.apply(p.isnan, best, dtype=dtypes.bool_))
        best = e.apply(p.select, stays, best, term)
        place = e.apply(p.select, stays, place, e.constant(index, narrow))
    return e.convert(place, x.dtype)


def _unroll_last_axis(nest: Nest, longest: int) -> Nest | None:
    """Write out a fixed short last axis. Its elements are then stored side by side."""
    last = nest.variables[-1] if nest.variables else None
    if last is None or not isinstance(count := extent(last), int) or not 0 < count <= longest:
        return None
    scans_across = any(type(x) is e.Scan and x.binds != (last,) for x in e.walk(nest.stores))
    if last in nest.ordered or scans_across or _sets_a_length(last, *nest.stores):
        return None
    stores: list[Expr] = []
    for store in nest.stores:
        assert isinstance(store, Store)
        width = len(store.values)
        copies = [_at(store, last, index) for index in range(count)]
        is_plain = not store.binds and len(store.sizes) == 1
        if last not in store.free:
            stores.append(store)
        elif is_plain and stride_of(store.sizes[0], last) == width and width * count <= UNROLLABLE:
            values = tuple(value for copy in copies for value in copy.operands)
            stores.append(Store(store.dtype, values, copies[0].sizes, tag=store.tag))
        elif width == 1 and len(stores) + count <= UNROLLABLE:
            stores += copies
        else:
            return None
    if _size_of(stores) > _MOST_UNROLLED_COST:
        return None
    return Nest(nest.variables[:-1], tuple(stores), nest.ordered)


def _at(store: Expr, variable: Symbol, index: int) -> Expr:
    """A store for one value of a variable. A scan along it becomes the chain up to there."""

    def chain(x: Expr, operands: list[Expr]) -> Expr | None:
        if type(x) is not e.Scan:
            return None
        total, *terms = (
            e.with_values(operands, {variable: place})[0] for place in range(index + 1)
        )
        for term in terms:
            total = e.apply(getattr(p, x.tag[0]), total, term)
        return total

    return e.with_values(e.transform([store], chain), {variable: index})[0]
