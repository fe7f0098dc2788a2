"""From groups of nodes to the steps of a plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fusile.dims import Size, Symbol, nonnegative, product, substitute
from fusile.fusion import epilogues
from fusile.fusion import expressions as e
from fusile.fusion.borders import find_borders, nests_for
from fusile.fusion.expressions import Buffer, Expr, Failure, Load, Store
from fusile.fusion.grouping import Grouping
from fusile.fusion.groups import Group, Use, is_outermost, path_of
from fusile.fusion.indices import (
    Placement,
    Position,
    are_apart,
    dense_strides,
    estimate,
    loop_over,
    strides_in,
    through_view,
)
from fusile.fusion.known_indices import known_index
from fusile.fusion.operands import Operands
from fusile.fusion.scattering import scatter_loops
from fusile.fusion.steps import HostStep, LoopStep, Nest, Step, TemplateStep
from fusile.ir import Graph, Node, dtypes, topological_order
from fusile.ir import primitives as p
from fusile.ir.graph import params_key

Item = tuple[Node, Use]


class Lowering:
    """Builds each group's expressions, choosing the layout of what it stores as it goes.

    Of the graph's inputs, only those at the positions ``donated`` may be overwritten.
    """

    def __init__(
        self,
        graph: Graph,
        grouping: Grouping,
        rule_of: Callable[[Node], Any],
        donated: frozenset[int],
    ) -> None:
        self.grouping, self.rule_of = grouping, rule_of
        self.steps: list[Step] = []
        self.placements: dict[Node, Placement] = {
            node: Placement.dense(node) for node in graph.inputs
        }
        self._operands = Operands(self.placements, self._address, self._copy)
        self.inputs = [self.placements[node].buffer for node in graph.inputs]
        self._protected = {x for position, x in enumerate(self.inputs) if position not in donated}
        self._borders = find_borders(graph, {graph.inputs[i] for i in donated}, grouping.tuning)
        self._picks: dict[Node, list[Node]] = {}
        self._scores: dict[Node, Nest] = {}
        for node in graph.nodes:
            if node.primitive is p.constant:
                self.placements[node] = Placement.dense(node)
                self.placements[node].buffer.data = node.params["value"]
            elif node.primitive is p.result:
                self._picks.setdefault(node.inputs[0], []).append(node)
        for group in grouping.groups:
            self._visited: list[Node] = []
            getattr(self, f"_lower_{group.role}")(group)
        self.outputs: list[Buffer] = []
        taken = set(self.inputs)
        for node in graph.outputs:
            placement = self.placements[node]
            row_major = placement.strides == Placement.dense(node).strides
            if placement.buffer in taken or placement.buffer.data or not row_major:
                placement = self._copy(node)
            self.outputs.append(placement.buffer)
            taken.add(placement.buffer)

    def _expressions(self, roots: Sequence[Item]) -> list[Expr]:
        def operands_of(item: Item) -> list[Item]:
            inlined = self.grouping.inlined.get(item[0], {}).get(item[1])
            pairs = zip(item[0].inputs, inlined.operands) if inlined else ()
            return [(x, use) for x, use in pairs if use is not None]

        built: dict[Item, Expr] = {}
        for item in topological_order(roots, operands_of):
            node, use = item
            inlined = self.grouping.inlined.get(node, {}).get(use)
            if inlined is None:
                built[item] = self._load(node, use.position, use.guards)
            else:
                self._visited.append(node)
                operands = [
                    None if y is None else built[x, y]
                    for x, y in zip(node.inputs, inlined.operands)
                ]
                built[item] = self._compute(node, use, operands)
        return [built[root] for root in roots]

    def _address(self, node: Node, position: Position) -> tuple[Buffer, Size]:
        while node not in self.placements:
            if node.primitive.family == "view":
                position = through_view(node, position)
            node = node.inputs[0]
        return self.placements[node].buffer, self.placements[node].address(position)

    def _load(self, node: Node, position: Position, guards: tuple[Size, ...] = ()) -> Expr:
        buffer, address = self._address(node, position)
        return Load(buffer.dtype, (), (address, *guards), tag=buffer)

    def _compute(self, node: Node, use: Use, operands: list[Any]) -> Expr:
        primitive, dtype, params = node.primitive, node.spec.dtype, node.params
        inlined = self.grouping.inlined[node][use]
        if primitive.family == "view":
            return operands[0]
        if primitive.family == "elementwise":
            return self._elementwise(node, operands, use.guards)
        if primitive is p.full:
            return e.Constant(dtype, tag=params["value"])
        if primitive in (p.iota, p.size_value):
            return e.Index(dtype, sizes=use.position or (params["size"],))
        if primitive is p.gather:
            symbols, checked, guards, position = self._indirect(node, operands[1:], use.position)
            buffer, address = self._address(node.inputs[0], position)
            return Load(dtype, checked, (address, *guards), symbols, buffer)
        if primitive in (p.pad, p.concatenate):
            result = operands[-1] if primitive is p.pad else None
            for piece, inside in reversed(list(zip(operands, inlined.conditions))):
                if piece is not None:
                    result = piece if result is None else e.choose(inside, piece, result)
            return e.constant(0, dtype) if result is None else result
        if not inlined.binds:
            return operands[0] if primitive is p.reduce else e.constant(0, dtype)
        body, tag = _widened(operands[0]), (params["operator"], True)
        if primitive is p.arg_reduce:
            return e.ArgReduce(dtype, (body,), (), inlined.binds, tag)
        return e.convert(e.Reduce(body.dtype, (body,), (), inlined.binds, tag), dtype)

    def _elementwise(self, node: Node, operands: list[Expr], guards: tuple[Size, ...]) -> Expr:
        dtype = node.spec.dtype
        if node.primitive in (p.real, p.imag):
            address, *inside = operands[0].sizes
            address = 2 * address + int(node.primitive is p.imag)
            return Load(dtype, (), (address, *inside), tag=operands[0].tag)
        if node.primitive is p.power and dtype.kind == "i":
            exponent = e.choose(guards, operands[1], e.constant(0, dtype))
            operands = [operands[0], e.Checked(dtype, (exponent,), tag=Failure(None, node.source))]
        tag = (node.primitive, params_key(node.params), self.rule_of(node))
        return e.Apply(dtype, tuple(operands), tag=tag)

    def _indirect(
        self, node: Node, indices: Sequence[Expr], position: Position
    ) -> tuple[tuple[Symbol, ...], tuple[Expr, ...], tuple[Size, ...], Position]:
        """For a gather or scatter: its indices' symbols and values, guards, and the position."""
        shape, axes = node.inputs[0].spec.shape, node.params["axes"]
        rest = iter(position[node.inputs[-1].spec.ndim :])
        places: dict[int, Size] = {}
        symbols, checked = [], []
        for axis, index, array in zip(axes, indices, node.inputs[-len(axes) :]):
            known = known_index(array, position[: array.spec.ndim], shape[axis])
            if known is not None:
                places[axis] = known
            else:
                symbols.append(Symbol(f"g{axis}", limit=shape[axis]))
                places[axis] = symbols[-1].dim
                failure = Failure(axis, node.source)
                checked.append(e.Checked(dtypes.int64, (index,), (shape[axis],), tag=failure))
        # A bad index is reported and replaced by zero, which an empty axis does not have either.
        guards = tuple(shape[axis] - 1 for axis in axes if not nonnegative(shape[axis] - 1))
        inner = tuple(places[axis] if axis in places else next(rest) for axis in range(len(shape)))
        return tuple(symbols), tuple(checked), guards, inner

    def _add_loop(
        self, variables: Sequence[Symbol], stores: Sequence[Expr], ordered: Any = ()
    ) -> LoopStep:
        step = LoopStep(Nest(tuple(variables), tuple(stores), frozenset(ordered)), self._visited)
        self.steps.append(step)
        return step

    def _whole(self, node: Node, group: Group) -> Expr:
        return self._expressions([(node, Use(group, group.position))])[0]

    def _lower_plain(self, group: Group) -> None:
        members = list(group.members.items())
        values = self._expressions([(node, Use(group, position)) for node, position in members])
        whole = [node for node, position in members if position == group.position]
        may_reorder = self.grouping.row_major.isdisjoint(whole)
        order = _layout_of_loads(values, group, len(whole) < len(members)) if may_reorder else None
        stores = []
        for (node, position), value in zip(members, values):
            path = path_of(position, group)
            assert is_outermost(path, group), "an element would be stored many times"
            assert product(map(e.extent, path)) == product(node.spec.shape), (
                "a part would not be stored"
            )
            self.placements[node] = Placement.dense(node, order if node in whole else None)
            stores.append(_store(self.placements[node], position, value))
        self._add_loop(_in_order(group, order), stores)

    def _lower_scan(self, group: Group) -> None:
        node = group.node
        value = _widened(self._whole(node.inputs[0], group))
        along = tuple(e.variables_of(group.position[node.params["axis"]]))
        if along:
            value = e.Scan(value.dtype, (value,), (), along, (node.params["operator"], True))
        self._visited.append(node)
        self.placements[node] = Placement.dense(node)
        store = _store(self.placements[node], group.position, e.convert(value, node.spec.dtype))
        self._add_loop([*(v for v in group.variables if v not in along), *along], [store])

    def _lower_piece(self, group: Group) -> None:
        node, axis = group.node, group.node.params["axis"]
        value = self._whole(node.inputs[group.operand], group)
        if group.operand == 0:
            order = None if node in self.grouping.row_major else _layout_of_loads([value], group)
            self.placements[node] = Placement.dense(node, order)
            self._joined: Size = 0
        position = list(group.position)
        position[axis] = position[axis] + self._joined
        self._joined = self._joined + group.shape[axis]
        self._visited.append(node)
        placement = self.placements[node]
        order = sorted(range(len(position)), key=lambda axis: -estimate(placement.strides[axis]))
        self._add_loop(_in_order(group, order), [_store(placement, tuple(position), value)])

    def _lower_base(self, group: Group) -> None:
        value = self._whole(group.node.inputs[0], group)
        self._visited.append(group.node)
        self.placements[group.node] = Placement.dense(group.node)
        store = _store(self.placements[group.node], group.position, value)
        step, boxes = self._add_loop(group.variables, [store]), self._borders.get(group.node)
        if boxes is not None and (nests := nests_for(boxes, step.nest, group.shape)) is not None:
            step.borders = [LoopStep(nest, step.nodes) for nest in nests]

    def _lower_update(self, group: Group) -> None:
        node, copy = group.node, self.steps[-1]
        assert isinstance(copy, LoopStep)
        target, update, indices = self.placements[node], node.inputs[1], node.inputs[2:]
        uses = [(x, Use(group, group.position[: x.spec.ndim])) for x in (update, *indices)]
        value, *places = self._expressions(uses)
        self._visited.append(node)
        if indices:
            symbols, checked, guards, position = self._indirect(node, places, group.position)
        else:
            region = zip(node.params["starts"], group.position, node.params["steps"])
            symbols, checked, guards, position = (), (), (), tuple(a + i * b for a, i, b in region)
        sizes = (target.address(position), *guards)
        # Writing in place must not change what is still to be read, so that is read out first.
        source = copied_buffer(copy)
        reads = (x for x in e.walk([value]) if type(x) is Load and x.tag is source)
        sees_itself = source not in self._protected and any(
            indices or _may_see_write(x, sizes, value) for x in reads
        )
        if sees_itself and copy.borders is not None:
            self.steps[-1:] = copy.borders  # A new array costs less still.
        elif sees_itself:
            staged = Placement.dense(update)
            self._add_loop(group.variables, [_store(staged, group.position, value)])
            value = Load(value.dtype, (), (staged.address(group.position),), tag=staged.buffer)
            self.steps[-2:] = [self.steps[-1], copy]
        if node.params.get("combine", "set") != "set":
            old = Load(value.dtype, checked, sizes, symbols, target.buffer)
            value = e.apply(getattr(p, node.params["combine"]), old, value)
        variables, ordered = scatter_loops(group.variables, position, target.strides)
        store = Store(value.dtype, (*checked, value), sizes, symbols, target.buffer)
        step = self._add_loop(variables, [store], ordered)
        picks_from_itself = any(type(x) is Load and x.tag is source for x in e.walk(places))
        if source in self._protected or not picks_from_itself:
            copy.updates = step

    def _lower_host(self, group: Group) -> None:
        node = group.node
        operands = [self._row_major(x) for x in node.inputs]
        specs = node.spec if type(node.spec) is tuple else (node.spec,)
        outputs = [Placement.dense(Node(p.input_, (), {}, spec)) for spec in specs]
        for pick in self._picks.get(node, [node]):
            self.placements[pick] = outputs[pick.params["index"] if pick is not node else 0]
        self.steps.append(HostStep(node, operands, outputs))

    def _row_major(self, node: Node) -> Placement:
        placement = self.placements[node]
        return placement if placement.strides == Placement.dense(node).strides else self._copy(node)

    def _copy(self, node: Node, order: Sequence[int] | None = None) -> Placement:
        """A dense copy of a stored node, or of a view of one."""
        group = Group("plain", node, node.spec.shape)
        value = self._load(node, group.position)
        placement = Placement.dense(node, order)
        placement.buffer.dtype = value.dtype
        if dtypes.kind(value.dtype) in "biuf":
            self._visited = [node]
            self._add_loop(_in_order(group, order), [_store(placement, group.position, value)])
        else:
            identity = Node(p.stop_gradient, [node], {})
            self.steps.append(HostStep(identity, [self.placements[node]], [placement]))
        return placement

    def _lower_scores(self, group: Group) -> None:
        node, body = group.node, group.node.params["scores"]
        extras = self._expressions([(x, Use(group, group.position)) for x in node.inputs[3:]])
        values = dict(zip(body.inputs, [epilogues.tile_load(node.spec.dtype), *extras]))
        for inner in body.nodes[len(body.inputs) :]:
            values[inner] = self._elementwise(inner, [values[x] for x in inner.inputs], ())
        self._scores[node] = epilogues.for_scores(values[body.outputs[0]], group.shape)

    def _lower_template(self, group: Group) -> None:
        node, rank = group.node, group.node.spec.ndim
        operands, order = self._operands.of(node, node in self.grouping.row_major)
        self.placements[node] = Placement.dense(node, order)
        output = self.placements[node]
        if len(operands[0].shape) != rank:
            shape = (*operands[0].shape[:-2], *output.shape[-2:])
            output = Placement(output.buffer, shape, dense_strides(shape))
        step = TemplateStep(node, operands, output, [node], self._scores.get(node))
        self.steps.append(step)


