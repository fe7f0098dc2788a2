"""Adding up the cotangents of one array, without a full array of zeros for each small part."""

from __future__ import annotations

from typing import Any, NamedTuple

from fusile.dims import Shape, Size, ceil_divide, decide, maximum, nonnegative
from fusile.fusion.indices import estimate
from fusile.ir import Spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, read, spec_of, wrap
from fusile.lazy.values import Value
from fusile.passes.writes import WRITES
from fusile.transforms.rules.build import (
    changed,
    cut,
    flip,
    or_zeros,
    pad,
    pad_axis,
    plus,
    reshape,
    shape_of,
    swap,
)

# Up to this many slices are padded and added, which fuses. More are added in place, one by one.
_PADDED_SLICES = 16
# A slice with wider steps is so sparse that it is added in place too.
_WIDEST_STEP = 4
_LEAST_PRODUCTS, _MOST_PRODUCTS = 4, 64


class Region(NamedTuple):
    """A cotangent that is zero outside a strided region."""

    values: Array
    starts: Shape
    steps: tuple[int, ...]


class Scattered(NamedTuple):
    """A cotangent that is zero except where indices point."""

    values: Array
    indices: list[Array]
    axes: tuple[int, ...]


def total(parts: list[Any], spec: Spec) -> Array:
    """The sum of arrays, regions and scattered values."""
    if len(parts) == 1 and type(parts[0]) is Array:
        return parts[0]
    dense = _with_products_joined([part for part in parts if type(part) is Array])
    regions = _merged([_rising(part) for part in parts if type(part) is Region])
    if not _suit_writing(dense, regions, spec):
        whole, regions = _as_whole_arrays(regions, spec)
        dense += whole
    result = plus(*dense)
    for values, starts, steps in regions:
        if result is not None:
            old = bind(p.slice_, result, starts=starts, sizes=shape_of(values), steps=steps)
            values = plus(old, values)
        result = bind(p.update_slice, or_zeros(result, spec), values, starts=starts, steps=steps)
    for values, indices, axes in (part for part in parts if type(part) is Scattered):
        result = bind(p.scatter, or_zeros(result, spec), values, *indices, axes=axes, combine="add")
    return result


def _with_products_joined(parts: list[Array]) -> list[Array]:
    """Many shallow products as a few deep ones, as for weights that each round of a loop uses."""
    products = [x for x in parts if _is_shallow_product(read(x))]
    if len(products) < _LEAST_PRODUCTS:
        return parts
    result = [x for x in parts if not _is_shallow_product(read(x))]
    for start in range(0, len(products), _MOST_PRODUCTS):
        lefts, rights = zip(*(read(x).inputs for x in products[start : start + _MOST_PRODUCTS]))
        left = swap(bind(p.concatenate, *(swap(wrap(x)) for x in lefts), axis=0))
        result.append(bind(p.matmul, left, bind(p.concatenate, *map(wrap, rights), axis=0)))
    return result


def _is_shallow_product(value: Value) -> bool:
    """Whether copying the operands of a product costs less than storing and adding its result."""
    if value.primitive is not p.matmul or not value.inputs or value.spec.ndim != 2:
        return False
    operands = sum(estimate(x.spec.size) for x in value.inputs)
    return operands <= estimate(value.spec.size)


def _as_whole_arrays(regions: list[Region], spec: Spec) -> tuple[list[Array], list[Region]]:
    """Joined or padded arrays for the regions that suit that, and the other regions."""
    if len(regions) > 1 and (joined := _joined(regions, spec)) is not None:
        return [joined], []
    if len(regions) > _PADDED_SLICES:
        return [], regions
    padded = [_padded(region, spec) for region in regions]
    others = [region for region, x in zip(regions, padded) if x is None]
    return [x for x in padded if x is not None], others


def _suit_writing(dense: list[Array], regions: list[Region], spec: Spec) -> bool:
    """Whether a little is added to an array that was just written, as in a loop that fills it."""
    if len(dense) != 1 or read(dense[0]).primitive not in WRITES:
        return False
    added = sum(estimate(spec_of(region.values).size) for region in regions)
    return 2 * added <= estimate(spec.size)


def _rising(region: Region) -> Region:
    """The same region, with steps that are positive, and one where they do not matter."""
    values, starts, steps = region
    for axis, (size, step) in enumerate(zip(shape_of(values), steps)):
        if step < 0 and size != 1:
            values = flip(values, axis)
            starts = changed(starts, axis, starts[axis] + (size - 1) * step)
        steps = changed(steps, axis, 1 if size == 1 else abs(step))
    return Region(values, starts, steps)


def _merged(regions: list[Region]) -> list[Region]:
    alike: dict[Any, list[Array]] = {}
    for values, starts, steps in regions:
        alike.setdefault((shape_of(values), starts, steps), []).append(values)
    return [Region(plus(*arrays), starts, steps) for (_, starts, steps), arrays in alike.items()]


def _padded(region: Region, spec: Spec) -> Array | None:
    values, starts, steps = region
    strided = [axis for axis, step in enumerate(steps) if step > 1]
    if any(steps[axis] > _WIDEST_STEP or type(starts[axis]) is not int for axis in strided):
        return None
    spans = ((size - 1) * step + 1 for size, step in zip(shape_of(values), steps))
    after = tuple(n - start - span for n, start, span in zip(spec.shape, starts, spans))
    # An empty region may lie outside the array, which padding cannot express.
    if not all(decide(width, ">=") for width in (*starts, *after)):
        return None
    for axis in strided:
        values = _spread(values, axis, starts[axis], steps[axis], spec.shape[axis])
        starts, after = changed(starts, axis, 0), changed(after, axis, 0)
    return pad(values, starts, after)


def _spread(values: Array, axis: int, start: Size, step: int, length: Size) -> Array:
    """Values at every ``step``-th place of an axis of this length, with zeros between."""
    shape, first, phase = shape_of(values), start // step, start % step
    periods = reshape(values, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    periods = pad_axis(periods, axis + 1, phase, step - 1 - phase)
    missing = maximum(ceil_divide(length, step) - first - shape[axis], 0)
    periods = pad_axis(periods, axis, first, missing)
    flat = reshape(periods, changed(shape, axis, shape_of(periods)[axis] * step))
    return cut(flat, axis, 0, length)


def _joined(regions: list[Region], spec: Spec) -> Array | None:
    """Regions that follow one another along one axis, as from a split, concatenated."""
    partial = {
        axis
        for values, starts, steps in regions
        for axis, place in enumerate(zip(starts, shape_of(values), steps))
        if place != (0, spec.shape[axis], 1)
    }
    if len(partial) != 1:
        return None
    [axis] = partial
    by_start = {region.starts[axis]: region.values for region in regions if region.steps[axis] == 1}
    if len(by_start) < len(regions):
        return None
    pieces: list[Array] = []
    end: Size = 0
    while by_start:
        start = end
        if end not in by_start:
            if not all(type(key) is int for key in by_start):
                return None
            start = min(by_start)  # type: ignore[type-var]
        if not nonnegative(start - end):
            return None
        pieces.append(pad_axis(by_start.pop(start), axis, start - end, 0))
        end = end + shape_of(pieces[-1])[axis]
    if not decide(spec.shape[axis] - end, ">="):
        return None
    return pad_axis(bind(p.concatenate, *pieces, axis=axis), axis, 0, spec.shape[axis] - end)
