"""Determinants of many tiny matrices, written out so that vectors run along the batch.

It is the elimination that NumPy has LAPACK do, in float64 and with the largest pivot first.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from fusile.ir import Graph, Node, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.passes.terms import Term, exchange

_SIZES, _MANY_MATRICES = (2, 3, 4), 256


def expand_determinants(graph: Graph, may_expand: Callable[[Node], bool]) -> Graph:
    """Expand each ``det`` of a batch of real matrices of up to four rows."""

    def suits(node: Node) -> bool:
        if node.primitive is not p.det or node.spec.dtype.kind != "f":
            return False
        is_many = not node.spec.is_static or node.spec.size >= _MANY_MATRICES
        return node.inputs[0].spec.shape[-1] in _SIZES and is_many and may_expand(node)

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if not suits(node):
            return None
        wide = Term(inputs[0], node.source).apply(p.convert, dtype=dtypes.float64)
        return _determinant(_entries(wide)).apply(p.convert, dtype=node.spec.dtype).node

    return rewrite(graph, replace) if any(map(suits, graph.nodes)) else graph


def _entries(matrices: Term) -> list[list[Term]]:
    *batch, size, _ = matrices.node.spec.shape

    def entry(row: int, column: int) -> Term:
        return matrices.at(row, column).apply(p.reshape, shape=tuple(batch))

    return [[entry(row, column) for column in range(size)] for row in range(size)]


def _determinant(rows: list[list[Term]]) -> Term:
    sign, pivots = rows[0][0].like(1), []
    while rows:
        top, *rows = rows
        for number, row in enumerate(rows):
            swaps = abs(top[0]) < abs(row[0])
            rows[number] = [swaps.choose(x, y) for x, y in zip(top, row)]
            top, sign = [swaps.choose(y, x) for x, y in zip(top, row)], swaps.choose(-sign, sign)
        pivots.append(top[0])
        # Under a pivot of zero there are only zeros.
        divisor = top[0].equals(0).choose(1, top[0])
        rows = [[x - row[0] / divisor * y for x, y in zip(row[1:], top[1:])] for row in rows]
    return sign * _product(pivots) + 0


def _product(factors: list[Term]) -> Term:
    """The least times the greatest first, so that only a result out of range leaves the range."""
    factors = list(factors)
    for first, second in itertools.combinations(range(len(factors)), 2):
        exchange(factors, first, second, abs(factors[second]) < abs(factors[first]))
    least, *middle, greatest = factors
    if len(middle) < 2:
        return functools.reduce(Term.__mul__, middle, least * greatest)
    ends, (low, high) = least * greatest, middle
    shrinks = abs(ends) < 1
    return ends * shrinks.choose(high, low) * shrinks.choose(low, high)
