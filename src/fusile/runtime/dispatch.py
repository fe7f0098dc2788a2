"""The open table from (backend, primitive) to a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from fusile.ir import DType, Primitive, dtypes
from fusile.ir.dtypes import as_dtype

F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    """How one backend carries out one primitive, perhaps only for some dtypes and sizes."""

    function: Callable[..., Any]
    dtypes: frozenset[DType] | None
    sizes: frozenset[int] | None
    axis: int
    overwrites: bool

    def accepts(self, operation: Any) -> bool:
        """Whether the rule covers a node, judged by its first operand (or else its result)."""
        spec = operation.inputs[0].spec if operation.inputs else operation.spec
        if type(spec) is tuple or (self.dtypes is not None and spec.dtype not in self.dtypes):
            return False
        return self.sizes is None or (
            -len(spec.shape) <= self.axis < len(spec.shape) and spec.shape[self.axis] in self.sizes
        )


class _Table:
    def __init__(self) -> None:
        self.rules: dict[tuple[str, Primitive | None], list[Rule]] = {}
        # Part of the key of every compiled plan, so that a new rule takes effect at once.
        self.version = 0
        # The primitives that have a rule for only some dtypes or sizes.
        self.narrowed: set[Primitive | None] = set()


table = _Table()


def rule(
    backend: str,
    primitive: Primitive | None = None,
    *,
    dtypes: Iterable[Any] | None = None,
    sizes: Iterable[int] | None = None,
    axis: int = -1,
    overwrites: bool = False,
) -> Callable[[F], F]:
    """Register ``function(backend, primitive, *inputs, **params)``, which returns the output.

    Args:
        backend: The backend's name.
        primitive: The primitive, or None for any that has no rule of its own.
        dtypes: Use the rule only when the first operand has one of these dtypes.
        sizes: Use it only when that operand's ``axis`` has one of these fixed sizes.
        axis: The axis that ``sizes`` speaks of.
        overwrites: The function writes into its first input and returns it. It is given a copy
            unless nothing else needs that input.

    Rules for fixed sizes are tried first, then those for dtypes, then generic ones. Among equally
    narrow rules the latest wins.
    """

    def register(function: F) -> F:
        entry = Rule(
            function,
            None if dtypes is None else frozenset(map(as_dtype, dtypes)),
            None if sizes is None else frozenset(sizes),
            axis,
            overwrites,
        )
        candidates = [entry, *table.rules.get((backend, primitive), ())]
        candidates.sort(key=lambda rule: (rule.sizes is None, rule.dtypes is None))
        table.rules[backend, primitive] = candidates
        if dtypes is not None or sizes is not None:
            table.narrowed.add(primitive)
        table.version += 1
        return function

    return register


def find_rule(backend: str, operation: Any) -> Rule:
    """The rule for a node or a lazy value."""
    for primitive in (operation.primitive, None):
        for candidate in table.rules.get((backend, primitive), ()):
            if (candidate.dtypes is None and candidate.sizes is None) or candidate.accepts(
                operation
            ):
                return candidate
    spec = operation.inputs[0].spec if operation.inputs else operation.spec
    dtype = dtypes.name((spec[0] if type(spec) is tuple else spec).dtype)
    raise NotImplementedError(
        f"the {backend!r} backend has no rule for {operation.primitive.name} on {dtype}; "
        f"register one with fusile.extend.rule({backend!r}, ...), or use another backend"
    )
