"""Taking several rows in one pass, so that they share loads or hide each other's latency."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fusile.dims import Symbol, minimum
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.loops import FEW_ROWS, SHORT_ROW, UNROLLABLE, Tuning, hidden, stride_of
from fusile.fusion.steps import Nest
from fusile.fusion.vectorizing import Choice, work_of

# More work than this fills the wait for the step before.
_LIGHT_WORK = 8
# The most work of an element whose code is repeated.
_MOST_WORK = 100
# With less work in all, the time to compile counts for more.
_MUCH_WORK = 1 << 19


def several_at_once(
    row: Symbol, stores: Sequence[Expr], count: int, tuning: Tuning
) -> tuple[Symbol, list[Expr]]:
    """A variable over so many rows at a time, and the stores of them all."""
    if count == 1:
        return row, list(stores)
    last = hidden(extent(row), tuning) - 1
    step, copies = Symbol(row.name + "s", limit=last // count + 1), []
    for index in (step.dim * count + place for place in range(count)):
        # Those past the end compute the last row again, and store nothing.
        guards = e.open_guards([last - index])
        for x in e.with_values(stores, {row: minimum(index, last)}):
            copies.append(e.Store(x.dtype, x.operands, (*x.sizes, *(guards or ())), x.binds, x.tag))
    return step, copies


def rows_side_by_side(choice: Choice, tuning: Tuning) -> Choice:
    """Where the folds of a row would mostly wait for their own steps, take a few rows at a time."""
    nest, found = choice.nest, e.walk(choice.nest.stores)
    folds = [x for x in found if isinstance(x, e.Reduce | e.Scan)]
    if choice.lane is not None or not choice.parallel or not folds:
        return choice
    row, inner = nest.variables[choice.parallel - 1], [v for x in folds for v in x.binds]
    rows = tuning.known(extent(row))
    if not (
        all(row in x.free for x in (*folds, *nest.stores))
        and not any(e.variables_of(extent(v)) for v in (*nest.variables, *inner))
        and (rows is None or rows >= FEW_ROWS)
    ):
        return choice
    if any(type(x) is e.Scan or e.keeps_order(x) for x in folds):
        count = _count_in_order(found, folds, rows, tuning)
    else:
        count = _count_in_vectors(nest, found, folds, tuning)
    step, stores = several_at_once(row, nest.stores, count, tuning)
    variables = tuple(step if v is row else v for v in nest.variables)
    return choice._replace(nest=nest._replace(variables=variables, stores=tuple(stores)))


def _count_in_order(
    found: list[Expr], folds: Sequence[Expr], rows: int | None, tuning: Tuning
) -> int:
    """How many rows to take for a fold that goes element by element."""
    if len(folds) > 1 or not e.keeps_order(folds[0]) or sum(map(e.cost, found)) > _LIGHT_WORK:
        return 1
    if type(folds[0]) is e.Scan:  # Four would slow down its stores.
        return 2 if (tuning.known(extent(folds[0].binds[-1])) or math.inf) > SHORT_ROW else 1
    return 2 if rows is None else 4  # Four would slow down a lone row.


def _count_in_vectors(nest: Nest, found: list[Expr], folds: Sequence[Expr], tuning: Tuning) -> int:
    """How many short rows to take where a math function lies between two folds, as in a softmax.

    The core itself overlaps lighter rows. Longer ones would lose more by not being prefetched.
    """
    along = {v for x in folds for v in x.binds}
    [length, *others] = {tuning.known(extent(v)) or 0 for v in along}
    if others or not UNROLLABLE < length <= SHORT_ROW or len(folds) < 2 or nest.ordered:
        return 1
    inside = [x for x in found if not along.isdisjoint(x.free)]
    accesses = [x for x in inside if isinstance(x, e.Load | e.Store)]
    vectors = length * max(x.operands[0].dtype.itemsize for x in folds) / tuning.vector_bytes
    is_plain = all(len(x.binds) == 1 for x in folds) and not any(x.binds for x in nest.stores)
    functions = {x for x in found if e.cost(x) >= e.MATH_COST}
    if not (
        is_plain
        and all(not x.binds and stride_of(x.sizes[0], v) in (0, 1) for x in accesses for v in along)
        and functions.issubset(inside)
        and not functions.isdisjoint(e.walk(folds))
        and sum(map(e.cost, found)) <= _MOST_WORK
        and (tuning.known(work_of(nest)) or _MUCH_WORK) >= _MUCH_WORK
    ):
        return 1
    return 4 if vectors <= 3 else 2 if vectors <= 6 else 1
