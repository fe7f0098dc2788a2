"""Control flow. Each body is a closed graph: what it captured comes in as trailing operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fusile.dims import Size
from fusile.ir import dtypes
from fusile.ir.primitive import ill_typed, primitive
from fusile.ir.primitives.creation import checked_shape
from fusile.ir.spec import Spec, make_spec

if TYPE_CHECKING:
    from fusile.ir.graph import Graph

_FLAG = make_spec((), dtypes.bool_)


def _expect(name: str, what: str, actual: Sequence[Spec], expected: Sequence[Spec]) -> None:
    if tuple(actual) != tuple(expected):
        raise ill_typed(name, f"{what} must be {tuple(expected)}, not {tuple(actual)}")


@primitive(may_fail=True)
def cond(flag: Spec, *operands: Spec, if_true: Graph, if_false: Graph) -> tuple[Spec, ...]:
    """Run one of two graphs on the operands."""
    _expect("cond", "the condition", [flag], [_FLAG])
    _expect("cond", "the first branch's inputs", if_true.input_specs, operands)
    _expect("cond", "the second branch's inputs", if_false.input_specs, operands)
    _expect("cond", "the second branch's results", if_false.output_specs, if_true.output_specs)
    return if_true.output_specs


@primitive(may_fail=True)
def while_loop(*operands: Spec, condition: Graph, body: Graph) -> tuple[Spec, ...]:
    """Repeat ``body`` while ``condition``. Both take all operands; the body renews a prefix."""
    _expect("while_loop", "the condition's inputs", condition.input_specs, operands)
    _expect("while_loop", "the condition", condition.output_specs, [_FLAG])
    _expect("while_loop", "the body's inputs", body.input_specs, operands)
    _expect("while_loop", "the body's results", body.output_specs, operands[: len(body.outputs)])
    return body.output_specs


@primitive(may_fail=True)
def scan(
    *operands: Spec, body: Graph, length: Size, carried: int, scanned: int, reverse: bool
) -> tuple[Spec, ...]:
    """Run ``body`` ``length`` times.

    The operands are ``carried`` states, then ``scanned`` arrays that give a row to each step, then
    constants. The body returns the new states and then rows, which are stacked.
    """
    checked_shape("scan", (length,))
    if min(carried, scanned) < 0 or carried + scanned > len(operands):
        raise ill_typed("scan", "it has too few operands", *operands)
    states, arrays = operands[:carried], operands[carried : carried + scanned]
    if any(x.shape[:1] != (length,) for x in arrays):
        raise ill_typed("scan", f"each scanned array must have {length} rows", *arrays)
    rows = [make_spec(x.shape[1:], x.dtype) for x in arrays]
    constants = operands[carried + scanned :]
    _expect("scan", "the body's inputs", body.input_specs, (*states, *rows, *constants))
    _expect("scan", "the carried results", body.output_specs[:carried], states)
    return (*states, *(make_spec((length, *y.shape), y.dtype) for y in body.output_specs[carried:]))