def copied_buffer(step: LoopStep) -> Buffer | None:
    """The buffer that a step copies whole and unchanged, if that is all it does."""
    store = step.nest.stores[0]
    value = store.operands[-1]
    is_copy = type(value) is Load and value.sizes == store.sizes and not value.binds
    source, target = value.tag, store.tag
    is_whole = is_copy and (source.count, source.dtype) == (target.count, target.dtype)
    return source if is_whole else None


def _may_see_write(load: Expr, sizes: tuple[Size, ...], root: Expr) -> bool:
    """Whether a load in ``root`` may read an element after a store at ``sizes`` has changed it."""
    if load.sizes != sizes:
        return not are_apart(load.sizes[0], sizes[0])
    return any(isinstance(x, e.Reduce) and load in e.walk([x]) for x in e.walk([root]))


def _widened(x: Expr) -> Expr:
    return e.convert(x, dtypes.float32) if dtypes.is_half(x.dtype) else x


def _store(placement: Placement, position: Position, value: Expr) -> Expr:
    values = value.operands if value.dtype.kind == "c" else (value,)
    address = len(values) * placement.address(position)
    return Store(values[0].dtype, values, (address,), tag=placement.buffer)


def _in_order(group: Group, order: Sequence[int] | None) -> list[Symbol]:
    if order is None:
        return list(group.variables)
    return [variable for axis in order for variable in e.variables_of(group.position[axis])]


