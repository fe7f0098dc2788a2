"""The open tables from a primitive to its rules. A later rule replaces an earlier one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from fusile.ir import Primitive

F = TypeVar("F", bound=Callable[..., Any])
Rule = Callable[..., Any]

JVP_RULES: dict[Primitive, Rule] = {}
TRANSPOSE_RULES: dict[Primitive, Rule] = {}
VMAP_RULES: dict[Primitive, Rule] = {}
# The primitives whose forward rule takes None for a tangent that is zero.
TAKES_SYMBOLIC_ZEROS: set[Primitive] = set()


def _adding_to(table: dict[Primitive, Rule], primitive: Primitive) -> Callable[[F], F]:
    if not isinstance(primitive, Primitive):
        raise TypeError(f"a rule is registered for a Primitive, not {type(primitive).__name__}")

    def register(function: F) -> F:
        table[primitive] = function
        return function

    return register


def jvp_rule(primitive: Primitive, *, symbolic_zeros: bool = False) -> Callable[[F], F]:
    """Register ``function(primals, tangents, result, **params)``, which gives the result's tangent.

    ``primals`` and ``tangents`` hold an array for each operand. The tangent of an operand that is
    no float is None; with ``symbolic_zeros``, so is that of any constant. Where the primitive has
    several results, ``result`` and the rule's answer are tuples.

    The rule must be linear in the tangents. It then serves reverse mode too.
    """
    register = _adding_to(JVP_RULES, primitive)
    (TAKES_SYMBOLIC_ZEROS.add if symbolic_zeros else TAKES_SYMBOLIC_ZEROS.discard)(primitive)
    return register


def transpose_rule(primitive: Primitive) -> Callable[[F], F]:
    """Register ``function(cotangent, operands, **params)`` for a linear primitive.

    Reverse mode needs it only for primitives that a forward rule applies to tangents. In
    ``operands``, each of those tangents is a `Spec` and everything else is an array. The rule
    returns a list with a cotangent for each `Spec`, and None in the other places.
    """
    return _adding_to(TRANSPOSE_RULES, primitive)


def vmap_rule(primitive: Primitive) -> Callable[[F], F]:
    """Register ``function(operands, batched, **params)``, which runs a primitive on a batch.

    ``batched`` says for each operand whether it has the batch as an extra first axis; at least one
    does. The result must have that axis first too. Elementwise primitives need no such rule.
    """
    return _adding_to(VMAP_RULES, primitive)
