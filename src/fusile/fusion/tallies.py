"""Counting into a table on every thread: each chunk of the indices gets a table of its own.

Only integers are added so, since their sums do not depend on the order.
"""

from __future__ import annotations

from collections.abc import Callable

from fusile.dims import Size, Symbol, maximum, minimum, substitute
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Load, Slot, Store, extent
from fusile.fusion.loops import Tuning, hidden
from fusile.fusion.steps import Nest
from fusile.ir import DType
from fusile.ir import primitives as p

# A chunk has at least so many updates, and so many for each entry of its table.
_CHUNK, _UPDATES_PER_ENTRY = 1 << 15, 16
_FEWEST_CHUNKS = 4
# Tables lie so far apart that threads share no cache line.
_GAP_BYTES = 256


def split_tally(nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]) -> list[Nest]:
    """The nests that clear, fill and add up the chunks' tables; or else the nest itself."""
    if not _is_tally(nest):
        return [nest]
    [variable], [store] = nest.variables, nest.stores
    count = hidden(extent(variable), tuning)
    address, dtype = store.sizes[0], store.dtype
    entries = maximum(substitute(address, {x: extent(x) - 1 for x in store.binds}) + 1, 0)
    length = maximum(_CHUNK, _UPDATES_PER_ENTRY * entries)
    # One or zero. If a size is open, both ways are there, and one has empty loops.
    splits = minimum(count // (_FEWEST_CHUNKS * length), 1)
    if splits == 0 or (isinstance(count, int) and count < _FEWEST_CHUNKS * _CHUNK):
        return [nest]
    chunk = Symbol("chunk", limit=(count + length - 1) // length * splits)
    pitch = entries + _GAP_BYTES // dtype.itemsize
    tables = new_slot(dtype, extent(chunk) * pitch)

    place = Symbol("place", limit=extent(chunk) * pitch)
    clear = Store(dtype, (e.constant(0, dtype),), (place.dim,), tag=tables)

    def redirect(x: Expr, operands: list[Expr]) -> Expr | None:
        if x.tag != store.tag:
            return None
        sizes = (chunk.dim * pitch + address, *x.sizes[1:])
        return type(x)(dtype, tuple(operands), sizes, x.binds, tables)

    within = Symbol("within", limit=minimum(length, count - chunk.dim * length))
    fill = e.with_values(
        e.transform([store], redirect), {variable: chunk.dim * length + within.dim}
    )

    entry = Symbol("entry", limit=entries * splits)
    part = Load(dtype, (), (chunk.dim * pitch + entry.dim,), tag=tables)
    old = Load(dtype, (), (entry.dim,), tag=store.tag)
    total = e.apply(p.add, old, e.Reduce(dtype, (part,), (), (chunk,), ("add", True)))

    direct = Symbol(variable.name, limit=count * (1 - splits))
    nests = [
        Nest((place,), (clear,)),
        Nest((chunk, within), tuple(fill), frozenset([within])),
        Nest((entry,), (Store(dtype, (total,), (entry.dim,), tag=store.tag),)),
        Nest((direct,), tuple(e.with_values([store], {variable: direct.dim})), frozenset([direct])),
    ]
    return nests[:3] if splits == 1 else nests


def _is_tally(nest: Nest) -> bool:
    """Whether a nest is one loop that adds integers at places which only its indices give."""
    if len(nest.variables) != 1 or not nest.ordered or len(nest.stores) != 1:
        return False
    [store] = nest.stores
    value = store.operands[-1]
    adds = type(value) is e.Apply and value.tag == (p.add, (), None) and value.dtype.kind in "iu"
    return (
        adds
        and len(store.operands) == len(store.binds) + 1
        and value.operands[0].tag == store.tag
        and nest.variables[0] not in e.variables_of(store.sizes[0])
    )
