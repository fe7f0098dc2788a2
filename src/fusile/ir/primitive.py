"""What a primitive is, and the table of all of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fusile.ir.spec import Spec

TypeRule = Callable[..., Any]
PRIMITIVES: dict[str, Primitive] = {}


class Primitive:
    """An operation of the IR: a name and a type rule. Backends and transforms hold its other rules.

    The type rule takes a `Spec` for each input and the parameters by keyword. It returns the
    result's `Spec`, or a tuple of them, and raises for operands that make no sense. Parameters are
    hashable: numbers, strings, dtypes, sizes, literals, graphs, and tuples of those.

    ``family`` is ``"elementwise"`` or ``"view"`` for the two kinds that much code treats alike.
    ``may_fail`` marks a primitive whose *data* can be wrong, so that its source line is kept.
    """

    __slots__ = ("family", "may_fail", "name", "type_rule")

    def __init__(
        self, name: str, type_rule: TypeRule, family: str = "other", may_fail: bool = False
    ) -> None:
        if name in PRIMITIVES:
            raise ValueError(f"a primitive named {name!r} exists already; choose another name")
        self.name, self.type_rule, self.family, self.may_fail = name, type_rule, family, may_fail
        PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return primitive_named, (self.name,)


def primitive(family: str = "other", may_fail: bool = False) -> Callable[[TypeRule], Primitive]:
    """Define a primitive from its type rule, named as the function is."""
    return lambda rule: Primitive(rule.__name__.rstrip("_"), rule, family, may_fail)


def primitive_named(name: str) -> Primitive:
    """The primitive with this name, as a printed graph shows it."""
    if name not in PRIMITIVES:
        raise ValueError(
            f"the primitive {name!r} is not defined; import the module that defines it first, "
            "or upgrade fusile"
        )
    return PRIMITIVES[name]


def ill_typed(name: str, problem: str, *operands: Spec) -> ValueError:
    """The error of a type rule, naming the operation and its operands."""
    described = " and ".join(map(str, operands))
    return ValueError(f"{name}{' of ' if operands else ''}{described}: {problem}")


def is_size(value: Any) -> bool:
    """Whether a parameter is a size."""
    return type(value).__name__ in ("int", "Dim")


def are_axes(axes: Any, ndim: int) -> bool:
    """Whether a parameter is a tuple of distinct axes of an array with ``ndim`` of them."""
    return (
        type(axes) is tuple
        and all(type(axis) is int and 0 <= axis < ndim for axis in axes)
        and len(set(axes)) == len(axes)
    )
