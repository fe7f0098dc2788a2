"""The operands of templates: described by strides, or else copied."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fusile.dims import Size, exact_divide
from fusile.dims.expression import calls_in
from fusile.fusion.expressions import Buffer
from fusile.fusion.indices import (
    Placement,
    Position,
    estimate,
    loop_over,
    strides_in,
)
from fusile.ir import Node
from fusile.ir import primitives as p
from fusile.passes.contractions import is_depthwise


class Operands:
    """Works on a lowering's placements, with its ways to find an element and to add a copy."""

    def __init__(
        self,
        placements: dict[Node, Placement],
        address: Callable[[Node, Position], tuple[Buffer, Size]],
        copy: Callable[..., Placement],
    ) -> None:
        self.placements, self._address, self._copy = placements, address, copy

    def of(self, node: Node, is_row_major: bool) -> tuple[list[Placement], Sequence[int] | None]:
        """A template's operands, and the order of its result's axes if that is not row-major."""
        rank = node.spec.ndim
        order: Sequence[int] | None = None
        is_integer = node.spec.dtype.kind == "i"
        inputs = list(map(_before_cast, node.inputs)) if is_integer else node.inputs
        if node.primitive is p.conv:
            order = [0, *range(2, rank), 1]
            operands = [self._strided(inputs[0], order), self._filters(node, inputs[1], order)]
        elif node.primitive is p.attention:
            inner = list(range(rank))
            arrays = self._regrouped(node.inputs[:3])
            rows = list(range(arrays[0].spec.ndim))
            operands = [self._strided(x, y) for x, y in zip(arrays, (rows, None, rows))]
            if not is_row_major and rows == inner:
                # The heads usually come from one wide matrix, and go back into one.
                outer = sorted(
                    inner[:-1], key=lambda axis: -abs(estimate(operands[0].strides[axis]))
                )
                order = [*outer, rank - 1]
        elif is_integer:
            operands = [self._strided(x) for x in inputs]
        else:
            operands = [self._strided(x) for x in self._regrouped(node.inputs)]
        return operands, order

    def _strided(self, node: Node, order: Sequence[int] | None = None) -> Placement:
        """An operand of a template. It is copied only if strides cannot describe it.

        With an ``order``, its innermost axis must be consecutive too.
        """
        placement = self._in_strides(node)
        if placement is None and (whole := self._before_cutting(node)) is not None:
            self.placements[whole] = self._copy(whole)
            placement = self._in_strides(node)
        if placement and (
            order is None or 1 in (placement.strides[order[-1]], placement.shape[order[-1]])
        ):
            return placement
        return self._copy(node, order)

    def _in_strides(self, node: Node) -> Placement | None:
        variables, position = loop_over(node.spec.shape)
        buffer, address = self._address(node, position)
        if (parts := strides_in(address, variables)) is None:
            return None
        found = iter(parts[0])
        strides = tuple(0 if size == 1 else next(found) for size in node.spec.shape)
        return Placement(buffer, node.spec.shape, strides, parts[1])

    def _before_cutting(self, node: Node) -> Node | None:
        """The view that needs a copy, if it was later sliced to most of its size.

        A slice across merged axes could be copied only with a division for each element.
        """
        size = estimate(node.spec.size)
        while node.primitive in (p.transpose, p.reshape) and node not in self.placements:
            node = node.inputs[0]
        if node.primitive is not p.slice_ or node in self.placements:
            return None
        whole = node.inputs[0]
        if whole.primitive.family != "view" or self._in_strides(whole):
            return None
        return whole if not whole.spec.is_static or whole.spec.size <= 2 * size else None

    def _regrouped(self, operands: Sequence[Node]) -> Sequence[Node]:
        """Operands with a batch axis split again where one of them merged two that do not lie so.

        Key heads that are repeated for groups of query heads then need no copy.
        """
        batch = operands[0].spec.shape[:-2]
        for x in operands if batch else ():
            position = loop_over(x.spec.shape)[1]
            for call in calls_in(self._address(x, position)[1]):
                axis = position.index(call.left) if call.left in position[:-2] else None
                if (
                    axis is not None
                    and (outer := exact_divide(batch[axis], call.right)) is not None
                ):
                    finer = (*batch[:axis], outer, call.right, *batch[axis + 1 :])
                    return [
                        Node(p.reshape, [y], {"shape": (*finer, *y.spec.shape[-2:])})
                        for y in operands
                    ]
        return operands

    def _filters(self, convolution: Node, node: Node, order: Sequence[int]) -> Placement:
        """A convolution's weights: constants to be packed, or else dense and channels-last.

        Depthwise ones have the axes ``[group, filter in it, channel in it, *window]``.
        """
        if is_depthwise(convolution):
            groups, (_, size, *window) = convolution.params["groups"], node.spec.shape
            grouped = Node(p.reshape, [node], {"shape": (groups, size, size, *window)})
            if (placement := self._in_strides(grouped)) and placement.is_constant:
                return placement
            return self._copy(grouped, depthwise_order(len(window)))
        placement, wanted = self._strided(node), Placement.dense(node, order).strides
        lies_right = all(
            a == b or n == 1 for a, b, n in zip(placement.strides, wanted, node.spec.shape)
        )
        return placement if placement.is_constant or lies_right else self._copy(node, order)


def depthwise_order(rank: int) -> list[int]:
    """How a depthwise kernel reads its weights: ``[*window, filter in its group, channel]``."""
    return [*range(3, 3 + rank), 1, 0, 2]


def _before_cast(node: Node) -> Node:
    """The same views of what was cast. Integer tiles take bytes, even if the cast is stored too."""
    views = []
    while node.primitive.family == "view":
        views.append(node)
        node = node.inputs[0]
    node = node.inputs[0]
    for view in reversed(views):
        node = Node(view.primitive, [node], view.params, None, view.source)
    return node
