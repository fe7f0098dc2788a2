"""Whether a reduction runs inside the loops of its consumer, or is stored first."""

from __future__ import annotations

from fusile.dims import Size, product
from fusile.fusion.expressions import variables_of
from fusile.fusion.groups import (
    Group,
    Path,
    Use,
    is_injective,
    is_short,
    needed_prefix,
    reduced_axes,
)
from fusile.fusion.loops import SHORT, UNROLLABLE, Tuning
from fusile.ir import Node
from fusile.ir import primitives as p

_VERY_LONG_ROW = 1 << 18
# More instructions than this for each row's result are worth a kernel of their own.
_COSTLY = 16


def may_nest(node: Node, use: Use, path: Path, innermost: int | None, tuning: Tuning) -> bool:
    """Whether a reduction can be computed where it is used, inside these loops.

    Its operand is consecutive along the axis ``innermost``.
    """
    group = use.group
    is_slice = (group.role, group.node.primitive) == ("update", p.update_slice)
    # Overlapping windows or a reshape could ask for one result many times.
    if not (group.role in ("plain", "base", "piece") or is_slice) or not is_injective(use.position):
        return False
    prefix, shape = needed_prefix(use, path), node.inputs[0].spec.shape
    axes = reduced_axes(node)
    length = tuning.known(product(shape[axis] for axis in axes))
    across = None
    if innermost is not None and innermost not in axes:
        across = use.position[innermost - sum(axis < innermost for axis in axes)]
    if _slows_a_pass(group, prefix or (), length, across, tuning):
        return False
    # A reduction that will be split among threads must be the kernel's outermost work.
    down_columns = across is not None
    is_lonely = tuning.are_few(prefix or ()) and (length or 0) >= _VERY_LONG_ROW
    if tuning.splits(length, down_columns, has_rows=bool(prefix) and not is_lonely):
        return prefix == path == group.variables
    # Costly work on each row's result would use one lane here; on its own it fills vectors.
    is_last = bool(prefix) and prefix == path == group.variables and not down_columns
    return not (is_last and group.cost > _COSTLY and UNROLLABLE < (length or 256) <= 256)


def _slows_a_pass(
    group: Group, loops: Path, length: int | None, across: Size | None, tuning: Tuning
) -> bool:
    """Whether a reduction in these loops is better off outside another reduction's pass.

    ``across`` is its index along the columns, if it runs down those.
    """
    passes = [v for v in loops if v in group.folded and not is_short(v)]
    if not passes or (length or SHORT + 1) <= SHORT:
        return False
    # As in a softmax, the group may walk the row again.
    is_repeated = any(v in group.variables for v in passes)
    if length is not None and length <= UNROLLABLE:
        # Unrolled, it is like elementwise work, but too much of it for one thread.
        return is_repeated and tuning.are_few(loops[: loops.index(passes[0])])
    # Vectors cannot run across columns that a pass walks.
    return is_repeated or (across is not None and not set(passes).isdisjoint(variables_of(across)))
