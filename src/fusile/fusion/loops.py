"""Reshaping a nest's loops: splitting, merging, and cutting into chunks."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fusile.dims import (
    Size,
    Symbol,
    ceil_divide,
    exact_divide,
    linear_in,
    minimum,
    product,
    substitute,
    symbols_of,
)
from fusile.dims.bounds import nonnegative
from fusile.dims.expression import calls_in
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, extent
from fusile.fusion.indices import estimate, strides_in
from fusile.fusion.steps import Nest

# An axis this short is unrolled; one up to `UNROLLABLE` is if that looks faster.
SHORT, UNROLLABLE = 4, 16
# A row up to this long is a few vectors, with no loop of its own.
SHORT_ROW = 64
# So many floats are summed in their own precision.
SHORT_SUM = 64
# With fewer rows than this, rows alone cannot keep the threads evenly busy.
FEW_ROWS = 8
_HIDDEN = "#"


class Tuning(NamedTuple):
    """What the choice among equivalent loops may depend on."""

    vector_bytes: int
    specialize: bool

    def known(self, size: Size) -> int | None:
        """The size, if kernels may be shaped by it."""
        return size if isinstance(size, int) and (self.specialize or size <= UNROLLABLE) else None

    def are_few(self, variables: Iterable[Symbol]) -> bool:
        """Whether these loops have too few rounds to keep the threads evenly busy."""
        return (self.known(product(map(extent, variables))) or FEW_ROWS) < FEW_ROWS

    def splits(self, length: int | None, down_columns: bool, has_rows: bool) -> bool:
        """Whether a reduction of this length is cut into chunks, to use threads and caches."""
        if down_columns:
            return length is None or length > 256
        return not has_rows and (length is None or length > 1 << 15)


def stride_of(address: Size, variable: Symbol) -> Size | None:
    """How far an address moves for each step of a variable, or None if that is not constant."""
    parts = linear_in(address, variable)
    return None if parts is None else parts[0]


def _binders(nest: Nest, found: Sequence[Expr]) -> list[tuple[Symbol, ...]]:
    return [nest.variables, *dict.fromkeys(x.binds for x in found if isinstance(x, e.Reduce))]


def _fixed(found: Sequence[Expr]) -> set[Symbol]:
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
        counts = ((v, exact_divide(extent(v), period), period) for v, period in periods(found))
        candidate = next((x for x in counts if x[1] not in (None, 1)), None)
        if candidate is None:
            break
        variable, outer_extent, inner_extent = candidate
        assert outer_extent is not None
        # Around an empty loop none may run, since loads that leave the first could then go astray.
        outer = Symbol(variable.name + "a", limit=outer_extent * minimum(inner_extent, 1))
        inner = Symbol(variable.name + "b", limit=inner_extent)
        nest = _renumbered(
            nest, [variable], [outer, inner], {variable: outer.dim * inner_extent + inner.dim}
        )
    return nest


def periods(found: Sequence[Expr]) -> Iterable[tuple[Symbol, Size]]:
    """Variables that are divided, each with how many of its steps move a quotient by one."""
    fixed = _fixed(found)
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
                if inner is None or inner == 1:
                    continue
                # A symbolic stride that runs backwards would give negative extents.
                if isinstance(stride, int) or nonnegative(stride) or nonnegative(inner):
                    yield variable, inner


def order_reductions(nest: Nest) -> Nest:
    """Give each reduction over several axes the order in which its operand lies."""

    def reorder(x: Expr, operands: list[Expr]) -> Expr | None:
        if type(x) is not e.Reduce or len(x.binds) < 2:
            return None
        inside = e.walk(operands)
        loads = (y for y in inside if type(y) is Load and y.free.issuperset(x.binds))
        layouts = filter(None, (strides_in(y.sizes[0], x.binds) for y in loads))
        # A load may have a variable in its guards only, as the one row that a roll brings round.
        strides = next((layout for layout in layouts if 0 not in layout[0]), None)
        if strides is None or any(
            isinstance(y, e.Reduce) and not y.free.isdisjoint(x.binds) for y in inside
        ):
            return None
        ranked = sorted(zip(strides[0], x.binds), key=lambda pair: -abs(estimate(pair[0])))
        return e.Reduce(
            x.dtype, tuple(operands), (), tuple(variable for _, variable in ranked), x.tag
        )

    return nest._replace(stores=tuple(e.transform(nest.stores, reorder)))


def merge_dense(nest: Nest) -> Nest:
    """Merge neighbouring variables that every address walks as one, to make loops long."""
    while True:
        found = e.walk(nest.stores)
        binders, fixed = _binders(nest, found), _fixed(found)
        neighbours = [list(itertools.pairwise(variables)) for variables in binders]
        for outer, inner in dict.fromkeys(pair for pairs in neighbours for pair in pairs):
            apart = any(
                (outer in variables or inner in variables) and (outer, inner) not in pairs
                for variables, pairs in zip(binders, neighbours)
            )
            if (
                apart
                or (outer in nest.ordered) != (inner in nest.ordered)
                or fixed & {outer, inner}
            ):
                continue
            sizes = {x: _with_wide_guards(x, outer, inner) for x in found}
            if all(walks_as_one(size, outer, inner) for each in sizes.values() for size in each):
                stores = _with_sizes(nest.stores, sizes)
                merged = Symbol(outer.name + inner.name, limit=extent(outer) * extent(inner))
                values: dict[Symbol, Size] = {outer: 0, inner: merged.dim}
                nest = _renumbered(
                    nest._replace(stores=tuple(stores)), [outer, inner], [merged], values
                )
                break
        else:
            return nest


def _with_sizes(roots: Sequence[Expr], sizes: dict[Expr, tuple[Size, ...]]) -> list[Expr]:
    return e.transform(roots, lambda x, operands: e.rebuilt(x, operands, sizes[x]))


def _with_wide_guards(x: Expr, outer: Symbol, inner: Symbol) -> tuple[Size, ...]:
    """An expression's sizes, with guards on ``outer`` restated for each ``inner`` element."""
    first = 0 if type(x) is e.Inside else 1 if type(x) is Load else len(x.sizes)
    count, guards = extent(inner), []
    for guard in x.sizes[first:]:
        slope = (
            stride_of(guard, outer)
            if inner not in symbols_of(guard) and isinstance(count, int)
            else 0
        )
        within = inner.dim if slope == 1 else count - 1 - inner.dim
        guards.append(guard * count + within if slope in (1, -1) and count <= SHORT_ROW else guard)  # type: ignore[operator]
    return (*x.sizes[:first], *guards)


