"""Clamping sizes and positions, with guards where there is an example and without where not."""

from __future__ import annotations

from fusile.dims import Dim, Size, ceil_divide, decide, maximum, minimum


def smaller(left: Size, right: Size) -> Size:
    """The smaller of two sizes, in the simplest form that guards allow."""
    ordered = decide(right - left, ">=")
    return minimum(left, right) if ordered is None else left if ordered else right


def larger(left: Size, right: Size) -> Size:
    """The larger of two sizes, in the simplest form that guards allow."""
    ordered = decide(left - right, ">=")
    return maximum(left, right) if ordered is None else left if ordered else right


def from_front(position: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative, counted from the front."""
    ahead = decide(position, ">=")
    if ahead is None:
        return position + size * minimum(maximum(-position, 0), 1)
    return position if ahead else position + size


def range_length(start: Size, stop: Size, step: int) -> Size:
    """``len(range(start, stop, step))``."""
    return ceil_divide(larger(stop - start if step > 0 else start - stop, 0), abs(step))


def slice_region(
    start: Size | None, stop: Size | None, step: int, size: Size
) -> tuple[Size, Size, int]:
    """The first position, the length and the step of a Python slice of an axis."""
    if Dim not in (type(start), type(stop), type(size)):
        positions = range(size)[start:stop:step]  # type: ignore[arg-type, index]
        count = len(positions)
        return (positions.start if count else 0), count, (step if count > 1 else 1)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        return larger(smaller(from_front(bound, size), high), low)

    first = clamped(start, low if step > 0 else high)
    length = range_length(first, clamped(stop, high if step > 0 else low), step)
    return (first if length != 0 else 0), length, (1 if length in (0, 1) else step)
