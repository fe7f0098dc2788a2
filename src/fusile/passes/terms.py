"""Nodes with Python's operators, so that a pass can write a formula as one would on paper."""

from __future__ import annotations

import dataclasses
from typing import Any

from fusile.ir import Node, Primitive, dtypes
from fusile.ir import primitives as p
from fusile.passes.simplify import filled


@dataclasses.dataclass(frozen=True, slots=True)
class Term:
    """A node, and the user's line that whatever is made from it comes from."""

    node: Node
    source: str | None

    def apply(self, primitive: Primitive, *others: Any, **params: Any) -> Term:
        """A primitive of this and other terms. A number stands for `like` of it."""
        inputs = [self.node, *(self.like(x).node for x in others)]
        return Term(Node(primitive, inputs, params, None, self.source), self.source)

    def like(self, value: Any) -> Term:
        """A number in this term's shape and dtype. A term is its own."""
        return value if type(value) is Term else Term(filled(self.node, value), self.source)

    def choose(self, if_true: Any, if_false: Any) -> Term:
        """One or the other by this condition. One of them may be a number."""
        model = if_true if type(if_true) is Term else if_false
        return self.apply(p.select, model.like(if_true), model.like(if_false))

    def equals(self, other: Any) -> Term:
        """Where the two are equal. The operator ``==`` keeps its usual meaning."""
        return self.apply(p.equal, other)

    def precedes(self, other: Term) -> Term:
        """Where this sorts before the other. NaN is larger than all numbers."""
        if dtypes.kind(self.node.spec.dtype) == "f":
            return ~(other <= self) & self.equals(self)
        return self < other

    def at(self, *place: int) -> Term:
        """The elements at a place along the last axes, which stay with a length of one."""
        batch = self.node.spec.shape[: -len(place)]
        starts, sizes = (*[0] * len(batch), *place), (*batch, *[1] * len(place))
        return self.apply(p.slice_, starts=starts, sizes=sizes, steps=(1,) * len(sizes))

    def __neg__(self) -> Term:
        return self.apply(p.negative)

    def __abs__(self) -> Term:
        return self.apply(p.absolute)

    def __invert__(self) -> Term:
        return self.apply(p.invert)

    def __add__(self, other: Any) -> Term:
        return self.apply(p.add, other)

    def __sub__(self, other: Any) -> Term:
        return self.apply(p.subtract, other)

    def __mul__(self, other: Any) -> Term:
        return self.apply(p.multiply, other)

    def __truediv__(self, other: Any) -> Term:
        return self.apply(p.divide, other)

    def __and__(self, other: Any) -> Term:
        return self.apply(p.bitwise_and, other)

    def __or__(self, other: Any) -> Term:
        return self.apply(p.bitwise_or, other)

    def __lt__(self, other: Any) -> Term:
        return self.apply(p.less, other)

    def __le__(self, other: Any) -> Term:
        return self.apply(p.less_equal, other)


def exchange(terms: list[Term], first: int, second: int, swaps: Term) -> None:
    """Let two terms of a list trade their values where a condition holds."""
    x, y = terms[first], terms[second]
    terms[first], terms[second] = swaps.choose(y, x), swaps.choose(x, y)
