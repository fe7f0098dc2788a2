"""Primitives that tell derivatives what to do. They change no value."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fusile.ir.primitive import ill_typed, primitive
from fusile.ir.primitives.elementwise import ANY, elementwise
from fusile.ir.spec import Spec

if TYPE_CHECKING:
    from fusile.ir.graph import Graph

# The identity, which no pass may see through: what follows from it is computed afresh.
barrier = elementwise("barrier", 1, ANY)


@primitive(may_fail=True)
def checkpoint(*operands: Spec, body: Graph) -> tuple[Spec, ...]:
    """Run a graph, which the backward pass runs again instead of keeping its intermediates."""
    if body.input_specs != operands:
        raise ill_typed("checkpoint", f"the body takes {body.input_specs}", *operands)
    return body.output_specs


@primitive()
def custom_vjp(*operands: Spec, results: int, hidden: int, backward: Graph) -> tuple[Spec, ...]:
    """The first ``results`` operands, with a derivative of the user's choosing.

    After them come the arguments, ``hidden`` floats that the function closed over, and the
    residuals. ``backward`` takes a cotangent for each result and then the residuals, and gives a
    cotangent for each argument.
    """
    arguments = backward.output_specs
    if (
        not all(type(count) is int and 0 <= count <= len(operands) for count in (results, hidden))
        or operands[results : results + len(arguments)] != arguments
        or operands[:results] + operands[results + len(arguments) + hidden :]
        != backward.input_specs
    ):
        raise ill_typed("custom_vjp", "the backward graph does not fit them", *operands)
    return operands[:results]
