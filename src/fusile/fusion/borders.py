"""Filling or copying only what the writes that follow will leave alone.

``new = u.copy(); new[1:-1, 1:-1] = ...`` needs just the border of ``u``, and an array that a loop
fills row by row needs no zeros first. A stencil that writes over its own input gains the most:
it goes into a new array with the old border, and not through a temporary.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import TypeAlias

from fusile.dims import Shape, Size, maximum, minimum, nonnegative, product
from fusile.fusion import expressions as e
from fusile.fusion.indices import estimate, loop_over
from fusile.fusion.loops import Tuning
from fusile.fusion.steps import Nest
from fusile.ir import Graph, Node
from fusile.ir import primitives as p
from fusile.passes.writes import region_of, states_of

# A start and a stop along each axis.
Box: TypeAlias = tuple[tuple[Size, Size], ...]

_MOST_BOXES, _MOST_OPEN_BOXES = 6, 64
# What a kernel's launch and the start of a run of neighbours cost, in elements.
_LAUNCH, _RUN = 8192, 32


def find_borders(graph: Graph, donated: Collection[Node], tuning: Tuning) -> dict[Node, list[Box]]:
    """For each write where that pays, the parts of its base that are ever seen again."""
    writes = [x for x in graph.nodes if x.primitive is p.update_slice]
    if not writes or not tuning.specialize:  # Lazy code would get other kernels from some size on.
        return {}
    readers = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.inputs)])
    following = {x.inputs[0]: x for x in writes if readers[x.inputs[0]] == 1}
    # An input's writes stay in it: copying a new array back would cost more than ten of them save.
    in_place, borders = states_of(graph, donated), {}
    for write in writes:
        base = write.inputs[0]
        if write not in in_place and not (base.primitive is p.update_slice and base in following):
            boxes = _left_alone(write, following)
            if _pay(boxes, write.spec.shape):
                borders[write] = boxes
    return borders


def nests_for(boxes: list[Box], nest: Nest, shape: Shape) -> list[Nest] | None:
    """The parts of a nest that stores a whole array, unless it has indices to check everywhere."""
    if any(type(x) is e.Checked for x in e.walk(nest.stores)):
        return None
    nests = []
    for box in boxes:
        variables, position = loop_over(tuple(stop - start for start, stop in box), "b")
        places = zip(loop_over(shape)[1], box, position)
        values = {v: start + new for old, (start, _), new in places for v in e.variables_of(old)}
        nests.append(Nest(variables, tuple(e.with_values(nest.stores, values))))
    return nests


def _left_alone(first: Node, following: dict[Node, Node]) -> list[Box]:
    """Boxes that hold all that is still there when a chain of writes is first read."""
    whole: Box = tuple((0, size) for size in first.spec.shape)
    boxes = [whole]
    write: Node | None = first
    while write is not None and len(boxes) <= _MOST_OPEN_BOXES:
        if all(step == 1 for step in write.params["steps"]):
            region = _box_of(write)
            around = (_around(region, x) if x is whole or _holds(x, region) else [x] for x in boxes)
            boxes = [box for parts in around for box in parts]
        write = following.get(write)
    return boxes


def _box_of(write: Node) -> Box:
    """Where a write with steps of one goes. Even an empty region lies within the array."""
    axes = region_of(write)
    return tuple((_within(at, size), _within(at + count, size)) for at, count, _, size in axes)


def _within(place: Size, size: Size) -> Size:
    return minimum(maximum(place, 0), size)


def _holds(box: Box, region: Box) -> bool:
    return all(nonnegative(c - a) and nonnegative(b - d) for (a, b), (c, d) in zip(box, region))


def _around(region: Box, box: Box) -> list[Box]:
    return [
        (*region[:axis], side, *box[axis + 1 :])
        for axis, ((start, stop), (first, last)) in enumerate(zip(box, region))
        for side in ((start, first), (last, stop))
        if side[0] != side[1]
    ]


def _pay(boxes: list[Box], shape: Shape) -> bool:
    # An open size may be large, so launches count only against a fixed one.
    cost = _LAUNCH * len(boxes) if isinstance(product(shape), int) else 0
    for box in boxes:
        counts = [stop - start for start, stop in box]
        cut = max((axis for axis, size in enumerate(shape) if counts[axis] != size), default=0)
        cost += estimate(product(counts[:cut]) * (_RUN + product(counts[cut:])))
    return len(boxes) <= _MOST_BOXES and 3 * cost <= estimate(product(shape))
