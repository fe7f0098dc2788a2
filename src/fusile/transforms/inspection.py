"""Seeing what the compiler made of a function, and where the time goes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fusile.dims import evaluate
from fusile.locks import fork_safe_import
from fusile.runtime.backend import Sizes
from fusile.transforms.jit import jit


class Explanation(str):
    """A plan as text. It prints as itself in an interactive session too."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def explain(f: Callable[..., Any], /, *arguments: Any, **named: Any) -> Explanation:
    """The plan that ``jit(f)`` runs for these arguments: a line for each kernel and fallback.

    Nothing is run. ``f`` may be a function, a jitted function, a graph or a model.

    >>> import numpy as np
    >>> explain(lambda x: (x * x).sum(axis=1), np.ones((8, 100)))
    1 kernel, 0 fallbacks
      1. reduce kernel -> float64[8]: multiply, reduce(add)
    """
    jitted = f if hasattr(f, "program_for") else jit(f)
    lines = jitted.program_for(*arguments, **named).describe()
    kernels = sum(" kernel -> " in line for line in lines)
    fallbacks = sum(line.startswith("fallback") for line in lines)
    head = f"{kernels} kernel{'s' * (kernels != 1)}, {fallbacks} fallback{'s' * (fallbacks != 1)}"
    return Explanation("\n".join([head, *(f"{i:3}. {line}" for i, line in enumerate(lines, 1))]))


@dataclasses.dataclass
class KernelProfile:
    """The totals of one step of a plan.

    ``bytes`` counts each buffer that it touches once a call. ``flops`` is exact for matrix kernels,
    and for the others an estimate of their scalar instructions. ``sources`` are the user's lines.
    """

    name: str
    sources: list[str]
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0
    flops: int = 0
    _code: Any = dataclasses.field(default=None, repr=False)

    def llvm_ir(self) -> str:
        """The kernel's LLVM IR; empty for a step that is not compiled."""
        return self._code.text if self._code else ""

    def assembly(self) -> str:
        """The kernel's assembly; empty for a step that is not compiled."""
        return self._code.assembly() if self._code else ""


class Profile:
    """What ran inside a :func:`profile` block. Print it for a table."""

    def __init__(self) -> None:
        self._by_step: dict[Any, KernelProfile] = {}

    @property
    def kernels(self) -> list[KernelProfile]:
        """A record for each step, the slowest first."""
        return sorted(self._by_step.values(), key=lambda kernel: -kernel.seconds)

    def _note(self, step: Any, sizes: Sizes, seconds: float) -> None:
        from fusile.backends.cpu.program import describe_step, sources_of

        if step not in self._by_step:
            code = getattr(step, "code", None)
            self._by_step[step] = KernelProfile(describe_step(step), sources_of(step), _code=code)
        record = self._by_step[step]
        touched = set(step.buffers if record._code else step.reads + step.writes)
        record.calls, record.seconds = record.calls + 1, record.seconds + seconds
        record.bytes += sum(evaluate(x.count, sizes) * x.dtype.itemsize for x in touched)
        record.flops += evaluate(getattr(step, "flops", 0), sizes)

    def __repr__(self) -> str:
        total = sum(kernel.seconds for kernel in self.kernels)
        lines = [f"{'ms':>9} {'share':>6} {'calls':>6} {'GB/s':>7} {'GFLOP/s':>8}  step"]
        for kernel in self.kernels:
            rate = 1e-9 / max(kernel.seconds, 1e-9)
            lines.append(
                f"{kernel.seconds * 1e3:9.3f} {kernel.seconds / total:6.1%} {kernel.calls:6} "
                f"{kernel.bytes * rate:7.1f} {kernel.flops * rate:8.1f}  {kernel.name}"
            )
            more = f" and {len(kernel.sources) - 3} more" if len(kernel.sources) > 3 else ""
            lines += [f"{'':44}{', '.join(kernel.sources[:3])}{more}"] if kernel.sources else []
        return "\n".join([*lines, f"{total * 1e3:9.3f} in all"])


@contextmanager
def profile() -> Iterator[Profile]:
    """Time each kernel that the ``cpu`` backend runs in the block, in any thread.

    Kernels are then launched one by one, which adds a few microseconds to each.

    >>> import numpy as np
    >>> with profile() as report:
    ...     _ = jit(lambda x: x + 1)(np.ones(1000))
    >>> report.kernels[0].bytes
    16000
    """
    observer = fork_safe_import("fusile.backends.cpu.execution").observer
    report, outer = Profile(), observer.callback
    observer.callback = report._note
    try:
        yield report
    finally:
        observer.callback = outer
