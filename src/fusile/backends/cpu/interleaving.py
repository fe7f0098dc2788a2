"""Between short rows in memory and one vector for each of their columns."""

from __future__ import annotations

from collections.abc import Sequence

from fusile.backends.cpu.vectors import Vector, join

# Picking takes a shuffle for each pair of columns. Longer rows are padded, so that they halve.
_PADDED_FROM = 11


def pick(vectors: Sequence[Vector], places: Sequence[int]) -> Vector:
    """The elements at these places of the vectors laid end to end, one two-way shuffle for each."""
    lanes = vectors[0].lanes
    first, *others = dict.fromkeys(place // lanes for place in places)
    result, layout = vectors[first], [place % lanes for place in places]
    for source in others:
        taken = [
            lanes + place % lanes if place // lanes == source else old
            for place, old in zip(places, layout)
        ]
        result, layout = result.shuffle(taken, vectors[source]), list(range(lanes))
    result = result if others else result.shuffle(layout)
    # LLVM would move arithmetic on two like results ahead of their shuffle.
    return result.fenced() if result.may_hang_llvm(places) else result


def _pick_all(vectors: Sequence[Vector], places: Sequence[int]) -> list[Vector]:
    lanes = vectors[0].lanes
    return [pick(vectors, places[start : start + lanes]) for start in range(0, len(places), lanes)]


def _is_for_llvm(vectors: Sequence[Vector]) -> bool:
    """LLVM knows good sequences for pixels, if it sees them as shuffles of one wide vector."""
    return vectors[0].dtype.itemsize == 1 and len(vectors) <= 4


def columns_of(rows: Vector, count: int) -> list[Vector]:
    """For consecutive rows of ``count`` elements, a vector of each column."""
    lanes = rows.lanes // count
    if _is_for_llvm([rows] * count):
        return [rows.shuffle(range(column, rows.lanes, count)) for column in range(count)]
    side = min(lanes, rows.function.target.lanes(rows.dtype))
    pieces = rows.split(side)
    blocks = [
        _deinterleave(pieces[start : start + count]) for start in range(0, len(pieces), count)
    ]
    return [join(parts) for parts in zip(*blocks)]


def _deinterleave(vectors: list[Vector]) -> list[Vector]:
    count, lanes = len(vectors), vectors[0].lanes
    if count == 1:
        return vectors
    if count % 2 and count >= _PADDED_FROM:
        width = 1 << count.bit_length()
        places = [row * count + min(x, count - 1) for row in range(lanes) for x in range(width)]
        return _deinterleave(_pick_all(vectors, places))[:count]
    if count % 2:
        return [pick(vectors, range(column, count * lanes, count)) for column in range(count)]
    # Halving costs one shuffle a vector, where picking costs one for each pair of vectors.
    pairs = list(zip(vectors[::2], vectors[1::2]))
    halves = [
        _deinterleave([a.shuffle(range(odd, 2 * lanes, 2), b) for a, b in pairs]) for odd in (0, 1)
    ]
    return [halves[column % 2][column // 2] for column in range(count)]


def rows_of(columns: list[Vector]) -> list[Vector]:
    """The inverse of :func:`columns_of`, as vectors to be stored one after another."""
    count, lanes = len(columns), columns[0].lanes
    if _is_for_llvm(columns):
        return [
            join(columns).shuffle(
                [place % count * lanes + place // count for place in range(count * lanes)]
            )
        ]
    side = min(lanes, columns[0].function.target.lanes(columns[0].dtype))
    blocks = zip(*(column.split(side) for column in columns))
    return [vector for block in blocks for vector in _interleave(list(block))]


def _interleave(columns: list[Vector]) -> list[Vector]:
    count, lanes = len(columns), columns[0].lanes
    if count == 1:
        return columns
    if count % 2 and count >= _PADDED_FROM:
        width = 1 << count.bit_length()
        padded = _interleave(columns + columns[-1:] * (width - count))
        return _pick_all(padded, [row * width + x for row in range(lanes) for x in range(count)])
    if count % 2:
        return _pick_all(columns, [x * lanes + row for row in range(lanes) for x in range(count)])
    mixed = [place % 2 * lanes + place // 2 for place in range(2 * lanes)]
    pairs = zip(_interleave(columns[::2]), _interleave(columns[1::2]))
    return [
        even.shuffle(part, odd) for even, odd in pairs for part in (mixed[:lanes], mixed[lanes:])
    ]
