"""Groups of nodes that share a loop nest, and the positions at which they need their operands."""

from __future__ import annotations

import dataclasses
import enum
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from fusile.dims import Shape, Size, Symbol, product
from fusile.fusion.expressions import variables_of
from fusile.fusion.indices import (
    Position,
    loop_over,
    strides_in,
)
from fusile.fusion.loops import SHORT, SHORT_ROW, UNROLLABLE, Tuning
from fusile.ir import Node
from fusile.ir import primitives as p


class Kind(enum.Enum):
    """How a backend runs a node."""

    FUSED = enum.auto()
    TEMPLATE = enum.auto()
    HOST = enum.auto()


Path = tuple[Symbol, ...]


@dataclasses.dataclass(eq=False)
class Group:
    """One loop nest. ``role`` says what it does for ``node``.

    A ``"plain"`` group stores ``members``, each at a position. The others are the ``"base"`` and
    the ``"update"`` of a write, a ``"piece"`` of a concatenation, a ``"scan"``, the ``"scores"`` of
    an attention, and the ``"template"`` and ``"host"`` steps, which have no loops of ours.
    """

    role: str
    node: Node
    shape: Shape = ()
    operand: int = 0
    members: dict[Node, Position] = dataclasses.field(default_factory=dict)
    cost: int = 0
    # Groups are made from last to first, so the one with the highest number runs first.
    number: int = 0

    def __post_init__(self) -> None:
        self.variables, self.position = loop_over(self.shape)
        self.known_variables = list(self.variables)
        self.gathers: set[Node] = set()
        # What earlier groups store for it, as far as that is decided yet.
        self.temporaries: set[Node] = set()
        # The variables that its reductions walk.
        self.folded: set[Symbol] = set()


class Use(NamedTuple):
    """A group needs a node's element at ``position``, where none of ``guards`` is negative."""

    group: Group
    position: Position
    guards: tuple[Size, ...] = ()


class Inlined(NamedTuple):
    """How a use is computed: from these uses of the operands, with these variables and guards."""

    operands: list[Use | None]
    binds: tuple[Symbol, ...] = ()
    conditions: tuple[tuple[Size, ...], ...] = ()


def path_of(position: Position, group: Group) -> Path:
    """The variables of a group that a position depends on, outermost first."""
    free = {variable for index in position for variable in variables_of(index)}
    return tuple(variable for variable in group.variables if variable in free)


def is_outermost(path: Path, group: Group) -> bool:
    """Whether these are a group's first loops, so that no other loop repeats them."""
    return path == group.variables[: len(path)]


def needed_prefix(use: Use, path: Path) -> Path | None:
    """The loops in which a use is computed, or None if some of them would only repeat it."""
    free = {variable for size in (*use.position, *use.guards) for variable in variables_of(size)}
    depth = max((level + 1 for level, variable in enumerate(path) if variable in free), default=0)
    last = use.group.variables[-1:]
    # A short last axis is unrolled, and what its elements share is then computed once.
    idle = [v for v in path[:depth] if v not in free and not (v in last and is_short(v))]
    return None if idle else path[:depth]


def reduced_axes(reduction: Node) -> tuple[int, ...]:
    """The axes that a ``reduce`` or an ``arg_reduce`` folds, in rising order."""
    params = reduction.params
    return tuple(sorted(params["axes"])) if reduction.primitive is p.reduce else (params["axis"],)


def reduced_position(node: Node, use: Use, paths: set[Path]) -> tuple[Path, Position]:
    """Variables for the reduced axes. Reusing the group's own lets passes share their work."""
    known = use.group.known_variables
    taken = {variable for path in paths for variable in needed_prefix(use, path) or ()}
    taken.update(variable for index in use.position for variable in variables_of(index))
    axes = reduced_axes(node)
    kept, position, binds = iter(use.position), [], []
    for axis, size in enumerate(node.inputs[0].spec.shape):
        if axis not in axes:
            position.append(next(kept))
        elif size == 1:
            position.append(0)
        else:
            fitting = [v for v in known if v.limit == size and v not in taken and v not in binds]
            if not fitting:
                known.append(Symbol(f"r{len(known)}", limit=size))
            binds.append(fitting[0] if fitting else known[-1])
            position.append(binds[-1].dim)
    return tuple(binds), tuple(position)


def normalized_axes(root: Node, crossed: int | None, tuning: Tuning) -> Sequence[int]:
    """Short outer axes that are reduced and broadcast back, as in a softmax over channels.

    With their loops innermost, the passes over them share one kernel and stay in the cache. But
    if the input lies along the axis ``crossed`` and the result may not, its stores need tiles.
    """
    shape, pending = root.spec.shape, deque([root])
    for _ in range(32):
        if not pending:
            break
        node = pending.popleft()
        if node.primitive is p.reduce and node is not root and node.inputs[0].spec.shape == shape:
            axes = reduced_axes(node)
            length = tuning.known(product(shape[axis] for axis in axes)) or 1 << 30
            width = tuning.known(product(shape[max(axes, default=0) + 1 :])) or 1 << 30
            longest = UNROLLABLE if crossed in axes else 2 * SHORT_ROW
            return axes if length <= longest and width > UNROLLABLE else ()
        if node.primitive.family == "elementwise" or node.primitive in (p.broadcast, p.reshape):
            pending += node.inputs
    return ()


def is_short(variable: Symbol) -> bool:
    """Whether a loop is so short that it will be unrolled."""
    return isinstance(variable.limit, int) and variable.limit <= SHORT


def is_unrolled(use: Use) -> bool:
    """Whether unrolling short axes will settle all the guards of a use."""
    return all(is_short(variable) for guard in use.guards for variable in variables_of(guard))


def is_injective(position: Position) -> bool:
    """Whether different values of the variables surely give different elements."""
    for index in position:
        variables = variables_of(index)
        parts = strides_in(index, variables)
        if parts is None or len({frozenset([step, -step]) for step in parts[0]}) < len(variables):
            return False
    return True


def pieces(node: Node, position: Position) -> list[tuple[Position, tuple[Size, ...]]]:
    """For each array in a pad or a concatenation: the position in it, and when that is inside."""
    if node.primitive is p.pad:
        starts = [node.params["before"]]
        arrays = node.inputs[:1]
    else:
        axis, arrays, starts = node.params["axis"], node.inputs, []
        done: Size = 0
        for x in arrays:
            starts.append(tuple(done if other == axis else 0 for other in range(len(position))))
            done = done + x.spec.shape[axis]
    pieces = []
    for x, start in zip(arrays, starts):
        inner, inside = [], []
        for index, first, size, total in zip(position, start, x.spec.shape, node.spec.shape):
            inside += [index - first] if first != 0 else []
            inside += [first + size - 1 - index] if first + size != total else []
            inner.append(0 if size == 1 else index - first)
        pieces.append((tuple(inner), tuple(inside)))
    return pieces