def _layout_of_loads(
    values: Sequence[Expr], group: Group, keeps_loops: bool = False
) -> list[int] | None:
    """The order in which the axes lie in the first full-size array that is read, if any.

    Storing in that order keeps a chain of convolutions channels-last without any transposes.
    """
    if len(group.variables) < 2:
        return None
    found = e.walk(values)
    # A reduction in an outer loop needs the loops as they are.
    keeps_loops |= any(
        isinstance(x, e.Reduce) and not x.free >= set(group.variables) for x in found
    )
    variables = loop_over(group.shape)[0]
    for x in sorted((x for x in found if type(x) is Load), key=lambda x: bool(x.binds)):
        # A list of indices lies as the axis that it picks from.
        picked = {symbol: v.dim for symbol, y in zip(x.binds, x.operands) for v in y.free}
        is_listed = all(len(y.free) == 1 for y in x.operands[: len(x.binds)])
        parts = strides_in(substitute(x.sizes[0], picked), variables) if is_listed else None
        if parts and 0 not in parts[0]:
            strides = iter(abs(estimate(stride)) for stride in parts[0])
            keys = [float("inf") if size == 1 else next(strides) for size in group.shape]
            order = sorted(range(len(keys)), key=lambda axis: -keys[axis])
            loops = tuple(_in_order(group, order))
            is_possible = loops == group.variables or not keeps_loops
            return order if is_possible and loops != variables else None
    return None
