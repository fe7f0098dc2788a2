"""How many lanes a vector loop takes at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from fusile.backends.cpu.chains import registers_for_chain
from fusile.backends.cpu.target import Target
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.kernels import Kernel
from fusile.fusion.lookups import varying_indices
from fusile.fusion.loops import stride_of
from fusile.fusion.schedule import Loop, Restore
from fusile.fusion.tiling import is_near
from fusile.ir import dtypes

# No loop takes more at a time, so a row with so many spare elements needs no mask at its end.
MOST_LANES = 256
# A loop of so few instructions waits for its loads.
LIGHT_WORK = 12


class Widths(NamedTuple):
    """The lanes of a loop's tail, and of its main part, which may span several registers.

    ``dense`` says that every access is to consecutive elements, or to one. A load may run backward.
    ``chained`` says that one register at a time would wait for a long chain of steps.
    """

    tail: int
    main: int
    dense: bool
    chained: bool = False


def expressions_in(loop: Loop) -> Iterator[Expr]:
    """All that a loop and those inside it compute or read back."""
    for statement in loop.body:
        if isinstance(statement, Loop):
            yield from expressions_in(statement)
        elif isinstance(statement, Expr | Restore):
            yield statement if isinstance(statement, Expr) else statement.value


def widths_of(loop: Loop, kernel: Kernel, target: Target) -> Widths:
    """Fill registers with the narrowest data, and use several where that hides latency cheaply."""
    inside, variable = list(expressions_in(loop)), loop.variable
    data = [x for x in inside if variable in x.free and type(x) not in (e.Index, e.Checked)]
    sizes = [
        4 if dtypes.is_half(x.dtype) else x.dtype.itemsize for x in data if x.dtype.kind != "b"
    ]
    widest = max(sizes, default=1 if data else 8)
    size = max(min(sizes, default=widest), widest // 2)
    lanes, work = target.vector_bytes // size, sum(map(e.cost, inside)) * widest // size
    dense = all(
        stride_of(x.sizes[0], variable) in ((0, 1, -1) if type(x) is e.Load else (0, 1))
        and not varying_indices(x, variable)
        for x in inside
        if type(x) in (e.Load, e.Store)
    )
    if panel := _panel_loop(loop):
        # The pairs' own fold is nearly all of the work, however their results are used.
        return Widths(lanes, lanes * (4 if sum(map(e.cost, panel)) <= LIGHT_WORK else 2), dense)
    folding = not loop.is_leaf or loop.adds_to_a_fold
    registers = 4 if folding and work <= LIGHT_WORK else 2 if work <= 200 else 1
    may_widen = kernel.streams and loop.is_leaf and not loop.scans
    if may_widen and (needed := registers_for_chain(loop, work, dense, target)):
        # With data of several sizes, the widest already spans two registers.
        return Widths(lanes, lanes * (needed if size == widest else 2), dense, chained=True)
    if (not dense and work > LIGHT_WORK) or loop.scans:
        registers = 1
    return Widths(lanes, lanes * (registers if dense else min(registers, 2)), dense)


def main_steps(
    loop: Loop, widths: Widths, multiple: int, kernel: Kernel, target: Target
) -> list[int]:
    """The lanes of the loops before the last one, for an extent that is a multiple of something."""
    tail, main, dense, chained = widths
    if multiple >= tail:
        # Chains, and folds inside, need the whole width to hide their latency.
        return [main] if multiple < main and (chained or not loop.is_leaf) else []
    # Beside much work, one masked loop is as fast as two loops, and half the code.
    if main == tail and dense and not loop.scans and "avx512bw" in target.features:
        return []
    # A row may be short, and would then be all tail.
    is_row = kernel.nest.variables != (loop.variable,)
    return [main, main // 2] if chained and is_row and main > 2 * tail else [main]


def only_moves_lanes(loop: Loop) -> bool:
    """Whether vectors would be gathered and scattered again, with little work in between."""
    if not loop.is_leaf or loop.folds or loop.adds_to_a_fold:
        return False
    inside = list(expressions_in(loop))
    accesses = [x for x in inside if type(x) in (e.Load, e.Store)]
    strides = [stride_of(x.sizes[0], loop.variable) for x in accesses]
    return (
        all(type(x) in (e.Store, e.Load, e.Apply, e.Inside) for x in inside)
        and not any(x.binds for x in accesses)
        and not any(stride is None or is_near(stride) for stride in strides)
        and sum(map(e.cost, inside)) <= 3 * len(accesses)
    )


def _panel_loop(loop: Loop) -> list[Expr]:
    """What the innermost loop inside this one computes, if it reads a transposed panel."""
    for inner in (x for x in loop.body if isinstance(x, Loop)):
        found = list(expressions_in(inner)) if inner.is_leaf else _panel_loop(inner)
        if any(type(x) is e.TileLoad for x in found):
            return found
    return []


def register_bytes(kernel: Kernel, target: Target) -> int:
    """AMD's cores read a long run of floats from memory a tenth faster in loads of 32 bytes."""
    found, variables = e.walk(kernel.nest.stores), set(kernel.nest.variables)
    folds = [x for x in found if type(x) is e.Reduce]
    only_folds = all(
        x.free >= variables and not isinstance(e.extent(x.binds[-1]), int) for x in folds
    ) and not any(x.binds for x in found if x not in folds)
    is_light = sum(map(e.cost, found)) <= LIGHT_WORK and all(
        x.dtype in (dtypes.float32, dtypes.float64) for x in found
    )
    streams = kernel.streams and kernel.lane is None and bool(folds) and only_folds and is_light
    return min(target.vector_bytes, 32) if streams and target.is_amd else target.vector_bytes
