"""Rules for control flow. The bodies run on whichever backend asked for the rule."""

from __future__ import annotations

import numpy as np

from fusile.backends.numpy.register import computes
from fusile.ir import primitives as p
from fusile.runtime import buffers
from fusile.runtime.interpreter import Subgraph

computes(p.checkpoint)(lambda *operands, body: body(operands))
computes(p.custom_vjp)(lambda *operands, results, **_: [x.copy() for x in operands[:results]])


@computes(p.cond)
def _cond(
    flag: np.ndarray, *operands: np.ndarray, if_true: Subgraph, if_false: Subgraph
) -> list[np.ndarray]:
    return (if_true if flag else if_false)(operands)


@computes(p.while_loop)
def _while_loop(*operands: np.ndarray, condition: Subgraph, body: Subgraph) -> list[np.ndarray]:
    carried = len(body.output_specs)
    states = [buffers.copy_of(x) for x in operands[:carried]]
    constants = [buffers.dense(x) for x in operands[carried:]]
    while condition(states + constants)[0]:
        states = body(states + constants, donated=carried)
    return states


@computes(p.scan)
def _scan(
    *operands: np.ndarray, body: Subgraph, length: int, carried: int, scanned: int, reverse: bool
) -> list[np.ndarray]:
    states = [buffers.copy_of(x) for x in operands[:carried]]
    arrays = [buffers.dense(x) for x in operands[carried:]]
    stacks = [buffers.allocate((length, *y.shape), y.dtype) for y in body.output_specs[carried:]]
    for step in reversed(range(length)) if reverse else range(length):
        rows = [x[step, ...] for x in arrays[:scanned]]
        results = body(states + rows + arrays[scanned:], donated=carried)
        states = results[:carried]
        for stack, row in zip(stacks, results[carried:]):
            stack[step, ...] = row
    return states + stacks
