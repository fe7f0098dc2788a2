"""Index maps: which element of its operand a view shows, and where an element lies."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from fusile.dims import (
    Shape,
    Size,
    Symbol,
    evaluate,
    index_divide,
    linear_in,
    nonnegative,
    product,
    substitute,
    symbols_of,
)
from fusile.dims.expression import terms_of
from fusile.fusion.expressions import Buffer, variables_of
from fusile.ir import Node, primitives

Position: TypeAlias = tuple[Size, ...]
# What an unknown size is taken to be when choosing among ways that are all correct.
TYPICAL_SIZE = 256


def estimate(size: Size) -> int:
    """A size's value if every symbol in it were typical."""
    if isinstance(size, int):
        return size
    return evaluate(size, {s: 0 if s.limit is not None else TYPICAL_SIZE for s in symbols_of(size)})


@functools.lru_cache(maxsize=1024)
def loop_over(shape: Shape, prefix: str = "i") -> tuple[tuple[Symbol, ...], Position]:
    """Loop variables for a shape, and the position that they make. An axis of one needs none."""
    variables = {
        axis: Symbol(f"{prefix}{axis}", limit=size) for axis, size in enumerate(shape) if size != 1
    }
    position = tuple(variables[axis].dim if axis in variables else 0 for axis in range(len(shape)))
    return tuple(variables.values()), position


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Position:
    """The strides of packed elements whose axes lie in this order, outermost first."""
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


@functools.lru_cache(maxsize=4096)
def offset_of(position: Position, strides: Position) -> Size:
    """How far an element lies from the first."""
    return sum((index * stride for index, stride in zip(position, strides)), 0)


@functools.lru_cache(maxsize=1024)
def unflatten(flat: Size, shape: Shape) -> Position:
    """The position of the element that is ``flat`` from the start in row-major order."""
    # Remainders are written as differences, so that they cancel when flattened again.
    quotients = [index_divide(flat, stride) for stride in dense_strides(shape)]
    return (
        tuple(
            0 if size == 1 else quotient - (quotients[axis - 1] * size if axis else 0)
            for axis, (size, quotient) in enumerate(zip(shape, quotients))
        )
        if shape[:1] != (1,)
        else (0, *unflatten(flat, shape[1:]))
    )


@functools.lru_cache(maxsize=4096)
def _through_reshape(position: Position, new: Shape, old: Shape) -> Position:
    # Axes that the two shapes share at either end need no arithmetic, and no proof that it cancels.
    kept = [(index, size) for index, size in zip(position, new) if size != 1]
    sizes = [size for size in old if size != 1]
    head: list[Size] = []
    tail: list[Size] = []
    while kept and sizes and kept[0][1] == sizes[0]:
        head.append(kept.pop(0)[0])
        sizes.pop(0)
    while kept and sizes and kept[-1][1] == sizes[-1]:
        tail.insert(0, kept.pop()[0])
        sizes.pop()
    flat = offset_of(tuple(index for index, _ in kept), dense_strides(tuple(n for _, n in kept)))
    indices = iter([*head, *unflatten(flat, tuple(sizes)), *tail])
    return tuple(0 if size == 1 else next(indices) for size in old)


def through_view(node: Node, position: Position) -> Position:
    """The position in a view's operand of the view's element at ``position``."""
    old, params, primitive = node.inputs[0].spec.shape, node.params, node.primitive
    if primitive is primitives.reshape:
        return _through_reshape(position, node.spec.shape, old)
    if primitive is primitives.transpose:
        return tuple(position[params["axes"].index(axis)] for axis in range(len(old)))
    if primitive is primitives.broadcast:
        moved = position[len(position) - len(old) :]
    elif primitive is primitives.slice_:
        moved = tuple(a + i * b for a, i, b in zip(params["starts"], position, params["steps"]))
    else:
        axis = params["axis"]
        index = position[axis] * params["step"] + position[-1] * params["dilation"]
        moved = (*position[:axis], index, *position[axis + 1 : -1])
    return tuple(0 if size == 1 else index for size, index in zip(old, moved))


def strides_in(offset: Size, variables: Sequence[Symbol]) -> tuple[list[Size], Size] | None:
    """Each variable's stride in an address, and the rest of it; None if it is not linear."""
    strides = []
    for variable in variables:
        parts = linear_in(offset, variable)
        if parts is None or variables_of(parts[0]):
            return None
        strides.append(parts[0])
        offset = parts[1]
    return strides, offset


def are_apart(first: Size, second: Size) -> bool:
    """Whether two addresses surely never meet, whichever values the variables have in each."""
    others = {v: Symbol(v.name + "'", limit=v.limit).dim for v in variables_of(second)}
    distance = first - substitute(second, others)
    terms = terms_of(distance)
    step = math.gcd(*(number for monomial, number in terms.items() if monomial))
    interleave = step > 1 and terms.get((), 0) % step != 0
    return interleave or nonnegative(distance - 1) or nonnegative(-distance - 1)


class Placement(NamedTuple):
    """Where the elements of an array lie in a buffer."""

    buffer: Buffer
    shape: Shape
    strides: Position
    offset: Size = 0

    def address(self, position: Position) -> Size:
        """The offset of one element."""
        return offset_of(position, self.strides) + self.offset

    @property
    def is_constant(self) -> bool:
        """Whether the elements are known while compiling."""
        layout = (*self.shape, *self.strides, self.offset)
        return self.buffer.data is not None and all(isinstance(size, int) for size in layout)

    @classmethod
    def dense(cls, node: Node, order: Sequence[int] | None = None) -> Placement:
        """A new buffer for a node, with its axes in this order."""
        shape = node.spec.shape
        return cls(Buffer(node.spec.dtype, product(shape)), shape, dense_strides(shape, order))
