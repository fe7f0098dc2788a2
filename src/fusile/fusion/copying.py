"""Copying an operand ahead of a fold that would read it badly where it lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from fusile.dims import Size, Symbol, product
from fusile.dims.expression import calls_in
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, Slot, extent
from fusile.fusion.indices import estimate, strides_in
from fusile.fusion.loops import UNROLLABLE, Tuning, stride_of
from fusile.fusion.separating import stored_apart
from fusile.fusion.steps import Nest
from fusile.fusion.tiling import is_near
from fusile.ir import DType

# With fewer elements or shorter rows, what is read across stays in the cache for the next rows.
_LARGE, _LONG_ROW = 1 << 18, 256
_LINE_BYTES, _PAGE_BYTES = 64, 4096
_SHORTEST_SIDE = 32
# So many divisions take longer than another launch.
_MANY_DIVISIONS = 1 << 10


def copy_crossed(nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]) -> list[Nest]:
    """The nest, after a copy of each array that a fold reads across the other arrays' rows."""
    found = e.walk(nest.stores)
    crossed = dict(_across_other_loads(found, nest, tuning))
    if any(isinstance(x, e.Reduce | e.Scan) for x in found) and (order := _as_stored(nest)):
        # Tiles cannot go around a fold, so only a copy ahead of it can have them.
        crossed.update((x, order) for x in found if _suits_tiles(x, order, found, tuning))
    return _after_copies(nest, [(order, x) for x, order in crossed.items()], new_slot)


def _across_other_loads(
    found: Sequence[Expr], nest: Nest, tuning: Tuning
) -> Iterator[tuple[Expr, tuple[Symbol, ...]]]:
    """The loads that would leave the cache between a reduction's rows, each with those loops."""
    for fold in (x for x in found if isinstance(x, e.Reduce)):
        order = (*(v for v in nest.variables if v in fold.free), *fold.binds)
        loads = [x for x in e.walk([fold]) if type(x) is Load and x.free == set(order)]
        has_dense_rows = any(stride_of(x.sizes[0], order[-1]) == 1 for x in loads)
        if not (has_dense_rows and _is_large(order, tuning)):
            continue
        # A fold over everything gathers eight bytes a lane about as fast as it would copy them.
        widest = 4 if len(order) == len(fold.binds) else 8
        length = tuning.known(extent(order[-1])) or _LONG_ROW
        for x in (x for x in loads if x.dtype.itemsize <= widest and _crossed_by(x, order)):
            is_crowded = length * _crowding(x, order[-1], tuning) >= _LONG_ROW
            if length >= _LONG_ROW or (is_crowded and _suits_tiles(x, order, found, tuning)):
                yield x, order


def _crowding(load: Expr, variable: Symbol, tuning: Tuning) -> int:
    """Lines that lie a high power of two apart can use only one in so many of the cache's sets."""
    stride = stride_of(load.sizes[0], variable)
    known = None if stride is None else tuning.known(stride)
    return math.gcd(known * load.dtype.itemsize, _PAGE_BYTES) // _LINE_BYTES if known else 1


def _as_stored(nest: Nest) -> tuple[Symbol, ...]:
    """A nest's variables in the order in which its first store for all of them lies, if any."""
    stores = (x for x in nest.stores if not x.binds and x.free == set(nest.variables))
    for strides, _ in filter(None, (strides_in(x.sizes[0], nest.variables) for x in stores)):
        steps = dict(zip(nest.variables, strides))
        return tuple(sorted(steps, key=lambda v: -abs(estimate(steps[v]))))
    return ()


def _is_large(variables: Sequence[Symbol], tuning: Tuning) -> bool:
    return (tuning.known(product(map(extent, variables))) or _LARGE) >= _LARGE


