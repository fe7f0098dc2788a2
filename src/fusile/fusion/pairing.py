"""Folds over pairs of rows, as in ``((a[:, None] - b) ** 2).sum(-1)``.

Vectors along the fold would end in a sum across lanes for each pair, and read all of ``b`` for each
row of ``a``. So they run along the rows of one array instead. A *panel* of those rows is transposed
once, and stays in the nearest cache while its *partners*, the rows of the other array, pass by.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fusile.dims import Size, Symbol, minimum, product, substitute
from fusile.fusion import expressions as e
from fusile.fusion.chunks import outermost_reductions
from fusile.fusion.expressions import Expr, Load, Slot, extent
from fusile.fusion.indices import TYPICAL_SIZE, strides_in
from fusile.fusion.loops import FEW_ROWS, SHORT, SHORT_SUM, Tuning, hidden, in_chunks, stride_of
from fusile.fusion.separating import stored_apart
from fusile.fusion.side_by_side import several_at_once
from fusile.fusion.steps import Nest
from fusile.fusion.unrolling import written_out
from fusile.fusion.vectorizing import Choice
from fusile.ir import DType, dtypes, primitives

_PANEL_BYTES, _MOST_PANEL_ROWS, _REGISTERS = 1 << 15, 4096, 4
# So many floats fill a cache line.
_ALIGNED = 16
# A task has so many partners, since each task may have to transpose its panel again.
_PARTNERS, _FEW_PARTNERS = 32, 1024
_LIGHT_WORK, _MUCH_WORK = 16, 1 << 16


class _Pairing(NamedTuple):
    """Folds, a variable for their vectors, and their loads that move with it, by the fold."""

    folds: list[Expr]
    lane: Symbol
    loads: dict[Expr, Symbol]
    partners: frozenset[Symbol]


def pair_choices(nest: Nest, tuning: Tuning) -> list[Choice]:
    """The ways to run a nest panel by panel."""
    if not all(store.free.issuperset(nest.variables) for store in nest.stores):
        return []
    # A softmax's inner passes reuse the symbol of its row, and would reach beyond the panel.
    reused = {v for x in e.walk(nest.stores) if isinstance(x, e.Reduce) for v in x.binds}
    pairings = (x for x in _pairings(nest, nest.variables, tuning) if x.lane not in reused)
    return [choice for each in pairings if (choice := _in_panels(nest, each, tuning))]


def separate_pairs(
    nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]
) -> list[Nest]:
    """Before a fold over all pairs, store one result for each row, which gives panels a loop."""
    outermost = outermost_reductions(nest)
    if len(outermost) != 1 or e.is_float_product(total := outermost[0]):
        return [nest]
    row, *others = total.binds
    lanes = {x.lane for x in _pairings(nest, (*nest.variables, row), tuning)}
    if lanes != {row} or row in nest.variables or not total.free.issuperset(nest.variables):
        return [nest]
    [each] = total.operands
    if others:
        each = e.Reduce(total.dtype, (each,), (), tuple(others), total.tag)
    first, loads = stored_apart([each], (*nest.variables, row), new_slot)
    rest = type(total)(total.dtype, (loads[each],), (), (row,), total.tag)
    stores = e.transform(nest.stores, lambda x, _: rest if x is total else None)
    return [first, nest._replace(stores=tuple(stores))]


def _pairings(nest: Nest, outer: tuple[Symbol, ...], tuning: Tuning) -> Iterator[_Pairing]:
    """Each of the outer variables along which the innermost folds have panels."""
    found = e.walk(nest.stores)
    reductions = [x for x in found if isinstance(x, e.Reduce)]
    variables = {*nest.variables, *(v for x in reductions for v in x.binds)}
    if (
        not reductions
        or nest.ordered
        or any(type(x) is e.Scan for x in found)
        or any(e.variables_of(extent(v)) for v in variables)
    ):
        return
    # For each innermost fold, the loads that its loop repeats.
    repeated: dict[Expr, list[Expr]] = {}
    for fold in (x for x in reductions if len(x.binds) == 1):
        inside = [x for x in e.walk(fold.operands) if fold.binds[0] in x.free]
        if not any(isinstance(x, e.Reduce) for x in inside):
            repeated[fold] = [x for x in inside if type(x) is Load]
    for lane in outer:
        folds = [x for x in repeated if lane in x.free]
        loads = {x: fold.binds[0] for fold in folds for x in repeated[fold] if lane in x.free}
        used = {v for x, depth in loads.items() for v in x.free - {depth}}
        partners = frozenset(v for fold in folds for v in fold.free) - used
        if not loads or not partners or not used.issubset(outer):
            continue
        work = [tuning.known(product(map(extent, (*x.free, *x.binds)))) for x in folds]
        counts = (tuning.known(extent(lane)), tuning.known(product(map(extent, partners))))
        if (
            all((count or FEW_ROWS) >= FEW_ROWS for count in counts)
            and sum(each or _MUCH_WORK for each in work) >= _MUCH_WORK
            and all(_has_panel(x, lane, depth) for x, depth in loads.items())
        ):
            yield _Pairing(folds, lane, loads, partners)


def _has_panel(load: Expr, lane: Symbol, depth: Symbol) -> bool:
    """Whether a load is consecutive along the lanes, or would be once it is transposed."""
    is_plain = not load.binds and len(load.sizes) == 1
    parts = strides_in(load.sizes[0], (lane, depth)) if is_plain else None
    return parts is not None and 1 in parts[0]


def _in_panels(nest: Nest, pairing: _Pairing, tuning: Tuning) -> Choice | None:
    lane, inner = pairing.lane, [v for v in nest.variables if v in pairing.partners]
    outer = [v for v in nest.variables if v is not lane and v not in inner]
    if not inner and _may_be_few_queries(pairing):
        return None
    rows = _panel_rows(pairing, bool(inner), product(map(extent, outer)), tuning)
    panel, within, value = in_chunks(lane, rows, tuning)
    if (tuning.known(extent(lane)) or rows + 1) <= rows:
        within, value = lane, lane.dim
    else:
        outer.append(panel)
    pitch = _pitch(hidden(extent(lane), tuning), rows)

    def replace(x: Expr, operands: list[Expr]) -> Expr | None:
        if x in pairing.folds:
            if (tuning.known(extent(x.binds[0])) or SHORT + 1) <= SHORT:
                return written_out(x, operands, SHORT)
            return in_short_sums(x, operands[0], tuning)
        depth = pairing.loads.get(x)
        if depth is None or (stride := stride_of(x.sizes[0], lane)) in (1, None):
            return None
        start = substitute(x.sizes[0], {lane: value - within.dim, depth: 0})
        sizes: Any = (start, stride, extent(depth), extent(within), pitch, extent(depth) * pitch)
        tile = e.Transposed(x.dtype, (), (*sizes, 1), tag=x.tag)
        return e.TileLoad(x.dtype, (tile,), (depth.dim * pitch + within.dim,))

    stores, values = e.transform(nest.stores, replace), {lane: value}
    if inner:
        at_once = _partners_at_once(stores, rows * _row_bytes(pairing, tuning, 0), tuning)
        step, stores = several_at_once(inner[-1], stores, at_once, tuning)
        group, partner, values[step] = in_chunks(step, _PARTNERS // at_once, tuning)
        outer, inner = [*outer, *inner[:-1], group], [partner]
    paired = Nest((*outer, *inner, within), tuple(e.with_values(stores, values)))
    return Choice(paired, len(outer), within) if outer else None


def _pitch(count: Size, rows: int) -> Size:
    """The width of a panel's copy. Were it always ``rows``, a few long rows would grow manifold."""
    return minimum(count + -count % _ALIGNED if isinstance(count, int) else count, rows)


