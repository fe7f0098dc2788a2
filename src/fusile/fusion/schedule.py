"""Putting each expression of a nest into the outermost loop that can compute it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from fusile.dims import Symbol
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr
from fusile.fusion.steps import Nest
from fusile.ir import topological_order

# An expression that several passes over a row need is kept in a scratch row if it costs this much.
_WORTH_KEEPING = 12


@dataclasses.dataclass(eq=False)
class Loop:
    """A loop. ``folds`` are the reductions and scans that start before it and end with it."""

    variable: Symbol
    body: list[Statement]
    folds: Sequence[Expr] = ()

    @property
    def scans(self) -> bool:
        """Whether one of its folds is a scan."""
        return any(type(x) is e.Scan for x in self.folds)

    @property
    def is_leaf(self) -> bool:
        """Whether there is no loop inside it."""
        return not any(isinstance(statement, Loop) for statement in self.body)

    @property
    def adds_to_a_fold(self) -> bool:
        """Whether its own body takes an element into a reduction."""
        return any(isinstance(statement, Fold) for statement in self.body)


class Fold(NamedTuple):
    """Add the current element to a reduction."""

    reduction: Expr


class Save(NamedTuple):
    """Keep a value in a scratch row, at the place of the loop's variable, for a later pass."""

    value: Expr
    variable: Symbol


class Restore(NamedTuple):
    """Read back what `Save` kept."""

    value: Expr
    variable: Symbol


# A bare expression means "compute this now"; its operands are there already.
Statement: TypeAlias = "Expr | Loop | Fold | Save | Restore"


@functools.lru_cache(maxsize=16)
def arrange(nest: Nest) -> list[Statement]:
    """The statements that run a nest."""
    if not nest.ordered:
        return _block(nest.stores, nest.variables, frozenset(), set(), folding=False)
    # A scatter reads what it has just written, so nothing may leave its loops.
    statements: list[Statement] = list(e.walk(nest.stores))
    for variable in reversed(nest.variables):
        statements = [Loop(variable, statements)]
    return statements


def _block(
    goals: Sequence[Expr],
    inner: Sequence[Symbol],
    bound: frozenset[Symbol],
    ready: set[Expr],
    folding: bool,
) -> list[Statement]:
    """One loop body: what can be computed with ``bound``, and then the loops over ``inner``.

    The goals are stores, or with ``folding``, reductions whose operands are to be folded in.
    """
    roots = [goal.operands[0] for goal in goals] if folding else goals
    here = _computable(roots, bound - set(inner), ready)
    statements: list[Statement] = []
    passes: list[Loop] = []
    # Reductions over the same variables that do not need each other share one pass.
    levels: dict[Expr, int] = {}
    for x, needs in here.items():
        levels[x] = max((levels[y] for y in needs if y in levels), default=0) + isinstance(
            x, e.Reduce
        )
    for level in range(max(levels.values(), default=0) + 1):
        batch = [x for x in here if levels[x] == level]
        reductions = [x for x in batch if isinstance(x, e.Reduce)]
        for binds in dict.fromkeys(x.binds for x in reductions):
            folds = [x for x in reductions if x.binds == binds]
            passes.append(_loop(folds, binds, bound, ready, folding=True))
            passes[-1].folds = folds
            statements.append(passes[-1])
        statements += [x for x in batch if not isinstance(x, e.Reduce)]
        ready = ready | set(batch)
    remaining = [goal for goal in goals if goal not in ready]
    if inner and remaining:
        passes.append(_loop(remaining, inner, bound, ready, folding))
        statements.append(passes[-1])
    elif folding:
        statements += [Fold(goal) for goal in goals]
    else:
        assert not remaining, "a store depends on a variable that no loop gives"
    _share_rows(passes)
    return statements


def _loop(
    goals: Sequence[Expr],
    variables: Sequence[Symbol],
    bound: frozenset[Symbol],
    ready: set[Expr],
    folding: bool,
) -> Loop:
    variable = variables[0]
    # An inner loop may reuse an outer loop's symbol; what depended on that is not valid inside.
    ready = (
        {x for x in ready if x.free.isdisjoint(variables)}
        if not bound.isdisjoint(variables)
        else ready
    )
    body = _block(goals, variables[1:], bound | {variable}, ready, folding)
    return Loop(variable, body, [x for x in body if type(x) is e.Scan])


def _computable(
    roots: Sequence[Expr], bound: frozenset[Symbol], ready: set[Expr]
) -> dict[Expr, list[Expr]]:
    """What the roots need that depends only on ``bound``, in order, each with what it needs."""

    def outermost(starts: Sequence[Expr], usable: frozenset[Symbol]) -> list[Expr]:
        found: dict[Expr, None] = {}
        stack, seen = [(x, usable) for x in reversed(starts)], set()
        while stack:
            x, allowed = item = stack.pop()
            if item in seen:
                continue
            seen.add(item)
            if x.free <= allowed:
                found[x] = None
            else:
                allowed = allowed - set(x.binds) if isinstance(x, e.Reduce) else allowed
                stack += [(operand, allowed) for operand in reversed(x.operands)]
        return [x for x in found if x not in ready]

    needs: dict[Expr, list[Expr]] = {}

    def needs_of(x: Expr) -> list[Expr]:
        if isinstance(x, e.Reduce):
            needs[x] = outermost(x.operands, bound - set(x.binds))
        else:
            needs[x] = [operand for operand in x.operands if operand not in ready]
        return needs[x]

    return {x: needs[x] for x in topological_order(outermost(roots, bound), needs_of)}


def _share_rows(passes: list[Loop]) -> None:
    """Let later passes over a row read back costly values instead of computing them again."""
    first_seen: dict[tuple[Symbol, Expr], Loop] = {}
    for loop in (loop for loop in passes if loop.is_leaf):
        computed = [x for x in loop.body if isinstance(x, Expr)]
        costs: dict[Expr, int] = {}
        for x in computed:
            own = _WORTH_KEEPING if type(x) is e.Load and x.binds else e.cost(x)
            costs[x] = own + sum(costs.get(operand, 0) for operand in set(x.operands))
        kept = {
            x for x in computed if (loop.variable, x) in first_seen and costs[x] >= _WORTH_KEEPING
        }
        ends = [x.reduction.operands[0] for x in loop.body if isinstance(x, Fold)]
        ends += [x for x in computed if type(x) is e.Store]
        needed = set(topological_order(ends, lambda x: () if x in kept else x.operands))  # noqa: B023
        body: list[Statement] = []
        for statement in loop.body:
            if not isinstance(statement, Expr):
                body.append(statement)
            elif statement in needed and statement in kept:
                body.append(Restore(statement, loop.variable))
                earlier, save = first_seen[loop.variable, statement], Save(statement, loop.variable)
                earlier.body += [] if save in earlier.body else [save]
            elif statement in needed:
                body.append(statement)
                first_seen.setdefault((loop.variable, statement), loop)
        loop.body = body
