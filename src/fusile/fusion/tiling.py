"""Walking in tiles where arrays lie the other way round from the result."""

from __future__ import annotations

from fusile.dims import Size, Symbol, maximum, minimum, substitute
from fusile.dims.arithmetic import exact_divide
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, extent
from fusile.fusion.indices import estimate
from fusile.fusion.loops import SHORT, UNROLLABLE, Tuning, in_chunks, stride_of, walks_as_one
from fusile.fusion.steps import Nest
from fusile.fusion.unrolling import unroll

TILE_ROWS, TILE_COLUMNS = 64, 512
# Rows of a tile are padded so that they do not all fall into the same cache sets.
TILE_PITCH = TILE_COLUMNS + 16
_MOST_TILES = 4
# Pixels of more bytes are read where they lie, a vector for each.
_WIDEST_PIXEL = 8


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


def _suits_shuffles(nest: Nest, row: Symbol, column: Symbol, tuning: Tuning) -> bool:
    """Whether long runs are too few for the transposer's squares, and shuffles can join them."""
    loads = [x for x in e.walk(nest.stores) if type(x) is Load and row in x.free]
    lanes = tuning.vector_bytes // max(x.dtype.itemsize for x in loads)
    return (
        nest.variables[-2:] == (row, column)
        and (tuning.known(extent(column)) or lanes) < lanes
        and (tuning.known(extent(row)) or lanes) >= lanes // 4
        and all(is_near(stride_of(x.sizes[0], row)) for x in loads)
    )


def _has_narrow_pixels(
    found: list[Expr], loads: list[Expr], row: Symbol, column: Symbol, channel: Symbol
) -> bool:
    """Whether the loads can be copied a pixel at a time, and all else walks pixels as one run."""
    count = estimate(extent(channel))

    def is_whole(x: Expr) -> bool:
        down, along, within = (stride_of(x.sizes[0], v) for v in (row, column, channel))
        is_narrow = count <= SHORT and count * x.dtype.itemsize <= _WIDEST_PIXEL
        is_dense = within == 1 and down in (count, -count)
        assert along is not None
        return is_narrow and is_dense and exact_divide(along, count) is not None

    sizes = (size for x in found if x not in loads for size in x.sizes)
    return all(map(is_whole, loads)) and all(walks_as_one(x, column, channel) for x in sizes)


def tile_transposes(nest: Nest, tuning: Tuning) -> Nest:
    """Tile the loops. Loads that are consecutive down the rows go through a transposed copy.

    A few long runs that become a short last axis need no tiles, and that axis is unrolled instead.
    """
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
    if _suits_shuffles(nest, row, column, tuning):
        unrolled = unroll(nest, UNROLLABLE)
        if unrolled.variables == nest.variables[:-1]:
            return unrolled
    rows, inner_row, row_value = in_chunks(row, TILE_ROWS, tuning)
    columns, inner_column, column_value = in_chunks(column, TILE_COLUMNS, tuning)
    corner: dict[Symbol, Size] = {row: rows.dim * TILE_ROWS, column: columns.dim * TILE_COLUMNS}
    values, inner = {row: row_value, column: column_value}, [inner_column, *pixel]
    staged, count = across[row][:_MOST_TILES], 1
    if pixel and _has_narrow_pixels(found, staged, row, column, pixel[0]):
        # In the copy, a row's pixels and their channels are one run.
        count = estimate(extent(pixel[0]))
        inner = [Symbol(column.name + "p", limit=extent(inner_column) * count)]
        values |= {column: corner[column], pixel[0]: inner[0].dim}
    elif pixel:
        staged = []

    def stage(x: Expr, operands: list[Expr]) -> Expr | None:
        if x not in staged or (down := stride_of(x.sizes[0], row)) not in (count, -count):
            return None
        stride, height = stride_of(x.sizes[0], column), extent(inner_row)
        assert stride is not None
        # Vectors pick so few rows out of the cache sooner than a transposer's squares would.
        if not pixel and is_near(stride) and estimate(height) * x.dtype.itemsize < 64:
            return None
        # Only the part of the tile that is not padding is copied.
        address, *guards = x.sizes
        along = [guard for guard in guards if stride_of(guard, column) != 0]
        top, bottom = _inside([y for y in guards if y not in along], row, corner, height)
        left, right = _inside(along, column, corner, extent(inner_column))
        # Rows that run backward are copied from the last, and read from the tile's end.
        first = top if down == count else bottom - 1
        start = substitute(address, corner | dict.fromkeys(pixel, 0)) + first * down + left * stride
        shape = (bottom - top, right - left, TILE_PITCH, TILE_ROWS * TILE_PITCH, count)
        tile = e.Transposed(x.dtype, (), (start, stride // count, *shape), tag=x.tag)
        place = (inner_row.dim - first) * down * TILE_PITCH + inner[0].dim - left
        return e.TileLoad(x.dtype, (tile,), (place, *guards))

    stores = e.with_values(e.transform(nest.stores, stage), values)
    others = (v for v in outer if v is not row)
    return Nest((*others, rows, columns, inner_row, *inner), tuple(stores))
