"""Checking indices once that many rows share, as those of ``x[:, columns]``."""

from __future__ import annotations

from collections.abc import Callable

from fusile.dims import Size, Symbol, minimum, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Slot, extent
from fusile.fusion.loops import FEW_ROWS, Tuning
from fusile.fusion.separating import stored_apart
from fusile.fusion.steps import Nest
from fusile.ir import DType, dtypes

# So many checks take longer than another launch.
_MANY_CHECKS = 1 << 15


def check_once(nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]) -> list[Nest]:
    """The nest, after those that check and store the indices which its outer loops would repeat."""
    found, ahead = e.walk(nest.stores), []
    loops = tuple(dict.fromkeys([*nest.variables, *(v for x in found for v in _folded(x))]))
    loads: dict[Expr, Expr] = {}
    for x in (x for x in found if type(x) is e.Checked and x.sizes and x.free):
        own = [v for v in loops if v in x.free]
        rows = [v for v in loops[: loops.index(own[-1])] if v in nest.variables and v not in own]
        if _is_plain(x, [*rows, *own]) and _is_worth_it(rows, own, tuning):
            is_narrow = (tuning.known(x.sizes[0]) or 1 << 31) < 1 << 31
            value = _harmless_without(product(map(extent, rows)), x)
            value = e.convert(value, dtypes.int32) if is_narrow else value
            first, stored = stored_apart([value], own, new_slot)
            ahead.append(first)
            loads[x] = e.convert(stored[value], x.dtype)
    if not ahead:
        return [nest]
    stores = e.transform(nest.stores, lambda x, _: loads.get(x))
    return [*ahead, nest._replace(stores=tuple(stores))]


def _folded(x: Expr) -> tuple[Symbol, ...]:
    return x.binds if isinstance(x, e.Reduce) else ()


def _is_plain(index: Expr, variables: list[Symbol]) -> bool:
    """Whether an index can be computed apart from the loops around it."""
    is_ragged = any(e.variables_of(extent(v)) for v in variables)
    return not is_ragged and not any(isinstance(x, e.Reduce | e.Scan) for x in e.walk([index]))


def _is_worth_it(rows: list[Symbol], own: list[Symbol], tuning: Tuning) -> bool:
    repeats, checks = (tuning.known(product(map(extent, x))) for x in (rows, [*rows, *own]))
    return (repeats is None or repeats >= FEW_ROWS) and (checks is None or checks >= _MANY_CHECKS)


def _harmless_without(rows: Size, index: Expr) -> Expr:
    """A bad index is no error if there are no rows to use it. It is then zero."""
    [given], [size] = index.operands, index.sizes
    given = e.choose([rows - 1], given, e.constant(0, given.dtype))
    return e.rebuilt(index, [given], [size + 1 - minimum(rows, 1)])
