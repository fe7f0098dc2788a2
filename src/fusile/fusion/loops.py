"""Reshaping a nest's loops: splitting, merging, unrolling and tiling."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusile.dims import (
    Size,
    Symbol,
    ceil_divide,
    exact_divide,
    linear_in,
    minimum,
    substitute,
    symbols_of,
)
from fusile.dims.expression import calls_in
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, Store, extent
from fusile.fusion.steps import Nest
from fusile.ir import dtypes
from fusile.ir import primitives as p

# An axis this short is unrolled; one up to `UNROLLABLE` is if that looks faster.
SHORT, UNROLLABLE = 4, 16
_MOST_UNROLLED_COST = 700
# A row up to this long is a few vectors, with no loop of its own.
SHORT_ROW = 64
TILE_ROWS, TILE_COLUMNS = 64, 128
_TILE_PADDING = 16
_HIDDEN = "#"


class Tuning(NamedTuple):
    """What the choice among equivalent loops may depend on."""

    vector_bytes: int
    specialize: bool

    def known(self, size: Size) -> int | None:
        """The size, if kernels may be shaped by it."""
        return size if isinstance(size, int) and (self.specialize or size <= UNROLLABLE) else None

    def splits(self, length: int | None, down_columns: bool, has_rows: bool) -> bool:
        """Whether a reduction of this length is cut into fixed chunks, to use threads and caches."""
        if down_columns:
            return length is None or length > 256
        return not has_rows and (length is None or length > 1 << 15)


def stride_of(address: Size, variable: Symbol) -> Size | None:
    """How far an address moves for each step of a variable, or None if that is not constant."""
    parts = linear_in(address, variable)
    return None if parts is None else parts[0]


def _binders(nest: Nest, found: Sequence[Expr]) -> list[tuple[Symbol, ...]]:
    return [nest.variables, *dict.fromkeys(x.binds for x in found if isinstance(x, e.Reduce))]


def _fixed(nest: Nest, found: Sequence[Expr]) -> set[Symbol]:
    """Variables whose own values matter, so that they can be neither split nor merged."""
    return {v for x in found if type(x) in (e.ArgReduce, e.Scan) for v in x.binds}


def _renumbered(
    nest: Nest, old: Sequence[Symbol], new: Sequence[Symbol], values: dict[Symbol, Size]
) -> Nest:
    """The nest with a run of variables replaced by another, wherever it is bound."""

    def in_binder(variables: tuple[Symbol, ...]) -> tuple[Symbol, ...]:
        if old[0] not in variables:
            return variables
        start = variables.index(old[0])
        return (*variables[:start], *new, *variables[start + len(old) :])

    def replace(x: Expr, operands: list[Expr]) -> Expr:
        if type(x) is e.Reduce:
            return e.Reduce(x.dtype, tuple(operands), (), in_binder(x.binds), x.tag)
        return e.rebuilt(x, operands, [substitute(size, values) for size in x.sizes])

    ordered = nest.ordered - set(old) | set(new) if old[0] in nest.ordered else nest.ordered
    return Nest(
        in_binder(nest.variables), tuple(e.transform(nest.stores, replace)), frozenset(ordered)
    )


def split_divided(nest: Nest) -> Nest:
    """Split variables that addresses divide, as after a reshape, so that the division goes away."""
    for _ in range(8):
        found = e.walk(nest.stores)
        candidate = next(_divisions(found, _fixed(nest, found)), None)  # type: ignore[call-overload]
        if candidate is None:
            break
        variable, outer_extent, inner_extent = candidate
        outer = Symbol(variable.name + "a", limit=outer_extent)
        inner = Symbol(variable.name + "b", limit=inner_extent)
        nest = _renumbered(
            nest, [variable], [outer, inner], {variable: outer.dim * inner_extent + inner.dim}
        )
    return nest


def _divisions(found: Sequence[Expr], fixed: set[Symbol]) -> Iterable[tuple[Symbol, Size, Size]]:
    for x in found:
        for call in (call for size in x.sizes for call in calls_in(size)):
            if call.function != "floordiv" or e.variables_of(call.right):
                continue
            for variable in sorted(e.variables_of(call.left), key=str):
                stride = stride_of(call.left, variable)
                if variable in fixed or variable in x.binds or stride is None:
                    continue
                inner = exact_divide(
                    call.right, -stride if isinstance(stride, int) and stride < 0 else stride
                )
                outer = None if inner in (None, 1) else exact_divide(extent(variable), inner)  # type: ignore[arg-type]
                if inner is not None and outer is not None and outer != 1:
                    yield variable, outer, inner


def merge_dense(nest: Nest) -> Nest:
    """Merge neighbouring variables that every address walks as one, to make loops long."""
    while True:
        found = e.walk(nest.stores)
        binders, fixed = _binders(nest, found), _fixed(nest, found)
        pairs = dict.fromkeys(
            pair for variables in binders for pair in zip(variables, variables[1:])
        )
        for outer, inner in pairs:
            together = all(
                (outer in variables or inner in variables)
                <= ((outer, inner) in zip(variables, variables[1:]))
                for variables in binders
            )
            alike = (outer in nest.ordered) == (inner in nest.ordered) and fixed.isdisjoint(
                (outer, inner)
            )
            if (
                together
                and alike
                and all(_walks_as_one(size, outer, inner) for x in found for size in x.sizes)
            ):
                merged = Symbol(outer.name + inner.name, limit=extent(outer) * extent(inner))
                nest = _renumbered(nest, [outer, inner], [merged], {outer: 0, inner: merged.dim})
                break
        else:
            return nest


def _walks_as_one(size: Size, outer: Symbol, inner: Symbol) -> bool:
    long, short = stride_of(size, outer), stride_of(size, inner)
    return long is not None and short is not None and long == short * extent(inner)


def _size_of(stores: Sequence[Expr]) -> int:
    return sum(map(e.cost, e.walk(stores)))


def unroll_reductions(nest: Nest, longest: int) -> Nest:
    """Write out reductions over fixed short axes, so that vectors can run along another."""

    def unroll(x: Expr, operands: list[Expr]) -> Expr | None:
        if type(x) is e.ArgReduce:
            return _unrolled_search(x, operands[0], longest)
        if type(x) is not e.Reduce:
            return None
        body, kept = operands[0], list(x.binds)
        for variable in reversed(x.binds):
            count = extent(variable)
            if isinstance(count, int) and 0 < count <= longest:
                terms = [e.with_values([body], {variable: index})[0] for index in range(count)]
                if _size_of(terms) > _MOST_UNROLLED_COST // 2:
                    break
                body = terms[0]
                for term in terms[1:]:
                    body = e.apply(getattr(p, x.tag[0]), body, term)
                kept.remove(variable)
        return e.Reduce(x.dtype, (body,), (), tuple(kept), x.tag) if kept else body

    return nest._replace(stores=tuple(e.transform(nest.stores, unroll)))


def _unrolled_search(x: Expr, body: Expr, longest: int) -> Expr | None:
    [variable] = x.binds
    if not isinstance(count := extent(variable), int) or not 0 < count <= longest:
        return None
    terms = [e.with_values([body], {variable: index})[0] for index in range(count)]
    if _size_of(terms) > _MOST_UNROLLED_COST // 2:
        return None
    best, place = terms[0], e.constant(0, x.dtype)
    for index, term in enumerate(terms[1:], 1):
        ordered = (term, best) if x.tag[0] == "maximum" else (best, term)
        stays = e.apply(p.less_equal, *ordered, dtype=dtypes.bool_)
        if body.dtype.kind == "f":
            stays = e.apply(p.bitwise_or, stays, e.apply(p.isnan, best, dtype=dtypes.bool_))
        best = e.apply(p.select, stays, best, term)
        place = e.apply(p.select, stays, place, e.constant(index, x.dtype))
    return place


def unroll_last_axis(nest: Nest, longest: int) -> Nest:
    """Write out a fixed short last axis. Its elements are then stored side by side."""
    last = nest.variables[-1] if nest.variables else None
    if last is None or not isinstance(count := extent(last), int) or not 0 < count <= longest:
        return nest
    found = e.walk(nest.stores)
    sets_a_length = any(last in e.variables_of(extent(v)) for x in found for v in x.binds)
    if last in nest.ordered or sets_a_length or any(type(x) is e.Scan for x in found):
        return nest
    stores: list[Expr] = []
    for store in nest.stores:
        copies = [e.with_values([store], {last: index})[0] for index in range(count)]
        if last not in store.free:
            stores.append(store)
        elif stride_of(store.sizes[0], last) == 1 and not store.binds and len(store.sizes) == 1:
            values = tuple(value for copy in copies for value in copy.operands)
            stores.append(Store(store.dtype, values, copies[0].sizes, tag=store.tag))
        else:
            stores += copies
    if _size_of(stores) > _MOST_UNROLLED_COST:
        return nest
    return Nest(nest.variables[:-1], tuple(stores), nest.ordered)


def revealed(size: Size) -> Size:
    """A size with the numbers back that :func:`in_chunks` hid, so that they could not shape code."""
    hidden = (symbol for symbol in symbols_of(size) if symbol.name.startswith(_HIDDEN))
    return substitute(size, {symbol: int(symbol.name[1:]) for symbol in hidden})


def in_chunks(variable: Symbol, size: int, tuning: Tuning) -> tuple[Symbol, Symbol, Size]:
    """A variable over chunks, one within a chunk, and the old variable in terms of those."""
    total = extent(variable)
    if isinstance(total, int) and tuning.known(total) is None:
        total = Symbol(f"{_HIDDEN}{total}").dim
    chunk = Symbol(variable.name + "c", limit=ceil_divide(total, size))
    whole = isinstance(total, int) and total % size == 0
    within = Symbol(
        variable.name + "w", limit=size if whole else minimum(size, total - chunk.dim * size)
    )
    return chunk, within, chunk.dim * size + within.dim


def tile_transposes(nest: Nest, tuning: Tuning) -> Nest:
    """Read arrays that lie the other way round through small transposed tiles."""
    found = e.walk(nest.stores)
    if (
        len(nest.variables) < 2
        or nest.ordered
        or any(x.binds and type(x) is not Load for x in found)
    ):
        return nest
    column = nest.variables[-1]
    across: dict[Symbol, list[Expr]] = {}
    for x in found:
        stride = (
            stride_of(x.sizes[0], column)
            if type(x) is Load and len(x.sizes) == 1 and not x.binds
            else 0
        )
        if stride is not None and not e.variables_of(stride) and stride not in range(-1, SHORT + 1):
            for row in (v for v in nest.variables[:-1] if stride_of(x.sizes[0], v) == 1):
                across.setdefault(row, []).append(x)
    row = max(across, key=lambda variable: len(across[variable]), default=column)
    if row is column or any((tuning.known(extent(v)) or 8) < 8 for v in (row, column)):
        return nest
    if any(not store.free.issuperset(nest.variables) for store in nest.stores):
        return nest
    rows, inner_row, row_value = in_chunks(row, TILE_ROWS, tuning)
    columns, inner_column, column_value = in_chunks(column, TILE_COLUMNS, tuning)
    corner: dict[Symbol, Size] = {row: rows.dim * TILE_ROWS, column: columns.dim * TILE_COLUMNS}

    def stage(x: Expr, operands: list[Expr]) -> Expr | None:
        if x not in across[row][:4]:
            return None
        stride = stride_of(x.sizes[0], column)
        assert stride is not None
        sizes = (substitute(x.sizes[0], corner), stride, extent(inner_row), extent(inner_column))
        tile = e.Transposed(x.dtype, (), sizes, tag=x.tag)
        return e.TileLoad(x.dtype, (tile,), (inner_row.dim * TILE_PITCH + inner_column.dim,))

    stores = e.with_values(e.transform(nest.stores, stage), {row: row_value, column: column_value})
    others = (v for v in nest.variables if v not in (row, column))
    return Nest((*others, rows, columns, inner_row, inner_column), tuple(stores))


# Rows of a tile are padded so that they do not all fall into the same cache sets.
TILE_PITCH = TILE_COLUMNS + _TILE_PADDING
