"""Which loops of a scatter must keep their order, and which threads may share.

Updates that meet in one place are combined in order. But in ``x[:, columns] += y``, or with an
index along each row, different rows never meet.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusile.dims import Symbol
from fusile.fusion.expressions import variables_of
from fusile.fusion.indices import Position, estimate
from fusile.fusion.loops import stride_of


def scatter_loops(
    variables: Sequence[Symbol], position: Position, strides: Position
) -> tuple[list[Symbol], list[Symbol]]:
    """The loops that write at ``position``, outermost first, and the ordered ones among them.

    A variable needs no order if it alone gives the place along some axis. Where that axis lies
    outside all the others that are written, its loop comes first.
    """
    apart: dict[Symbol, int] = {}
    for axis, index in enumerate(position):
        found = variables_of(index)
        step = stride_of(index, found[0]) if len(found) == 1 and found[0] in variables else None
        if isinstance(step, int) and step != 0:
            apart.setdefault(found[0], axis)
    ordered = [v for v in variables if v not in apart]
    mixed = (axis for axis, x in enumerate(position) if not apart.keys() >= set(variables_of(x)))
    widest = max((estimate(strides[axis]) for axis in mixed), default=0)
    outer = [v for v, axis in apart.items() if ordered and estimate(strides[axis]) > widest]
    return [*outer, *(v for v in variables if v not in outer)], ordered
