"""Cutting a vector loop into stretches in which all lanes agree on its guards and quotients.

The guard of a pad or a concatenation flips once along a loop. The quotient in the address of a
flattened view changes once for each row. Between such places, loads are plain and consecutive.
"""

from __future__ import annotations

from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.target import Target
from fusile.backends.cpu.vectors import Vector, select
from fusile.dims import Size, Symbol, symbols_of
from fusile.dims.expression import Call, calls_in
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.loops import stride_of
from fusile.fusion.schedule import Loop
from fusile.fusion.tiling import is_near

# Stretches that are known to be shorter would take longer than a division in each lane.
_SHORTEST = 6
# A row of so few vectors is quicker under masks.
MOST_MASKED_VECTORS = 3
# A loop of so few instructions gets a second body for such rows.
_LIGHT_WORK = 48


class Stretches:
    """What changes only now and then along a loop."""

    def __init__(self, loop: Loop) -> None:
        self.variable = loop.variable
        body = [x for x in loop.body if isinstance(x, Expr)] if loop.is_leaf else []
        self._body = body = [] if loop.scans else body
        guarded = (x for x in body if isinstance(x, e.Load | e.Inside))
        guards = (guard for x in guarded for guard in x.sizes[type(x) is e.Load :])
        self._guards = list(dict.fromkeys(guards))
        calls = (call for x in body if not x.binds for size in x.sizes for call in calls_in(size))
        loads = (x for x in body if type(x) is e.Load and any(map(self._flips_once, x.sizes[1:])))
        strides = (stride_of(x.sizes[0], self.variable) for x in loads if x.dtype.itemsize <= 2)
        # Under a mask, these would be loaded one by one.
        self._picks_narrow_columns = any(x not in (0, None) and not is_near(x) for x in strides)
        self._steps = {call: step for call in calls if (step := self._step_of(call))}

    def __bool__(self) -> bool:
        """Whether the loop may have more than one stretch."""
        return bool(self._steps) or any(map(self._flips_once, self._guards))

    @property
    def suit_masks(self) -> bool:
        """Whether there are stretches, but masks would do for a short row."""
        return bool(self) and not self._steps and not self._picks_narrow_columns

    def may_be_masked(self, target: Target) -> bool:
        """Whether rows that turn out to be short are worth a loop with masks instead."""
        accesses = (x for x in self._body if isinstance(x, e.Load | e.Store))
        has_masks = all(target.has_masks(x.dtype) for x in accesses)
        return self.suit_masks and has_masks and sum(map(e.cost, self._body)) <= _LIGHT_WORK

    def _flips_once(self, guard: Size) -> bool:
        step = stride_of(guard, self.variable)
        return isinstance(step, int) and step != 0

    def _step_of(self, call: Call) -> int:
        """How far the dividend moves from lane to lane, if its quotient seldom changes."""
        step = stride_of(call.left, self.variable)
        is_plain = call.function == "floordiv" and self.variable not in symbols_of(call.right)
        if not is_plain or not isinstance(step, int):
            return 0
        return 0 if isinstance(call.right, int) and call.right < _SHORTEST * abs(step) else step

    def settle(self, position: Position, stop: Vector) -> Vector:
        """Tell a position what holds from its place on, and return where that ends."""
        start, end = position.values[self.variable], stop
        position.quotients = {}
        for number, (call, step) in enumerate(self._steps.items()):
            quotient, divisor = position.first(call.dim), position.first(call.right).larger(1)
            rest = position.first(call.left) - quotient * divisor
            room = divisor - 1 - rest if step > 0 else rest
            end = end.smaller(start + room // abs(step) + 1)
            position.quotients[call] = symbol = Symbol(f"quotient{number}", signed=True)
            position.values[symbol] = quotient
        guards = {guard: position.steadied(guard) for guard in self._guards}
        slacks = {x: position.first(x) for x, steady in guards.items() if self._flips_once(steady)}
        position.settled = {guard: slack >= 0 for guard, slack in slacks.items()}
        for guard, slack in slacks.items():
            slope = stride_of(guards[guard], self.variable)
            assert isinstance(slope, int)
            gap, size = -slack if slope > 0 else slack + 1, abs(slope)
            distance = gap if size == 1 else (gap + (size - 1)) // size
            end = select(distance > 0, (start + distance).smaller(end), end)
        return end
