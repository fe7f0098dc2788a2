"""Rules of the ``cpu`` backend that generate code instead of computing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from fusile.ir import Primitive, dtypes
from fusile.runtime.dispatch import rule, table

F = TypeVar("F", bound=Callable[..., Any])
# The primitives that this backend came with a rule for. It fills them in once it is imported.
BUILT_IN: set[Primitive] = set()


def is_compiled(dtype: Any) -> bool:
    """Whether kernels handle this dtype. Complex numbers are split first."""
    return dtypes.kind(dtype) in "biuf"


class Inline:
    """A rule whose primitive is fused into kernels.

    For an elementwise primitive, ``emit(*vectors, **params)`` builds its code. Other primitives
    need no function, since the fusion stage knows them.
    """

    def __init__(self, emit: Callable[..., Any] | None = None) -> None:
        self.emit = emit

    def __call__(self, *arguments: Any, **params: Any) -> Any:
        raise TypeError("an inline rule generates code, and cannot be called on arrays")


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


def is_builtin(primitive: Primitive, inline_rule: Any) -> bool:
    """Whether a rule is the one behind :func:`builtin_emitter`."""
    return any(
        first.function is inline_rule for first in table.rules.get(("cpu", primitive), [])[-1:]
    )
