"""Sequences and optionals. They are Python lists and None, so they leave nothing in a program."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import Literal
from fusile.lazy.array import Array
from fusile.onnx import values
from fusile.onnx.interpreter import Call
from fusile.onnx.ops.common import axis_of
from fusile.onnx.ops.slicing import pieces
from fusile.onnx.structure import Body
from fusile.onnx.table import lowers
from fusile.onnx.values import Integers, Item


def _place(position: Integers, length: int, limit: int) -> int:
    [index] = position
    if not -length <= index < limit:
        raise IndexError(f"position {index} is out of bounds for a sequence of {length}")
    return index + length if index < 0 else index


@lowers("SequenceEmpty")
def empty(*, dtype: int = 1) -> list[Item]:
    return []


@lowers("SequenceConstruct")
def construct(*tensors: Item) -> list[Item]:
    return list(tensors)


@lowers("SequenceLength")
def length(sequence: list[Item]) -> Item:
    return values.from_sizes(len(sequence))


@lowers("SequenceAt")
def at(sequence: list[Item], position: Integers) -> Item:
    return sequence[_place(position, len(sequence), len(sequence))]


@lowers("SequenceInsert")
def insert(sequence: list[Item], tensor: Item, position: Integers | None = None) -> list[Item]:
    index = _place(position or [len(sequence)], len(sequence), len(sequence) + 1)
    return [*sequence[:index], tensor, *sequence[index:]]


@lowers("SequenceErase")
def erase(sequence: list[Item], position: Integers | None = None) -> list[Item]:
    index = _place(position or [-1], len(sequence), len(sequence))
    return [*sequence[:index], *sequence[index + 1 :]]


@lowers("SplitToSequence")
def split_to_sequence(
    x: Array, split: Item | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Item]:
    axis = axis_of(axis, x.ndim)
    if split is not None and values.shape_of(split):
        return pieces(x, values.sizes(split), axis)
    [size] = [1] if split is None else values.integers(split)
    if size < 1:
        raise ValueError(f"the size of a part must be positive, not {size}")
    count, rest = divmod(int(x.shape[axis]), size)
    parts = pieces(x, [size] * count + [rest] * (rest > 0), axis)
    return [xp.squeeze(x, axis=axis) for x in parts] if split is None and not keepdims else parts


@lowers("ConcatFromSequence")
def concatenate(sequence: list[Item], *, axis: int, new_axis: int = 0) -> Array:
    return (xp.stack if new_axis else xp.concat)(values.as_arrays(sequence), axis=axis)


@lowers("SequenceMap")
def map_(sequence: list[Item], *others: Item, body: Body, call: Call) -> tuple[list[Item], ...]:
    columns = [x if type(x) is list else [x] * len(sequence) for x in (sequence, *others)]
    rows = [call.run(body, row) for row in zip(*columns, strict=True)]
    return tuple([row[position] for row in rows] for position in range(len(body.outputs)))


@lowers("Optional")
def optional(x: Item | None = None, *, type: Any = None) -> Item:
    return x


@lowers("OptionalHasElement")
def has_element(x: Item | None = None) -> Literal:
    return Literal(np.array(x is not None))


@lowers("OptionalGetElement")
def get_element(x: Item | None) -> Item:
    if x is None:
        raise ValueError("the optional is empty")
    return x
