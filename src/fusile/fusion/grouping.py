"""Deciding which nodes are stored, and which are computed inside the loops of their consumers.

The graph is walked from its outputs back. Each consumer tells its operands at which positions it
needs them, so by the time a node is reached, all its uses are known.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from fusile.dims import Shape, Size, Symbol, product
from fusile.dims.expression import calls_in
from fusile.fusion.bundles import Bundle, in_bundles
from fusile.fusion.expressions import cost_of, extent, open_guards, variables_of
from fusile.fusion.groups import (
    Group,
    Inlined,
    Kind,
    Path,
    Use,
    is_injective,
    is_outermost,
    is_unrolled,
    needed_prefix,
    normalized_axes,
    path_of,
    pieces,
    reduced_axes,
    reduced_position,
)
from fusile.fusion.indices import (
    Position,
    dense_strides,
    offset_of,
    through_view,
)
from fusile.fusion.layouts import innermost_axes, last_wide_axis
from fusile.fusion.loops import SHORT_ROW, UNROLLABLE, Tuning
from fusile.fusion.nesting import may_nest
from fusile.fusion.overwriting import parts_before_writes
from fusile.fusion.totals import Totals
from fusile.ir import Graph, Node
from fusile.ir import primitives as p
from fusile.passes.column_loops import transposes_read_by_rows
from fusile.passes.contractions import peel
from fusile.passes.writes import WRITES

# A kernel stops growing at about this many instructions, which keeps compile time linear.
KERNEL_LIMIT = 400
# Work of at most this many instructions is cheaper to repeat than to store and load.
_CHEAP = 8
# So many kernels may each compute a scalar. In a long loop, each would repeat all earlier rounds.
_FEW_CONSUMERS = 4
_MOST_INLINED_PIECES, _MOST_DIVISIONS, _MOST_RESHAPES = 4, 12, 6
_GENERATED = (p.full, p.iota, p.size_value)
_REDUCTIONS = (p.reduce, p.arg_reduce)
_OWN_KERNEL = (p.accumulate, *WRITES)


class Grouping:
    """The groups of a graph in running order, and how each inlined use is computed."""

    def __init__(
        self, graph: Graph, kind_of: Callable[[Node], Kind], tuning: Tuning, donated: frozenset[int]
    ) -> None:
        self.tuning = tuning
        self.groups: list[Group] = []
        self.inlined: dict[Node, dict[Use, Inlined]] = {}
        self.uses: dict[Node, dict[Use, set[Path]]] = {node: {} for node in graph.nodes}
        # Nodes that must be in memory, and those among them that must be in row-major order.
        self.row_major = {*graph.outputs, *transposes_read_by_rows(graph)}
        self.stored = {*self.row_major, *_breaks_in_views(graph)}
        self.kinds = {node: kind_of(node) for node in graph.nodes}
        readers = Counter(x for node in graph.nodes for x in set(node.inputs))
        self.cones = self._measure_cones(graph, readers)
        self.innermost = innermost_axes(graph)
        self._totals = Totals(graph, lambda x: readers[x] > 1 and self.cones[x][0] > _CHEAP, tuning)
        order = self._totals.order()
        order, bundles = in_bundles(order, lambda x: self.kinds[x] is Kind.FUSED, tuning)
        order, self._write_of = parts_before_writes(order, {graph.inputs[i] for i in donated})
        self._updates: dict[Node, Group] = {}
        for node in reversed(order):
            if node.primitive is p.result:
                self.stored.add(node.inputs[0])
            elif node in bundles:
                if node is bundles[node][-1]:
                    self._place_bundle(bundles[node])
            elif node.primitive not in (p.input_, p.constant) and (
                node in self.stored or self.uses[node]
            ):
                self._place(node)
        self.groups.reverse()

    def _measure_cones(
        self, graph: Graph, readers: Counter[Node]
    ) -> dict[Node, tuple[int, frozenset[Node]]]:
        """For each node: what computing it afresh costs, and which full-size arrays that reads."""
        cones: dict[Node, tuple[int, frozenset[Node]]] = {}

        def as_operand(x: Node) -> tuple[int, frozenset[Node]]:
            is_costly = cones[x][0] > _CHEAP and x.primitive.family != "view"
            will_be_stored = readers[x] > 1 and (is_costly or self.kinds[peel(x)] is Kind.TEMPLATE)
            return (0, frozenset([peel(x)])) if will_be_stored else cones[x]

        for node in graph.nodes:
            primitive, fused = node.primitive, self.kinds[node] is Kind.FUSED
            if fused and (
                primitive.family != "other" or primitive in (*_GENERATED, p.pad, p.concatenate)
            ):
                work = (
                    0 if primitive.family == "view" or primitive is p.full else cost_of(primitive)
                )
                work = min(work + sum(as_operand(x)[0] for x in set(node.inputs)), KERNEL_LIMIT)
                # What is broadcast is computed in an outer loop, or stored, whatever reads it.
                work = min(work, 1) if primitive is p.broadcast else work
                reads = frozenset().union(*(as_operand(x)[1] for x in node.inputs[:_CHEAP]))
                cones[node] = (
                    work,
                    frozenset() if primitive is p.broadcast or work > _CHEAP else reads,
                )
            else:
                # What follows a template is free in its epilogue, so it is never worth repeating.
                cones[node] = _CHEAP * (self.kinds[node] is Kind.TEMPLATE), frozenset([node])
        return cones

    def _new_group(self, role: str, node: Node, shape: Shape = (), operand: int = 0) -> Group:
        self.groups.append(Group(role, node, shape, operand, number=len(self.groups)))
        return self.groups[-1]

    def _need(self, node: Node, use: Use, path: Path) -> Use:
        self.uses[node].setdefault(use, set()).add(path)
        return use

    def _need_whole(self, node: Node, group: Group) -> None:
        self._need(node, Use(group, group.position), group.variables)

    def _place(self, node: Node) -> None:
        kind, primitive = self.kinds[node], node.primitive
        if kind is Kind.HOST:
            self._new_group("host", node)
            self.stored.update(node.inputs)
            self.row_major.update(node.inputs)
        elif kind is Kind.TEMPLATE:
            self._place_template(node)
        elif primitive in _OWN_KERNEL or (
            primitive is p.concatenate and not self._joins_inline(node)
        ):
            self._place_in_parts(node)
        elif self._outlives_its_array(node) or any(
            self._totals.is_due(node, use.group) for use in self.uses[node]
        ):
            self._store_apart([node])
        elif node in self.stored or not self._is_worth_inlining(node):
            group, position = self._host_group(node)
            group.members[node] = position
            self._inline(node, Use(group, position), {path_of(position, group)})
        else:
            for use, paths in self.uses[node].items():
                self._inline(node, use, paths)
            return
        for use in self.uses[node]:
            if node not in use.group.members:
                use.group.temporaries.add(node)

    def _outlives_its_array(self, node: Node) -> bool:
        """Whether a small part of an array is needed after a write to that array."""
        update = self._updates.get(self._write_of.get(node))  # type: ignore[arg-type]
        return update is not None and (
            node in self.stored or any(x.group.number < update.number for x in self.uses[node])
        )

    def _place_bundle(self, bundle: Bundle) -> None:
        """Store reductions in one group, unless they all fit into the same consumer."""
        needed = [node for node in reversed(bundle) if node in self.stored or self.uses[node]]
        uses = {use for node in needed for use in self.uses[node]}
        if len(needed) < 2 or (
            len(uses) == 1
            and all(node not in self.stored and self._is_worth_inlining(node) for node in needed)
        ):
            for node in needed:
                self._place(node)
        else:
            self._store_apart(needed)

    def _store_apart(self, nodes: list[Node]) -> None:
        """Store nodes of one shape in a group of their own."""
        group = self._new_group("plain", nodes[0], nodes[0].spec.shape)
        for node in nodes:
            group.members[node] = group.position
            self._inline(node, Use(group, group.position), {group.variables})

    def _place_template(self, node: Node) -> None:
        arrays = node.inputs[:3] if node.primitive is p.attention else node.inputs
        casts = node.primitive is p.matmul or node.spec.dtype.kind == "i"
        for x in arrays:
            self.stored.add(peel(x, casts))
            while x.primitive.family == "view" and x not in self._write_of:
                x = x.inputs[0]
            # The walk goes backward, so a write that has no group yet runs before this.
            if x in self._write_of and self._write_of[x] not in self._updates:
                self.stored.add(x)
        self._new_group("template", node)
        if node.primitive is p.attention:
            query, key = node.inputs[0].spec.shape, node.inputs[1].spec.shape
            group = self._new_group("scores", node, (*query[:-1], key[-1]))
            for extra in node.inputs[3:]:
                self._need_whole(extra, group)

    def _place_in_parts(self, node: Node) -> None:
        if node.primitive is p.accumulate:
            self._need_whole(node.inputs[0], self._new_group("scan", node, node.spec.shape))
        elif node.primitive is p.concatenate:
            for index, piece in reversed(list(enumerate(node.inputs))):
                self._need_whole(piece, self._new_group("piece", node, piece.spec.shape, index))
        else:
            base, update, *indices = node.inputs
            group = self._updates[node] = self._new_group("update", node, update.spec.shape)
            self._need_whole(update, group)
            for x in indices:
                self._need(x, Use(group, group.position[: x.spec.ndim]), group.variables)
            # Most scatters run on one thread, so costly operands are computed before.
            self.stored.update(x for x in node.inputs[1:] if indices and self.cones[x][0] > _CHEAP)
            self._need_whole(base, self._new_group("base", node, node.spec.shape))

    def _joins_inline(self, node: Node) -> bool:
        """Whether a concatenation is a choice among its pieces rather than a kernel for each."""
        axis, shape = node.params["axis"], node.spec.shape
        width = self.tuning.known(product(shape[axis:])) or SHORT_ROW + 1
        if width <= UNROLLABLE or (
            width <= SHORT_ROW and len(node.inputs) <= 2 * _MOST_INLINED_PIECES
        ):
            return True
        return len(node.inputs) <= _MOST_INLINED_PIECES and node not in self.stored

    def _is_worth_inlining(self, node: Node) -> bool:
        primitive, uses = node.primitive, self.uses[node]
        if node.inputs and any(map(_is_tangled, uses)):
            return False
        if primitive.family == "view" or primitive in _GENERATED:
            return True
        if any(use.group.cost > KERNEL_LIMIT for use in uses):
            return False
        if primitive is p.pad and any(map(self._is_in_large_windows, uses)):
            return False
        repeats = any(needed_prefix(use, path) is None for use in uses for path in uses[use])
        if primitive in _REDUCTIONS or primitive is p.gather:
            if len(uses) > 1 or repeats:
                return False
            [(use, paths)] = uses.items()
            if use.guards and (primitive is p.gather or not is_unrolled(use)):
                return False
            return primitive is p.gather or all(self._may_nest(node, use, path) for path in paths)
        work, reads = self.cones[node]
        if len(uses) == 1 and not repeats:
            return (
                work <= 4 * _CHEAP or not next(iter(uses)).guards or is_unrolled(next(iter(uses)))
            )
        consumers = len({use.group for use in uses})
        if not node.spec.shape:
            return work <= (8 * _CHEAP if consumers <= _FEW_CONSUMERS else _CHEAP)
        if consumers > 1:
            return work <= _CHEAP and len(reads) <= 1
        work += primitive is p.pad  # Each use has its own conditions, too.
        return work <= _CHEAP // 2 if repeats else work * (len(uses) - 1) <= 3 * _CHEAP

    def _is_in_large_windows(self, use: Use) -> bool:
        """Whether a fold reads each element so often that a pad's conditions would cost most."""
        taps = {v for x in use.position for v in variables_of(x)} - set(use.group.variables)
        # Along a window's axis, an index adds a tap to the window's own place.
        sums = [x for x in use.position if len(set(variables_of(x))) > 1]
        windows = [x for x in sums if taps.intersection(variables_of(x))]
        overlaps = windows and not any(is_injective((x,)) for x in windows)
        count = self.tuning.known(product(map(extent, taps))) if overlaps else 1
        return count is None or count > UNROLLABLE

    def _may_nest(self, node: Node, use: Use, path: Path) -> bool:
        [x] = node.inputs
        innermost = self.innermost.get(x, last_wide_axis(x.spec.shape))
        return may_nest(node, use, path, innermost, self.tuning)

    def _host_group(self, node: Node) -> tuple[Group, Position]:
        """A group to store a node in: its first consumer, a sibling, or a new one."""
        uses = self.uses[node]
        latest = self.groups[-1] if self.groups else None
        first = max((use.group for use in uses), key=lambda group: group.number, default=None)
        # Templates and host steps read whole arrays, so they must not run before the store.
        if (
            first
            and first.role == "plain"
            and first.cost <= KERNEL_LIMIT
            and self._none_before(node, first)
        ):
            own = [use for use in uses if use.group is first]
            if len(own) == 1 and self._covers_once(node, own[0]):
                return first, own[0].position
        if latest and latest is not first and self._are_siblings(node, latest):
            return latest, latest.position
        if latest and latest is not first and self._reduces_rows_of(node, latest):
            return latest, latest.position[: node.spec.ndim]
        group = self._new_group("plain", node, node.spec.shape)
        crossed = self.innermost.get(node) if node in self.row_major else None
        axes = normalized_axes(node, crossed, self.tuning)
        inner = [v for axis in axes for v in variables_of(group.position[axis])]
        group.variables = (*(v for v in group.variables if v not in inner), *inner)
        return group, group.position

    def _none_before(self, node: Node, group: Group) -> bool:
        """Whether nothing up to and including ``group`` reads the node straight from memory."""
        if node not in self.stored:
            return True
        earlier = self.groups[group.number :]
        return len(earlier) < 32 and not any(node in self._reads_whole(other) for other in earlier)

    def _reads_whole(self, group: Group) -> set[Node]:
        if group.role in ("host", "template"):
            return {y for x in group.node.inputs for y in (x, peel(x), peel(x, casts=True))}
        return group.gathers

    def _covers_once(self, node: Node, use: Use) -> bool:
        """Whether a use visits each element of the node exactly once, in the outer loops."""
        group, shape = use.group, node.spec.shape
        path = path_of(use.position, group)
        if use.guards or not is_outermost(path, group) or node.primitive.family == "view":
            return False
        if any(needed_prefix(use, other) != path for other in self.uses[node][use]):
            return False
        if node.primitive in _REDUCTIONS and not all(
            self._may_nest(node, use, x) for x in self.uses[node][use]
        ):
            return False
        extents = tuple(map(extent, path))
        in_order = offset_of(tuple(variable.dim for variable in path), dense_strides(extents))
        flat = offset_of(use.position, dense_strides(shape))
        return flat == in_order and product(extents) == product(shape)

    def _are_siblings(self, node: Node, group: Group) -> bool:
        other = group.node
        if group.role != "plain" or group.shape != node.spec.shape or group.cost > KERNEL_LIMIT:
            return False
        if node in group.gathers or (node.primitive in _REDUCTIONS) != (
            other.primitive in _REDUCTIONS
        ):
            return False
        if node.primitive in _REDUCTIONS:
            return node.inputs == other.inputs
        shared = (x for x in node.inputs if x.primitive not in (p.broadcast, p.full))
        return node.primitive.family == "elementwise" and any(
            use.group is group for x in shared for use in self.uses[x]
        )

    def _reduces_rows_of(self, node: Node, group: Group) -> bool:
        """Whether a node reduces the rows of an array that a group walks anyway."""
        if node.primitive not in _REDUCTIONS or group.role != "plain" or node in group.gathers:
            return False
        [x], rank = node.inputs, node.spec.ndim
        trailing = reduced_axes(node) == tuple(range(rank, x.spec.ndim)) and node.spec.size != 1
        # A leading slice is needed at the same position as the whole array.
        is_walked = group.shape == x.spec.shape and Use(group, group.position) in self.uses[x]
        by_rows = is_walked and is_outermost(path_of(group.position[:rank], group), group)
        return trailing and by_rows and group.cost <= KERNEL_LIMIT

    def _inline(self, node: Node, use: Use, paths: set[Path]) -> None:
        primitive, (group, position, guards) = node.primitive, use
        group.cost += cost_of(primitive) if primitive.family != "view" and node.inputs else 0
        binds: tuple[Symbol, ...] = ()
        conditions: list[tuple[Size, ...]] = []
        operands: list[Use | None]
        if primitive.family == "view":
            operands = [Use(group, through_view(node, position), guards)]
        elif primitive in _REDUCTIONS:
            binds, inner = reduced_position(node, use, paths)
            group.folded.update(binds)
            operands = [Use(group, inner, guards)]
            paths = {(needed_prefix(use, path) or ()) + binds for path in paths}
        elif primitive is p.gather:
            self.stored.add(peel(node.inputs[0]))
            group.gathers.add(peel(node.inputs[0]))
            index = Use(group, position[: node.inputs[1].spec.ndim], guards)
            operands = [None, *[index] * (len(node.inputs) - 1)]
        elif primitive in (p.pad, p.concatenate):
            operands = []
            for inner, inside in pieces(node, position):
                conditions.append(inside)
                remaining = open_guards((*guards, *inside))
                operands.append(None if remaining is None else Use(group, inner, remaining))
            operands += [Use(group, ())] if primitive is p.pad else []
        else:
            operands = [use] * len(node.inputs)
        for x, operand in zip(node.inputs, operands):
            if operand is not None:
                self.uses[x].setdefault(operand, set()).update(paths)
        self.inlined.setdefault(node, {})[use] = Inlined(operands, binds, tuple(conditions))


def _breaks_in_views(graph: Graph) -> list[Node]:
    """Where to store a long chain of reshapes, which templates and gathers would follow whole."""
    reshapes: dict[Node, int] = {}
    breaks = []
    for node in (node for node in graph.nodes if node.primitive.family == "view"):
        count = reshapes.get(node.inputs[0], 0) + (node.primitive is p.reshape)
        breaks += [node] * (count == _MOST_RESHAPES)
        reshapes[node] = count % _MOST_RESHAPES
    return breaks


def _is_tangled(use: Use) -> bool:
    """Whether reshapes have nested so many divisions that each further one would double them."""
    return any(len(calls_in(index)) > _MOST_DIVISIONS for index in use.position)
