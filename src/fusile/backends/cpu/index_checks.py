"""Checking indices inside a kernel. A bad one is reported, and replaced by zero."""

from __future__ import annotations

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.folds import fold_pieces
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, select
from fusile.fusion.expressions import Expr
from fusile.ir import dtypes


def checked_index(x: Expr, given: Vector, position: Position, report: Pointer) -> Vector:
    """The value of a `Checked`. Usual indices take one comparison, which no address waits for."""
    function = position.function
    size = position.first(x.sizes[0]) if x.sizes else function.integer(0)
    # Narrow indices stay narrow, so that one gather instruction takes a whole vector.
    is_narrow = given.dtype.itemsize <= 4 and all(isinstance(n, int) for n in x.sizes)
    index = given.to(dtypes.int32 if is_narrow else dtypes.int64) if x.sizes else given

    def is_outside(place: Vector) -> Vector:
        if not x.sizes:
            return place < 0
        if given.dtype == dtypes.uint8:  # Many more bytes are compared at a time.
            return (given > (size - 1).smaller(255).to(given.dtype)) | (size == 0)
        unsigned = dtypes.uint32 if is_narrow else dtypes.uint64
        return place.bits_as(unsigned) >= size.to(unsigned)

    def from_the_start() -> Vector:
        wraps = x.sizes and given.dtype.kind == "i"
        return select(index < 0, index + size.to(index.dtype), index) if wraps else index

    # A vector can afford a mispredicted branch for its negative indices. A scalar cannot.
    result = function.variable(index if index.lanes > 1 else from_the_start())
    with function.when(is_outside(result.value).any(), rarely=True):
        bad = is_outside(place := from_the_start())
        reported = bad if position.mask is None or bad.lanes == 1 else bad & position.mask
        with function.when(reported.any(), rarely=True):
            culprits = select(reported, given.to(dtypes.int64), -(2**63))
            (report + 1).store(fold_pieces(culprits, 1, Vector.larger))
            (report + 2).store(size)
            report.store(function.integer(x.tag + 1))
        result.value = select(bad, place.like(0), place)
    return result.finish().to(x.dtype)
