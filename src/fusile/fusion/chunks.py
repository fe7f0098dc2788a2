"""Cutting long reductions into chunks that threads can share.

The chunks are fixed by the sizes alone, so results have the same bits for any number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusile.dims import Size, Symbol, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, Slot, Store, extent
from fusile.fusion.indices import TYPICAL_SIZE, dense_strides, estimate, offset_of
from fusile.fusion.loops import (
    FEW_ROWS,
    SHORT_ROW,
    SHORT_SUM,
    UNROLLABLE,
    Tuning,
    in_chunks,
    stride_of,
)
from fusile.fusion.steps import Nest
from fusile.ir import DType, dtypes, primitives, topological_order

_ROW_CHUNK = 1 << 13
# A sum of so many bytes still fits into 16 bits.
_EXACT_HEIGHT = 128
# A run this short ends before prefetching helps, but a core can follow so many that go on.
_SHORT_RUN_BYTES, _RUNS_AT_ONCE = 1024, 20


def split_reductions(
    nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]
) -> list[Nest]:
    """The nest, after one that computes partial results if its reductions are worth splitting."""
    reductions = outermost_reductions(nest)
    if not reductions or len({x.binds for x in reductions}) > 1:
        return [nest]
    first, *others = reductions[0].binds
    inside = e.walk([x.operands[0] for x in reductions])
    if any(isinstance(x, e.Reduce) and first not in x.free for x in inside):
        return [nest]
    if any(not x.free.issuperset(nest.variables) for x in reductions):
        return [nest]
    size = chunk_size(nest, reductions, tuning)
    if size is None:
        return [nest]

    chunk, within, value = in_chunks(first, size, tuning)
    variables = (*nest.variables[:-1], chunk, *nest.variables[-1:])
    extents = tuple(map(extent, variables))
    address = (offset_of(tuple(v.dim for v in variables), dense_strides(extents)),)
    stores: list[Expr] = []
    replacements: dict[Expr, Expr] = {}

    def partial(x: Expr) -> Expr:
        slot = new_slot(x.dtype, product(extents))
        stores.append(Store(x.dtype, (x,), address, tag=slot))
        return Load(x.dtype, (), address, tag=slot)

    for x in reductions:
        [body] = e.with_values(x.operands, {first: value})
        tag = (x.tag[0], size > SHORT_SUM or bool(others))
        folded = partial(e.Reduce(body.dtype, (body,), (), (within, *others), tag))
        replacements[x] = type(x)(x.dtype, (folded,), (), (chunk,), x.tag)
        if type(x) is e.ArgReduce:
            # The best chunk's own best position is the answer.
            place = partial(e.ArgReduce(x.dtype, (body,), (), (within,), tag))
            best = Symbol("best", limit=extent(chunk))
            [place] = e.with_values([place], {chunk: best.dim})
            local = Load(dtypes.int64, (replacements[x],), place.sizes, (best,), place.tag)
            start = e.apply(primitives.multiply, replacements[x], e.constant(size, x.dtype))
            replacements[x] = e.apply(primitives.add, start, local)
    finish = e.transform(nest.stores, lambda x, _: replacements.get(x))
    return [Nest(variables, tuple(stores)), nest._replace(stores=tuple(finish))]


def outermost_reductions(nest: Nest) -> list[Expr]:
    """The reductions that are not inside another."""
    top = topological_order(nest.stores, lambda x: () if isinstance(x, e.Reduce) else x.operands)
    return [x for x in top if isinstance(x, e.Reduce)]


def runs_down_columns(nest: Nest, reductions: Sequence[Expr]) -> bool:
    """Whether reductions over the same variables read an array that lies along the last loop."""
    binds, last = reductions[0].binds, nest.variables[-1:]
    loads = [x.sizes[0] for x in e.walk(reductions) if type(x) is Load and binds[0] in x.free]
    lies_along = bool(last) and any(
        stride_of(address, last[0]) == 1
        and all(stride_of(address, v) not in (1, None) for v in binds)
        for address in loads
    )
    # A pairwise broadcast reads small arrays over and over, and is not waiting for memory.
    return lies_along and any(
        set(e.variables_of(address)).issuperset(nest.variables) for address in loads
    )


def _hops_between_runs(nest: Nest, reductions: Sequence[Expr], tuning: Tuning) -> bool:
    """Whether each result takes many short runs, as a channel does from a batch of small images."""
    (first, *others), last = reductions[0].binds, nest.variables[-1:]
    run, count = tuning.known(product(map(extent, others))), tuning.known(extent(first))
    if not (others and last and run) or (count is not None and count < 4 * _RUNS_AT_ONCE):
        return False
    return any(
        stride_of(x.sizes[0], last[0]) == run and run * x.dtype.itemsize <= _SHORT_RUN_BYTES
        for x in e.walk(reductions)
        if type(x) is Load and first in x.free
    )


def chunk_size(nest: Nest, reductions: Sequence[Expr], tuning: Tuning) -> int | None:
    """How much of their first variable a chunk of these reductions takes, if they are to be cut."""
    if any(map(e.is_float_product, reductions)):
        return None
    binds, down_columns = reductions[0].binds, runs_down_columns(nest, reductions)
    if not down_columns and _hops_between_runs(nest, reductions, tuning):
        return _RUNS_AT_ONCE
    rows = tuning.known(product(map(extent, nest.variables)))
    length = tuning.known(product(map(extent, binds)))
    # An element may be a whole reduction itself, as in the mean of each row's loss.
    weight = 1 if down_columns else _longest_inside(reductions, tuning)
    length = length and length * weight
    if not tuning.splits(length, down_columns, has_rows=rows is None or rows >= FEW_ROWS):
        return None
    others = (
        max(estimate(product(map(extent, binds[1:]))), 1)
        if tuning.specialize or not binds[1:]
        else 256
    )
    if not down_columns:
        return max(_ROW_CHUNK // weight // others, 1)
    # Few enough rows for the prefetchers to follow, unless rows are so narrow that they are one.
    width = tuning.known(extent(nest.variables[-1])) or 1 << 20
    # Rows of a few vectors go best in sums that are too short to need a double.
    height = 32 if width > 128 else SHORT_SUM if UNROLLABLE < width <= SHORT_ROW else 512
    # Other folds need no double however long they are, and so can store fewer partial results.
    is_tall = length is None or length >= FEW_ROWS * _EXACT_HEIGHT
    if is_tall and not any((x.tag[0], x.dtype.kind) == ("add", "f") for x in reductions):
        height = max(height, _EXACT_HEIGHT)
    return max(height // others, 1)


def _longest_inside(reductions: Sequence[Expr], tuning: Tuning) -> int:
    """The length of the longest reduction for each of their elements, as a power of two."""
    first = reductions[0].binds[0]
    inside = e.walk([x.operands[0] for x in reductions])
    folds = (x for x in inside if isinstance(x, e.Reduce) and first in x.free)
    lengths = [tuning.known(product(map(extent, x.binds))) or TYPICAL_SIZE for x in folds]
    return 1 << max(lengths, default=1).bit_length() - 1
