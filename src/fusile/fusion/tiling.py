"""Walking in tiles where arrays lie the other way round from the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusile.dims import Size, Symbol, product, substitute
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, Slot, extent
from fusile.fusion.indices import dense_strides, estimate, offset_of, strides_in
from fusile.fusion.loops import UNROLLABLE, Tuning, in_chunks, stride_of
from fusile.fusion.separating import stored_apart
from fusile.fusion.steps import Nest
from fusile.ir import DType

TILE_ROWS, TILE_COLUMNS = 64, 512
# Rows of a tile are padded so that they do not all fall into the same cache sets.
TILE_PITCH = TILE_COLUMNS + 16
_MOST_TILES = 4
# With fewer elements or shorter rows, what is read across stays in the cache for the next rows.
_LARGE, _LONG_ROW = 1 << 18, 256


def _is_near(stride: Size | None) -> bool:
    return isinstance(stride, int) and 0 < abs(stride) <= UNROLLABLE


def copy_crossed(nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]) -> list[Nest]:
    """The nest, after a copy of each array that a reduction reads across the rows of the others."""
    copies: dict[Expr, Nest] = {}
    for fold in (x for x in e.walk(nest.stores) if isinstance(x, e.Reduce)):
        variables = (*(v for v in nest.variables if v in fold.free), *fold.binds)
        loads = [x for x in e.walk([fold]) if type(x) is Load and x.free == set(variables)]
        is_large = (tuning.known(product(map(extent, variables))) or _LARGE) >= _LARGE
        is_long = (tuning.known(extent(variables[-1])) or _LONG_ROW) >= _LONG_ROW
        if len(variables) == len(fold.binds) or not (is_large and is_long):
            continue
        if any(stride_of(x.sizes[0], variables[-1]) == 1 for x in loads):
            place = tuple(v.dim for v in variables), dense_strides(tuple(map(extent, variables)))
            for x in loads:
                if x not in copies and _is_crossed(x, variables):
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
    shared: dict[tuple[Symbol, ...], dict[Expr, None]] = {}
    for fold in (x for x in e.walk(nest.stores) if isinstance(x, e.Reduce)):
        along, rows = fold.binds[-1], [v for v in nest.variables if v in fold.free]
        if any(e.variables_of(extent(v)) for v in (*rows, along)) or _are_few([along], tuning):
            continue
        loads = [x for x in e.walk([fold]) if type(x) is Load and not x.binds and along in x.free]
        dense = [x for x in loads if stride_of(x.sizes[0], along) in (1, -1)]
        for x in loads if any(x.free.issuperset(rows) for x in dense) else ():
            own, others = ([v for v in rows if (v in x.free) == used] for used in (True, False))
            if x not in dense and x.free == {*own, along} and not _are_few(others, tuning):
                shared.setdefault((*own, along), {})[x] = None
    copies = [stored_apart(list(x), variables, new_slot) for variables, x in shared.items()]
    copied = {x: load for _, loads in copies for x, load in loads.items()}
    stores = e.transform(nest.stores, lambda x, _: copied.get(x))
    return [*(x for x, _ in copies), nest._replace(stores=tuple(stores))] if copies else [nest]


def _are_few(variables: Sequence[Symbol], tuning: Tuning) -> bool:
    count = tuning.known(product(map(extent, variables)))
    return count is not None and count <= UNROLLABLE


def _is_crossed(load: Expr, variables: Sequence[Symbol]) -> bool:
    """Whether a load is consecutive along an outer variable, and has no element twice."""
    parts = None if load.binds else strides_in(load.sizes[0], variables)
    if parts is None or len(load.sizes) > 1 or _is_near(parts[0][-1]):
        return False
    rows = [v for v, stride in zip(variables[:-1], parts[0]) if stride in (1, -1)]
    return bool(rows) and abs(estimate(parts[0][-1])) >= estimate(extent(rows[0]))


def _is_across(load: Expr, row: Symbol, column: Symbol, tuning: Tuning) -> bool:
    """Whether the next rows read the same cache lines, which would be gone by then."""
    down, along = (stride_of(load.sizes[0], variable) for variable in (row, column))
    if along is None or along == 0 or e.variables_of(along):
        return False
    rows, columns = (tuning.known(extent(variable)) for variable in (row, column))
    if _is_near(along):  # A few interleaved rows, such as an image's channels.
        is_long = (columns or TILE_COLUMNS) >= TILE_COLUMNS
        return down in (1, -1) and is_long and 1 < (rows or 0) <= abs(estimate(along))
    return _is_near(down) and (rows or 8) >= 8


def tile_transposes(nest: Nest, tuning: Tuning) -> Nest:
    """Tile the loops. Loads that are consecutive down the rows go through a transposed copy."""
    found = e.walk(nest.stores)
    if (
        len(nest.variables) < 2
        or nest.ordered
        or any(x.binds and type(x) is not Load for x in found)
    ):
        return nest
    # A pixel's few channels move together, so the tiles are of the axes before them.
    pixel = [
        v
        for v in nest.variables[2:][-1:]
        if (tuning.known(extent(v)) or UNROLLABLE + 1) <= UNROLLABLE
    ]
    addresses = [x.sizes[0] for x in found if type(x) is Load]
    pixel = [v for v in pixel if all(stride_of(address, v) in (0, 1) for address in addresses)]
    *outer, column = nest.variables[: len(nest.variables) - len(pixel)]
    across: dict[Symbol, list[Expr]] = {}
    for x in (x for x in found if type(x) is Load and len(x.sizes) == 1 and not x.binds):
        for row in (v for v in outer if _is_across(x, v, column, tuning)):
            across.setdefault(row, []).append(x)
    row = max(across, key=lambda variable: len(across[variable]), default=column)
    if row is column or (tuning.known(extent(column)) or 8) < 8:
        return nest
    if any(not store.free.issuperset(nest.variables) for store in nest.stores):
        return nest
    rows, inner_row, row_value = in_chunks(row, TILE_ROWS, tuning)
    columns, inner_column, column_value = in_chunks(column, TILE_COLUMNS, tuning)
    corner: dict[Symbol, Size] = {row: rows.dim * TILE_ROWS, column: columns.dim * TILE_COLUMNS}

    def stage(x: Expr, operands: list[Expr]) -> Expr | None:
        if (
            pixel
            or x not in across[row][:_MOST_TILES]
            or (way := stride_of(x.sizes[0], row)) not in (1, -1)
        ):
            return None
        stride, height = stride_of(x.sizes[0], column), extent(inner_row)
        assert stride is not None
        # Vectors pick so few rows out of the cache sooner than a transposer's squares would.
        if _is_near(stride) and estimate(height) * x.dtype.itemsize < 64:
            return None
        # Rows that run backward are copied from the last, and read from the tile's end.
        start = substitute(x.sizes[0], corner) - (0 if way == 1 else height - 1)
        sizes = (start, stride, height, extent(inner_column), TILE_PITCH, TILE_ROWS * TILE_PITCH)
        tile = e.Transposed(x.dtype, (), sizes, tag=x.tag)
        line = inner_row.dim if way == 1 else height - 1 - inner_row.dim
        return e.TileLoad(x.dtype, (tile,), (line * TILE_PITCH + inner_column.dim,))

    stores = e.with_values(e.transform(nest.stores, stage), {row: row_value, column: column_value})
    others = (v for v in outer if v is not row)
    return Nest((*others, rows, columns, inner_row, inner_column, *pixel), tuple(stores))
