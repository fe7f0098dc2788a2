"""Looking bytes up in a table that fits into four registers, as a tone curve or a palette does."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.math.avx512 import permute_bytes
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, select
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.kernels import Kernel
from fusile.ir import dtypes

_ENTRIES, _REGISTER = 256, 64


def copy_tables(
    kernel: Kernel, found: Iterable[Expr], position: Position, bases: Mapping[Any, Pointer]
) -> dict[Expr, Pointer]:
    """For each gather of bytes by bytes, a dense copy of all the entries that it can reach."""
    function, tables = position.function, {}
    if "avx512vbmi" not in function.target.features or not kernel.streams or kernel.nest.ordered:
        return {}
    for x in filter(_is_lookup, found):
        (address, *guards), [symbol], [checked] = x.sizes, x.binds, x.operands
        count = position.first(checked.sizes[0]).smaller(_ENTRIES)
        for guard in guards:
            count = select(position.first(guard) >= 0, count, 0)
        tables[x] = function.stack(dtypes.uint8, _ENTRIES)
        with function.loop(0, count) as entry:
            place = bases[x.tag].to(dtypes.uint8) + position.at({symbol: entry}).first(address)
            (tables[x] + entry).store(place.load())
    return tables


def _is_lookup(x: Expr) -> bool:
    if type(x) is not e.Load or len(x.binds) != 1 or x.dtype.itemsize != 1:
        return False
    [checked] = x.operands
    return (
        type(checked) is e.Checked
        and checked.operands[0].dtype == dtypes.uint8
        and set(e.variables_of(x.sizes[0])) == set(x.binds)
        and not any(map(e.variables_of, x.sizes[1:]))
    )


def look_up(table: Pointer, indices: Vector) -> Vector:
    """The entries at these indices. Those that are out of range, and so reported, give anything."""
    parts = [(table + start).load(_REGISTER) for start in range(0, _ENTRIES, _REGISTER)]
    low, high = permute_bytes(indices, *parts[:2]), permute_bytes(indices, *parts[2:])
    return select(indices.bits_as(dtypes.int8) < 0, high, low)
