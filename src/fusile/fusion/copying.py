"""Copying an operand ahead of a fold that would read it badly where it lies."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from fusile.dims import Size, Symbol, product
from fusile.dims.expression import calls_in
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, Slot, extent
from fusile.fusion.indices import dense_strides, estimate, offset_of, strides_in
from fusile.fusion.loops import UNROLLABLE, Tuning, stride_of
from fusile.fusion.separating import stored_apart
from fusile.fusion.steps import Nest
from fusile.fusion.tiling import is_near
from fusile.ir import DType

# With fewer elements or shorter rows, what is read across stays in the cache for the next rows.
_LARGE, _LONG_ROW = 1 << 18, 256
# So many divisions take longer than another launch.
_MANY_DIVISIONS = 1 << 10


def copy_crossed(nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]) -> list[Nest]:
    """The nest, after a copy of each array that a reduction reads across the rows of the others."""
    copies: dict[Expr, Nest] = {}
    for fold in (x for x in e.walk(nest.stores) if isinstance(x, e.Reduce)):
        variables = (*(v for v in nest.variables if v in fold.free), *fold.binds)
        loads = [x for x in e.walk([fold]) if type(x) is Load and x.free == set(variables)]
        is_large = (tuning.known(product(map(extent, variables))) or _LARGE) >= _LARGE
        is_long = (tuning.known(extent(variables[-1])) or _LONG_ROW) >= _LONG_ROW
        if not (is_large and is_long):
            continue
        # A fold over everything gathers eight bytes a lane about as fast as it would copy them.
        widest = 4 if len(variables) == len(fold.binds) else 8
        if any(stride_of(x.sizes[0], variables[-1]) == 1 for x in loads):
            place = tuple(v.dim for v in variables), dense_strides(tuple(map(extent, variables)))
            for x in loads:
                if x not in copies and x.dtype.itemsize <= widest and _is_crossed(x, variables):
                    slot = new_slot(x.dtype, product(map(extent, variables)))
                    store = e.Store(x.dtype, (x,), (offset_of(*place),), tag=slot)
                    copies[x] = Nest(variables, (store,))
    copied = {x: copy.stores[0] for x, copy in copies.items()}
    loads_of_copies = {x: Load(x.dtype, (), y.sizes, tag=y.tag) for x, y in copied.items()}
    stores = e.transform(nest.stores, lambda x, _: loads_of_copies.get(x))
    return [*copies.values(), nest._replace(stores=tuple(stores))] if copies else [nest]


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


def _is_crossed(load: Expr, variables: Sequence[Symbol]) -> bool:
    """Whether a load is consecutive along an outer variable, and has no element twice."""
    parts = None if load.binds else strides_in(load.sizes[0], variables)
    if parts is None or len(load.sizes) > 1 or is_near(parts[0][-1]):
        return False
    rows = [v for v, stride in zip(variables[:-1], parts[0]) if stride in (1, -1)]
    return bool(rows) and abs(estimate(parts[0][-1])) >= estimate(extent(rows[0]))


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
