"""Taking several rows in one pass, so that they share loads or hide each other's latency."""

from __future__ import annotations

from collections.abc import Sequence

from fusile.dims import Symbol, minimum
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.loops import FEW_ROWS, SHORT_ROW, Tuning, hidden
from fusile.fusion.vectorizing import Choice

# More work than this fills the wait for the step before.
_LIGHT_WORK = 8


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
    """Where a light fold must take its elements one by one, let it take a few rows at a time."""
    nest, found = choice.nest, e.walk(choice.nest.stores)
    folds = [x for x in found if isinstance(x, e.Reduce | e.Scan)]
    if choice.lane is not None or not choice.parallel or len(folds) != 1:
        return choice
    [fold], row = folds, nest.variables[choice.parallel - 1]
    rows, length = (tuning.known(extent(v)) for v in (row, fold.binds[-1]))
    if not (
        e.keeps_order(fold)
        and all(row in x.free for x in (fold, *nest.stores))
        and not any(e.variables_of(extent(v)) for v in (*nest.variables, *fold.binds))
        and sum(map(e.cost, found)) <= _LIGHT_WORK
        and (rows is None or rows >= FEW_ROWS)
        and (type(fold) is not e.Scan or length is None or length > SHORT_ROW)
    ):
        return choice
    # Four would slow down a lone row, and the stores of a scan.
    count = 2 if rows is None or type(fold) is e.Scan else 4
    step, stores = several_at_once(row, nest.stores, count, tuning)
    variables = tuple(step if v is row else v for v in nest.variables)
    return choice._replace(nest=nest._replace(variables=variables, stores=tuple(stores)))
