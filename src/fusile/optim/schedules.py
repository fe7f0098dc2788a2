"""Learning rates as functions of the number of steps taken.

They are computed inside the compiled step, from the optimizer's own count, so a resumed run
continues its schedule.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import fusile as fx
from fusile.lazy.array import Array
from fusile.ops.operands import as_array

Schedule: TypeAlias = Callable[[Array], Any]


def rate_at(lr: float | Schedule, step: Array) -> Any:
    """The value of a fixed or a scheduled rate."""
    return lr(step) if callable(lr) else lr


class _Timed:
    steps: int

    def __post_init__(self) -> None:
        if not self.steps > 0:
            raise ValueError(f"{type(self).__name__}: steps must be positive, not {self.steps}")

    def _progress(self, step: Any) -> Array:
        return fx.minimum(as_array(step) / self.steps, 1.0)


@dataclasses.dataclass(frozen=True)
class LinearDecay(_Timed):
    """A straight line from ``start`` to ``end`` over ``steps``, and then ``end``."""

    start: float
    steps: int
    end: float = 0.0

    def __call__(self, step: Any) -> Array:
        return self.start + (self.end - self.start) * self._progress(step)


@dataclasses.dataclass(frozen=True)
class CosineDecay(_Timed):
    """Half a cosine wave from ``start`` to ``end`` over ``steps``, and then ``end``."""

    start: float
    steps: int
    end: float = 0.0

    def __call__(self, step: Any) -> Array:
        return self.end + (self.start - self.end) * (1 + fx.cos(math.pi * self._progress(step))) / 2


@dataclasses.dataclass(frozen=True)
class ExponentialDecay(_Timed):
    """``start``, times ``factor`` for every ``steps``: smoothly, or in jumps with ``staircase``."""

    start: float
    steps: int
    factor: float
    staircase: bool = False

    def __call__(self, step: Any) -> Array:
        periods = as_array(step) / self.steps
        return self.start * self.factor ** (fx.floor(periods) if self.staircase else periods)


@dataclasses.dataclass(frozen=True)
class Warmup(_Timed):
    """A linear rise over ``steps``, after which ``then``, a rate or a schedule, begins."""

    steps: int
    then: float | Schedule

    def __call__(self, step: Any) -> Array:
        step = as_array(step)
        return self._progress(step + 1) * rate_at(self.then, fx.maximum(step - self.steps, 0))
