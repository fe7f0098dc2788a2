"""What a benchmark is made of: suites hold sections, sections hold cases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from benchmarks.engines import Engine

ARRAY_ENGINES = ("numpy", "torch", "torch.compile", "jax", "fusile")


@dataclass(frozen=True)
class Measurement:
    """One cell of a table: a value in the section's unit, or the reason there is none."""

    value: float | None = None
    note: str = ""
    error: str = ""


@dataclass(frozen=True)
class Work:
    """The least traffic and arithmetic a case needs.

    Each input is read once and each output written once. An integer operation, a comparison and a
    call of a math function each count as one FLOP.
    """

    bytes: int
    flops: int
    dtype: str = "float32"


@dataclass(frozen=True)
class Case:
    """One row. `measure` takes an engine and the seconds it may spend on timing."""

    name: str
    measure: Callable[[Engine, float], Measurement]
    work: Work | None = None
    target: str = ""
    in_summary: bool = True
    without: tuple[str, ...] = ()


@dataclass(frozen=True)
class Section:
    """One table. Ratios are taken against the best of `rivals`, by default every peer."""

    title: str
    engines: tuple[str, ...]
    cases: tuple[Case, ...]
    unit: Literal["seconds", "bytes", "factor"] = "seconds"
    summary: Literal["mean", "sum", "none"] = "mean"
    summary_target: float | None = None
    worst_target: float | None = None
    rivals: tuple[str, ...] = ()
    remark: str = ""


Suite = tuple[Section, ...]
