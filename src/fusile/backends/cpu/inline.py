"""Rules of the ``cpu`` backend that generate code instead of computing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from fusile.backends.fusing import Inline
from fusile.ir import Primitive
from fusile.runtime.dispatch import rule, table

F = TypeVar("F", bound=Callable[..., Any])


def inline(primitive: Primitive, dtypes: Iterable[Any] | None = None) -> Callable[[F], F]:
    """Compile an elementwise primitive from a function on vectors.

    The function gets a `Vector` for each operand, all with the same number of lanes, and the
    primitive's parameters by keyword. 16-bit floats arrive as float32 and are rounded afterwards.

    >>> @inline(cube)  # doctest: +SKIP
    ... def _(x):
    ...     return x * x * x
    """

    def register(emit: F) -> F:
        rule("cpu", primitive, dtypes=dtypes)(Inline(emit))
        return emit

    return register


def builtin_emitter(primitive: Primitive) -> Callable[..., Any]:
    """The function on vectors that this backend came with for an elementwise primitive."""
    return table.rules["cpu", primitive][-1].function.emit  # type: ignore[attr-defined]
