"""A function written once over a namespace `xp`, and how to time it on any engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.checking import check, widen
from benchmarks.definitions import Case, Measurement, Work
from benchmarks.engines import Engine
from benchmarks.timing import median_time

Array = Any
Namespace = Any


@dataclass(frozen=True)
class Input:
    """A random argument: floats uniform in [-1, 1), or integers in [0, `limit`)."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    limit: int = 256

    def generate(self, generator: np.random.Generator) -> np.ndarray:
        """Draw the array."""
        if np.dtype(self.dtype).kind == "f":
            return generator.random(self.shape, self.dtype) * 2 - 1
        return generator.integers(self.limit, size=self.shape, dtype=self.dtype)


def floats(*shape: int) -> Input:
    """Describe a float32 argument."""
    return Input(shape)


def generate(inputs: Sequence[Input]) -> list[np.ndarray]:
    """Draw arguments, the same ones in every process."""
    generator = np.random.default_rng(0)
    return [item.generate(generator) for item in inputs]


def compile_for(engine: Engine, function: Callable[..., Array]) -> Callable[..., Array]:
    """Compile `function(xp, *arrays)` as a function of the arrays alone."""
    xp = engine.xp
    return engine.compile(lambda *arrays: function(xp, *arrays))


@dataclass(frozen=True)
class ArrayFunction:
    """`function(xp, *inputs)` with the work it needs; `wrong_share` is as in `check`."""

    name: str
    function: Callable[..., Array]
    inputs: Sequence[Input]
    work: Work
    wrong_share: float = 0.0

    def prepare(self, engine: Engine, widen_reference: bool = True) -> Callable[[], Array]:
        """Compile the function, check it against NumPy, and return a call that is ready to time."""
        arrays = generate(self.inputs)
        arguments = [engine.asarray(array) for array in arrays]
        compiled = compile_for(engine, self.function)

        def call() -> Array:
            return engine.finish(compiled(*arguments))

        expected = self.function(np, *(map(widen, arrays) if widen_reference else arrays))
        tolerance = 1e-9 if self.work.dtype == "float64" else 2e-4
        check(call(), expected, tolerance, self.wrong_share)
        return call

    def measure(self, engine: Engine, budget: float) -> Measurement:
        """Time the function."""
        return Measurement(median_time(self.prepare(engine), budget))

    def case(self, target: str = "") -> Case:
        """Return the function as a row of a table."""
        return Case(self.name, self.measure, self.work, target)
