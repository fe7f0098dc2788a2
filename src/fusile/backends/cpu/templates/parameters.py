"""Named parameters, shared between a driver's code and the Python that configures it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Function, Module
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.remembering import written
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.amx_tiles import amx_routines_for
from fusile.backends.cpu.templates.tiles import (
    ROWS,
    Arithmetic,
    height_for,
    last_height,
    tile_module,
)
from fusile.backends.cpu.transposes import transposers_for
from fusile.backends.cpu.vectors import Vector
from fusile.dims import Shape, Size

T = TypeVar("T")
# Code for a driver to call, or zero.
Routine = machine.Code | int


def load_fields(kind: type[T], parameters: Pointer) -> tuple[T, Pointer]:
    """A named tuple of the first parameters, and a pointer to the rest."""
    count = len(kind._fields)  # type: ignore[attr-defined]
    return kind(*((parameters + index).load() for index in range(count))), parameters + count


@functools.cache
def routine(build: Callable[..., Module], *arguments: Any) -> machine.Code:
    """The code of ``build(target, *arguments)``. There are few, and they are never freed."""
    listing = written(build, *arguments)
    return machine.load(listing, transposers_for(listing) | amx_routines_for(listing))


@functools.lru_cache(maxsize=256)
def tile_table(arithmetic: Arithmetic, rows: int | None, *columns: int | None) -> list[Routine]:
    """By width and then height, the tiles that these sizes, if known, need."""
    target = host_target()
    lanes, widths = target.lanes(arithmetic.total), arithmetic.vectors(target)
    heights = set(ROWS)
    if rows is not None:
        heights = {last_height(rows, target), *[ROWS[0]] * (rows > ROWS[0])}
    needed = set(widths if None in columns else ())
    for count in filter(None, columns):
        edge = (count - 1) % (widths[0] * lanes) + 1
        needed.update([widths[0]] * (count > edge), [min(w for w in widths if w * lanes >= edge)])

    def tile(height: int, width: int) -> Routine:
        height = height if rows else height_for(height, width, target)
        # A higher one can do any rows, such as a group that the matrix unit leaves.
        height = min((x for x in heights if x >= height), default=max(heights))
        return routine(tile_module, arithmetic, height, width)

    return [tile(height, width) if width in needed else 0 for width in widths for height in ROWS]


def batch_axes(shape: Shape, *strides: Sequence[Size]) -> list[Size]:
    """The size and each array's stride of the batch axes, innermost first, merged where dense."""
    axes: list[list[Size]] = []
    for axis in reversed(range(len(shape))):
        own = [each[axis] for each in strides]
        if axes and own == [stride * axes[-1][0] for stride in axes[-1][1:]]:
            axes[-1][0] = axes[-1][0] * shape[axis]
        elif shape[axis] != 1:
            axes.append([shape[axis], *own])
    return [size for axis in axes for size in axis]


def batch_offsets(
    function: Function, batch: Vector, axes: Pointer, count: Vector, arrays: int
) -> list[Vector]:
    """Each array's offset for a batch number, from what :func:`batch_axes` gave."""
    rest, offsets = function.variable(batch), [function.variable(0) for _ in range(arrays)]
    with function.loop(0, count) as axis:
        entry, index = axes + axis * (arrays + 1), function.variable(rest.value)
        with function.when(axis + 1 < count):
            rest.value, index.value = quotient_and_remainder(rest.value, entry.load())
        for array, offset in enumerate(offsets):
            offset.value = offset.value + index.value * (entry + (1 + array)).load()
    rest.finish()
    return [offset.finish() for offset in offsets]


def quotient_and_remainder(dividend: Vector, divisor: Vector) -> tuple[Vector, Vector]:
    """``divmod`` of counts."""
    quotient = dividend // divisor
    return quotient, dividend - quotient * divisor