def walks_as_one(size: Size, outer: Symbol, inner: Symbol) -> bool:
    """Whether a step of ``outer`` moves a size as far as all the steps of ``inner``."""
    long, short = stride_of(size, outer), stride_of(size, inner)
    return long is not None and short is not None and long == short * extent(inner)


def hidden(size: Size, tuning: Tuning) -> Size:
    """A size, with a symbol in place of a number that the choice of code must not depend on."""
    is_secret = isinstance(size, int) and tuning.known(size) is None
    return Symbol(f"{_HIDDEN}{size}").dim if is_secret else size


def revealed(size: Size) -> Size:
    """A size with the numbers back that were :func:`hidden`."""
    symbols = (symbol for symbol in symbols_of(size) if symbol.name.startswith(_HIDDEN))
    return substitute(size, {symbol: int(symbol.name[1:]) for symbol in symbols})


def in_chunks(variable: Symbol, size: int, tuning: Tuning) -> tuple[Symbol, Symbol, Size]:
    """A variable over chunks, one within a chunk, and the old variable in terms of those."""
    total = hidden(extent(variable), tuning)
    chunk = Symbol(variable.name + "c", limit=ceil_divide(total, size))
    length = minimum(size, total - chunk.dim * size)
    if isinstance(total, int) and total % size == 0:
        length = size
    elif isinstance(total, int) and total <= min(size, SHORT_ROW):
        length = total  # A lone short chunk keeps its fixed length, and so needs no tail loop.
    within = Symbol(variable.name + "w", limit=length)
    return chunk, within, chunk.dim * size + within.dim