def _suits_tiles(x: Expr, order: Sequence[Symbol], found: Sequence[Expr], tuning: Tuning) -> bool:
    """Whether this is the one load of a large array, and a copy would transpose whole squares."""
    if type(x) is not Load or x.free != set(order) or not (row := _crossed_by(x, order)):
        return False
    sides = (tuning.known(extent(v)) or _SHORTEST_SIDE for v in (row, order[-1]))
    is_alone = not any(type(y) is Load and y.tag == x.tag and y is not x for y in found)
    return is_alone and min(sides) >= _SHORTEST_SIDE and _is_large(order, tuning)


def _crossed_by(load: Expr, variables: Sequence[Symbol]) -> Symbol | None:
    """The outer variable along which a load is consecutive, if it has no element twice."""
    parts = None if load.binds else strides_in(load.sizes[0], variables)
    if parts is None or len(load.sizes) > 1 or is_near(parts[0][-1]):
        return None
    row = next((v for v, stride in zip(variables[:-1], parts[0]) if stride in (1, -1)), None)
    return row if row and abs(estimate(parts[0][-1])) >= estimate(extent(row)) else None


def copy_shared(nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]) -> list[Nest]:
    """The nest, after a dense copy of each strided vector that a fold reads again for every row.

    These are the few columns of ``b`` in ``a @ b``. Vectors can then run along the rows of ``a``.
    """
    shared = []
    for fold in (x for x in e.walk(nest.stores) if isinstance(x, e.Reduce)):
        along, rows = fold.binds[-1], [v for v in nest.variables if v in fold.free]
        if any(e.variables_of(extent(v)) for v in (*rows, along)) or _are_few([along], tuning):
            continue
        loads = [x for x in e.walk([fold]) if type(x) is Load and not x.binds and along in x.free]
        dense = [x for x in loads if stride_of(x.sizes[0], along) in (1, -1)]
        for x in loads if any(x.free.issuperset(rows) for x in dense) else ():
            own, others = ([v for v in rows if (v in x.free) == used] for used in (True, False))
            if x not in dense and x.free == {*own, along} and not _are_few(others, tuning):
                shared.append(((*own, along), x))
    return _after_copies(nest, shared, new_slot)


def _are_few(variables: Sequence[Symbol], tuning: Tuning) -> bool:
    count = tuning.known(product(map(extent, variables)))
    return count is not None and count <= UNROLLABLE


def copy_flattened(
    nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]
) -> list[Nest]:
    """The nest, after a copy of each view that a scan takes as one long row.

    In ``cumsum(a[:, 1:])``, each address needs a division, which a copy's split loops avoid.
    """
    found, flattened = e.walk(nest.stores), []
    scanned = {x.binds[0] for x in found if type(x) is e.Scan}
    for x in (x for x in found if scanned and type(x) is Load and not x.binds):
        divided = (call.left for call in calls_in(x.sizes[0]) if call.function == "floordiv")
        variables = tuple(v for v in nest.variables if v in x.free)
        count = tuning.known(product(map(extent, variables))) or _MANY_DIVISIONS
        is_divided = any(not scanned.isdisjoint(e.variables_of(size)) for size in divided)
        if is_divided and x.free == set(variables) and count >= _MANY_DIVISIONS:
            flattened.append((variables, x))
    return _after_copies(nest, flattened, new_slot)


def _after_copies(
    nest: Nest,
    loads: Iterable[tuple[tuple[Symbol, ...], Expr]],
    new_slot: Callable[[DType, Size], Slot],
) -> list[Nest]:
    """A nest that copies the loads of each tuple of variables, and the nest that reads those."""
    groups: dict[tuple[Symbol, ...], dict[Expr, None]] = {}
    for variables, x in loads:
        groups.setdefault(variables, {})[x] = None
    if not groups:
        return [nest]
    copies = [stored_apart(list(group), variables, new_slot) for variables, group in groups.items()]
    copied = {x: load for _, loads in copies for x, load in loads.items()}
    stores = e.transform(nest.stores, lambda x, _: copied.get(x))
    return [*(x for x, _ in copies), nest._replace(stores=tuple(stores))]
