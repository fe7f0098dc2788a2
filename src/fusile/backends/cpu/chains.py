"""Loops whose steps each wait for the one before, as in a math function or a polynomial.

A core overlaps only about a hundred instructions, so such a loop takes several registers at a time.
"""

from __future__ import annotations

from fusile.backends.cpu.target import Target
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.schedule import Loop
from fusile.ir import dtypes

# The core itself overlaps the rounds of a shorter chain.
_LEAST_STEPS = 16
# Four registers repay their time to compile up to the first work, and two up to the second.
_MOST_WORK_FOR_FOUR, _MOST_WORK = 256, 600


def _steps(loop: Loop) -> dict[Expr, int]:
    """For each value, the float instructions on the longest path to it. Others are quick."""
    steps: dict[Expr, int] = {}
    for x in (x for x in loop.body if isinstance(x, Expr)):
        steps[x] = _before(x, steps) + e.cost(x) * (dtypes.kind(x.dtype) == "f")
    return steps


def _before(x: Expr, steps: dict[Expr, int]) -> int:
    return max((steps.get(operand, 0) for operand in x.operands), default=0)


def registers_for_chain(loop: Loop, work: int, dense: bool, target: Target) -> int | None:
    """How many registers keep the core busy, or None if this innermost loop is no chain."""
    longest = max(_steps(loop).values(), default=0)
    if not target.is_x86 or longest < max(_LEAST_STEPS, work // 4) or work > _MOST_WORK:
        return None
    if not dense:
        return 2 if target.is_early_zen else None
    # Work beside the chain overlaps it anyway, and needs registers of its own.
    has_room = work <= min(_MOST_WORK_FOR_FOUR, 3 * longest)
    return 4 if has_room and (target.is_early_zen or target.is_late_zen) else 2


def meeting_points(loop: Loop) -> list[Expr]:
    """The values, every few steps of a chain, that should go through `Vector.in_step`."""
    steps = _steps(loop)
    return [
        x
        for x, count in steps.items()
        if type(x) is e.Apply and count // _LEAST_STEPS > _before(x, steps) // _LEAST_STEPS
    ]
