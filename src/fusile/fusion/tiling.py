"""Walking in tiles where arrays lie the other way round from the result."""

from __future__ import annotations

from fusile.dims import Size, Symbol, maximum, minimum, substitute
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, extent
from fusile.fusion.indices import estimate
from fusile.fusion.loops import UNROLLABLE, Tuning, in_chunks, stride_of
from fusile.fusion.steps import Nest

TILE_ROWS, TILE_COLUMNS = 64, 512
# Rows of a tile are padded so that they do not all fall into the same cache sets.
TILE_PITCH = TILE_COLUMNS + 16
_MOST_TILES = 4


def is_near(stride: Size | None) -> bool:
    """Whether neighbours along an axis are so close that vectors can load them together."""
    return isinstance(stride, int) and 0 < abs(stride) <= UNROLLABLE


def _is_across(load: Expr, row: Symbol, column: Symbol, tuning: Tuning) -> bool:
    """Whether the next rows read the same cache lines, which would be gone by then."""
    down, along = (stride_of(load.sizes[0], variable) for variable in (row, column))
    if along is None or along == 0 or e.variables_of(along):
        return False
    rows, columns = (tuning.known(extent(variable)) for variable in (row, column))
    if is_near(along):  # A few interleaved rows, such as an image's channels.
        is_long = (columns or TILE_COLUMNS) >= TILE_COLUMNS
        return down in (1, -1) and is_long and 1 < (rows or 0) <= abs(estimate(along))
    return is_near(down) and (rows or 8) >= 8


def _is_an_edge(guard: Size, row: Symbol, column: Symbol) -> bool:
    """Whether a guard cuts a tile along its rows or its columns, as a pad's does."""
    slopes = (stride_of(guard, row), stride_of(guard, column))
    return 0 in slopes and all(slope in (0, 1, -1) for slope in slopes)


def _inside(
    guards: list[Size], variable: Symbol, corner: dict[Symbol, Size], length: Size
) -> tuple[Size, Size]:
    """From where to where these guards hold, along a tile's side of this length."""
    start: Size = 0
    stop = length
    for guard in guards:
        slope, slack = stride_of(guard, variable), substitute(guard, corner)
        if slope == 1:
            start = maximum(start, -slack)
        else:
            stop = minimum(stop, (slack + 1) * (1 if slope else TILE_COLUMNS))
    return start, stop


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
    for x in (x for x in found if type(x) is Load and not x.binds):
        # Under guards, only a transposed copy repays the tiles.
        if x.sizes[1:] and (pixel or is_near(stride_of(x.sizes[0], column))):
            continue
        for row in (v for v in outer if _is_across(x, v, column, tuning)):
            if all(_is_an_edge(guard, row, column) for guard in x.sizes[1:]):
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
        if is_near(stride) and estimate(height) * x.dtype.itemsize < 64:
            return None
        # Only the part of the tile that is not padding is copied.
        address, *guards = x.sizes
        along = [guard for guard in guards if stride_of(guard, column) != 0]
        top, bottom = _inside([y for y in guards if y not in along], row, corner, height)
        left, right = _inside(along, column, corner, extent(inner_column))
        # Rows that run backward are copied from the last, and read from the tile's end.
        first = top if way == 1 else bottom - 1
        start = substitute(address, corner) + first * way + left * stride
        sizes = (start, stride, bottom - top, right - left, TILE_PITCH, TILE_ROWS * TILE_PITCH)
        tile = e.Transposed(x.dtype, (), sizes, tag=x.tag)
        place = (inner_row.dim - first) * way * TILE_PITCH + inner_column.dim - left
        return e.TileLoad(x.dtype, (tile,), (place, *guards))

    stores = e.with_values(e.transform(nest.stores, stage), {row: row_value, column: column_value})
    others = (v for v in outer if v is not row)
    return Nest((*others, rows, columns, inner_row, inner_column, *pixel), tuple(stores))
