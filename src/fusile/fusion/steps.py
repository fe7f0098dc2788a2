"""The steps of a plan."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from fusile.dims import Symbol
from fusile.fusion.expressions import Buffer, Expr, Load, Store, walk
from fusile.fusion.indices import Placement
from fusile.ir import Node, primitives


class Nest(NamedTuple):
    """Stores to be done for every value of some loop variables, outermost first.

    The variables in ``ordered`` must run one value after another, on one thread.
    """

    variables: tuple[Symbol, ...]
    stores: tuple[Expr, ...]
    ordered: frozenset[Symbol] = frozenset()


def buffers_in(nest: Nest, kind: type[Expr]) -> list[Buffer]:
    """The buffers of a nest's loads or of its stores."""
    found = nest.stores if kind is Store else walk(nest.stores)
    return list(dict.fromkeys(x.tag for x in found if type(x) is kind))


@dataclasses.dataclass(eq=False)
class LoopStep:
    """A fused loop nest. The copy before a write, needless if in place, has it as ``updates``.

    If not in place, it may have ``borders``: the parts of it that no write will cover.
    """

    nest: Nest
    nodes: list[Node]
    updates: LoopStep | None = None
    borders: list[LoopStep] | None = None

    def __post_init__(self) -> None:
        self.reads, self.writes = buffers_in(self.nest, Load), buffers_in(self.nest, Store)


# Stands for the block of results that a template holds in its cache, in an epilogue's addresses.
TILE = Buffer(None, 0)  # type: ignore[arg-type]


@dataclasses.dataclass(eq=False)
class TemplateStep:
    """A matmul, a convolution or an attention.

    ``epilogue`` is a nest over (batch, row, column) that reads `TILE`. For an attention it changes
    the scores; for the others it stores the results in place of ``output``.
    """

    node: Node
    operands: list[Placement]
    output: Placement
    nodes: list[Node]
    epilogue: Nest | None = None

    @property
    def is_symmetric(self) -> bool:
        """Whether it multiplies matrices of floats by their own transposes."""
        if self.node.primitive is not primitives.matmul or self.node.spec.dtype.kind != "f":
            return False
        left, right = self.operands
        shape, strides = ((*x[:-2], x[-1], x[-2]) for x in (right.shape, right.strides))
        return left == right._replace(shape=shape, strides=strides)

    @property
    def reads(self) -> list[Buffer]:
        """The buffers that it reads."""
        extra = buffers_in(self.epilogue, Load) if self.epilogue else []
        return [x.buffer for x in self.operands] + [x for x in extra if x is not TILE]

    @property
    def writes(self) -> list[Buffer]:
        """The buffers that it writes."""
        stored = buffers_in(self.epilogue, Store) if self.epilogue else []
        return [x for x in stored if x is not TILE] or [self.output.buffer]


@dataclasses.dataclass(eq=False)
class HostStep:
    """A node that runs through a rule on NumPy arrays, which makes its own results."""

    node: Node
    operands: list[Placement]
    outputs: list[Placement]

    def __post_init__(self) -> None:
        self.nodes = [self.node]
        self.reads, self.writes = (
            [x.buffer for x in self.operands],
            [x.buffer for x in self.outputs],
        )


Step = LoopStep | TemplateStep | HostStep
