"""Joining the columns that are written one by one into an array of short rows.

``out[..., 0] = r; out[..., 1] = g`` would be a strided pass over ``out`` for each statement. As a
concatenation, it is one pass that writes whole vectors. The same goes for ``out[:, 1::2] = odd``.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

from fusile.dims import Shape, exact_divide, product
from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.passes.listed_columns import expand_listed_columns
from fusile.passes.writes import WIDEST_JOINED, WRITES, region_of, states_of

# Along each axis, a *cell* of an array has the positions that leave one remainder by a *period*.
Periods: TypeAlias = tuple[int, ...]
Cells: TypeAlias = dict[tuple[int, ...], Node]

_LEAST_ROWS = 256


def join_interleaved_writes(
    graph: Graph, may_expand: Callable[[Node], bool], donated: Collection[int]
) -> Graph:
    """Replace each chain of such writes, unless it changes a ``donated`` input in place."""
    writes = _open_writes(graph, may_expand, donated)
    tall = [x for x in writes if x.spec.ndim > 1 and _has_many_rows(x.spec.shape[:-1], 1)]
    graph = expand_listed_columns(graph, tall, may_expand)
    if not (periods := _periods_of_chains(_open_writes(graph, may_expand, donated))):
        return graph
    cells: dict[Node, Cells] = {}

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if node in periods:
            whole = _cells_of(inputs[0], node.inputs[0], periods[node], cells)
            cells[node] = whole | _written_cells(node, inputs[1], periods[node])
            return _joined(cells[node], periods[node], node.source)
        if node.primitive is p.slice_ and (base := node.inputs[0]) in cells:
            return cells[base][node.params["starts"]] if _is_one_cell(node, periods[base]) else None
        return None

    return rewrite(graph, replace)


def _open_writes(
    graph: Graph, may_expand: Callable[[Node], bool], donated: Collection[int]
) -> Iterator[Node]:
    """The writes of real numbers that do not go into an input."""
    in_place = states_of(graph, [graph.inputs[position] for position in donated])
    writes = (x for x in graph.nodes if x.primitive in WRITES and x not in in_place)
    return (x for x in writes if dtypes.kind(x.spec.dtype) in "biuf" and may_expand(x))


def _is_narrow(shape: Shape) -> bool:
    return isinstance(width := product(shape), int) and 0 < width <= WIDEST_JOINED


def _has_many_rows(shape: Shape, width: int) -> bool:
    return not isinstance(size := product(shape), int) or size >= width * _LEAST_ROWS


def _own_periods(node: Node) -> Periods | None:
    """The shortest periods for which a region is made of whole cells, if there are any."""
    periods, shape = [], node.inputs[0].spec.shape
    for axis, (start, count, step, length) in enumerate(region_of(node)):
        if (start, count, step) == (0, length, 1):
            periods.append(1)
        elif not isinstance(start, int):
            return None
        elif _is_narrow(shape[axis:]) and isinstance(count, int):
            periods.append(length)
        elif start < step <= WIDEST_JOINED and count * step == length:
            periods.append(step)
        else:
            return None
    return tuple(periods)


def _periods_of_chains(writes: Iterable[Node]) -> dict[Node, Periods]:
    """For each write that is to be replaced, the periods that suit its whole chain."""
    roots: dict[Node, Node] = {}
    found: dict[Node, list[Periods]] = {}
    for node in writes:
        if node.primitive is p.update_slice and (own := _own_periods(node)):
            roots[node] = roots.get(node.inputs[0], node.inputs[0])
            found.setdefault(roots[node], []).append(own)
    common = {root: _common_periods(each, root.spec.shape) for root, each in found.items()}
    return {node: periods for node, root in roots.items() if (periods := common[root])}


def _common_periods(each: list[Periods], shape: Shape) -> Periods | None:
    """Periods for all these writes, if they interleave short runs of many rows."""
    periods = tuple(map(max, zip(*each)))
    if any(own not in (1, period) for x in each for own, period in zip(x, periods)):
        return None
    if not 1 < (count := math.prod(periods)) <= WIDEST_JOINED or not _has_many_rows(shape, count):
        return None
    last = max(axis for axis, period in enumerate(periods) if period > 1)
    return periods if _is_narrow((periods[last], *shape[last + 1 :])) else None


def _phases(periods: Periods) -> list[tuple[int, ...]]:
    return list(itertools.product(*map(range, periods)))


def _cut(x: Node, starts: Any, steps: Any, shape: Shape) -> Node:
    params = {"starts": tuple(starts), "sizes": shape, "steps": tuple(steps)}
    return Node(p.slice_, (x,), params, None, x.source)


def _reshaped(x: Node, shape: Shape) -> Node:
    return Node(p.reshape, (x,), {"shape": shape}, None, x.source)


def _cell_shape(shape: Shape, periods: Periods) -> Any:
    return tuple(map(exact_divide, shape, periods))


def _cells_of(new: Node, old: Node, periods: Periods, known: dict[Node, Cells]) -> Cells:
    shape = _cell_shape(new.spec.shape, periods)
    return known.get(old) or {x: _cut(new, x, periods, shape) for x in _phases(periods)}


def _places(node: Node, periods: Periods) -> list[dict[int, tuple[int, int]]]:
    """For each axis and each phase in a region: at which start and step the region has it."""
    return [
        {phase: (phase, period) for phase in range(period)}
        if (start, count, step) == (0, length, 1)
        else {start + i * step: (i, 1) for i in range(count if period == length else 1)}
        for (start, count, step, length), period in zip(region_of(node), periods)
    ]


def _written_cells(write: Node, update: Node, periods: Periods) -> Cells:
    places, shape = _places(write, periods), _cell_shape(write.spec.shape, periods)
    cells = {}
    for phases in itertools.product(*places):
        starts, steps = zip(*(x[phase] for x, phase in zip(places, phases)))
        cells[phases] = _cut(update, starts, steps, shape)
    return cells


def _is_one_cell(read: Node, periods: Periods) -> bool:
    shape = _cell_shape(read.inputs[0].spec.shape, periods)
    return _own_periods(read) == periods and read.spec.shape == shape


def _joined(cells: Cells, periods: Periods, source: str | None) -> Node:
    """The array that has these cells. The last axis is joined first."""
    for axis, period in reversed(list(enumerate(periods))):
        cells = {
            outer: _interleaved([cells[(*outer, phase)] for phase in range(period)], axis, source)
            for outer in _phases(periods[:axis])
        }
    return cells[()]


def _interleaved(parts: list[Node], axis: int, source: str | None) -> Node:
    if len(parts) == 1:
        return parts[0]
    shape = parts[0].spec.shape
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    stacked = [_reshaped(x, (*before, length, 1, *after)) for x in parts]
    whole = Node(p.concatenate, stacked, {"axis": axis + 1}, None, source)
    return _reshaped(whole, (*before, length * len(parts), *after))