def _may_be_few_queries(pairing: _Pairing) -> bool:
    """An open number of rows may be two, which would leave most lanes and threads idle for long."""
    partners = product(map(extent, pairing.partners))
    are_few = isinstance(partners, int) and partners <= _FEW_PARTNERS
    return not are_few and not isinstance(extent(pairing.lane), int)


def _panel_rows(pairing: _Pairing, has_partner_loop: bool, batch: Size, tuning: Tuning) -> int:
    """As many rows as fit the nearest cache, unless only panels can keep the threads busy."""
    lanes = tuning.vector_bytes // min(x.dtype.itemsize for x in pairing.loads)
    rows = _REGISTERS * min(lanes, tuning.vector_bytes // 4)
    if has_partner_loop:
        fitting = _PANEL_BYTES // _row_bytes(pairing, tuning, TYPICAL_SIZE)
        return max(min(fitting, _MOST_PANEL_ROWS) // rows, 1) * rows
    count = tuning.known(extent(pairing.lane) * batch)
    while count and count < FEW_ROWS * rows and rows > lanes:
        rows //= 2
    return rows


def _row_bytes(pairing: _Pairing, tuning: Tuning, if_unknown: int) -> int:
    return sum(
        (tuning.known(extent(depth)) or if_unknown) * x.dtype.itemsize
        for x, depth in pairing.loads.items()
    )


def _partners_at_once(stores: list[Expr], panel_bytes: int, tuning: Tuning) -> int:
    """Two hide the latency of a light fold. Four make up for a panel in a farther cache."""
    work = sum(map(e.cost, e.walk(stores)))
    if panel_bytes > _PANEL_BYTES * 3 // 2 and work <= 4 * _LIGHT_WORK:
        return 4 if tuning.vector_bytes == 64 else 2
    return 2 if work <= _LIGHT_WORK else 1


def in_short_sums(fold: Expr, term: Expr, tuning: Tuning) -> Expr | None:
    """A sum of floats whose steps are few instructions: no widening, and one for each product."""
    if type(fold) is not e.Reduce or fold.tag[0] != "add" or fold.dtype.kind != "f":
        return None
    is_product = type(term) is e.Apply and term.tag == (primitives.multiply, (), None)
    [depth], kind = fold.binds, e.Dot if is_product else e.Reduce
    length = tuning.known(extent(depth)) or SHORT_SUM + 1
    if dtypes.is_half(fold.dtype):
        return None
    if length <= SHORT_SUM or fold.dtype != dtypes.float32:
        return kind(fold.dtype, (term,), (), fold.binds, ("add", False))
    chunk, within, value = in_chunks(depth, SHORT_SUM, tuning)
    terms = tuple(e.with_values([term], {depth: value}))
    part = kind(fold.dtype, terms, (), (within,), ("add", False))
    return e.Reduce(fold.dtype, (part,), (), (chunk,), fold.tag)
