"""Choosing the loop that vectors run along, by a rough count of instructions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusile.dims import Size, Symbol, product
from fusile.dims.expression import calls_in
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.indices import TYPICAL_SIZE, estimate
from fusile.fusion.lookups import table_of, varying_indices
from fusile.fusion.loops import SHORT_ROW, UNROLLABLE, Tuning, stride_of
from fusile.fusion.schedule import Fold, Loop, Statement, arrange
from fusile.fusion.steps import Nest

_LOOP_COST, _FOLD_ACROSS_LANES_COST, _TRANSPOSE_COST, _GATHER_COST = 4, 12, 8, 24
# A dot's step is part of its multiplication. A search compares twice and selects twice.
_STEP_COSTS: dict[type[Expr], int] = {e.Dot: 0, e.ArgReduce: 5}
# LLVM takes many seconds for more shuffles than this.
_MOST_ACCESSES = 700


class Choice(NamedTuple):
    """A nest, how many of its outer variables threads may share, and the variable for vectors."""

    nest: Nest
    parallel: int
    lane: Symbol | None
    # Whether the vectors take the one loop inside that variable's too.
    is_block: bool = False


def parallel_depth(nest: Nest) -> int:
    """How many outer variables can be shared among threads without repeating or racing work."""
    is_serial = [v in nest.ordered or bool(e.variables_of(extent(v))) for v in nest.variables]
    depth = [*is_serial, True].index(True)
    for x in e.walk(nest.stores):
        if type(x) is e.Scan:
            depth = min(depth, nest.variables.index(x.binds[0]))
        elif isinstance(x, e.Reduce | e.Store | e.Transposed) and x.free.issubset(nest.variables):
            depth = min(depth, max((nest.variables.index(v) + 1 for v in x.free), default=0))
    return depth


def choose_vectors(nests: Sequence[Nest], tuning: Tuning, others: Sequence[Choice] = ()) -> Choice:
    """The cheapest way to run one of these equivalent nests, or one of the other ways."""
    choices = list(others)
    for nest in nests:
        depth = parallel_depth(nest)
        folds = any(isinstance(x, e.Reduce | e.Scan) for x in e.walk(nest.stores))
        # Threads do not split a short row, if there are rows to share instead.
        is_short = (
            depth > 1
            and (tuning.known(extent(nest.variables[depth - 1])) or SHORT_ROW + 1) <= SHORT_ROW
        )
        whole_rows = is_short and depth == len(nest.variables) and not folds
        choices.append(Choice(nest, depth - whole_rows, None))
        if folds:
            for lane in reversed(_lane_candidates(nest, depth)):
                # The last shared variable is the one whose ranges a thread walks.
                shared = [v for v in nest.variables[:depth] if v is not lane]
                variables = (*shared, lane, *nest.variables[depth:])
                whole_rows = (
                    depth > 1 and (tuning.known(extent(lane)) or SHORT_ROW + 1) <= SHORT_ROW
                )
                choices.append(Choice(nest._replace(variables=variables), depth - whole_rows, lane))
    if len(choices) == 1:
        return choices[0]
    return min(choices, key=lambda choice: _Counter(choice, tuning).rank())


def _lane_candidates(nest: Nest, depth: int) -> list[Symbol]:
    """Lanes run their inner loops together, so they cannot count chunks of differing lengths."""
    inner = [*nest.variables, *(v for x in e.walk(nest.stores) for v in x.binds)]
    set_lengths = {v for variable in inner for v in e.variables_of(extent(variable))}
    return [variable for variable in nest.variables[:depth] if variable not in set_lengths]


def runs_in_vectors(loop: Loop, lane: Symbol | None, ordered: frozenset[Symbol]) -> bool:
    """Whether a loop that is not inside a vector loop is one itself."""
    return loop.variable not in ordered and (loop.variable is lane or loop.is_leaf)


class _Counter:
    def __init__(self, choice: Choice, tuning: Tuning) -> None:
        self.choice, self.tuning = choice, tuning
        self.lanes = tuning.vector_bytes // 4
        # The instructions that are written for loads and stores, however often they run.
        self.accesses = 0.0
        guarded = (x for x in e.walk(choice.nest.stores) if type(x) is e.Load and x.sizes[1:])
        self.guarded_alike = Counter((x.tag, x.sizes[1:]) for x in guarded)

    def rank(self) -> tuple[bool, float]:
        """Whether it would take long to compile, and then how many instructions it runs."""
        total = self._block(arrange(self.choice.nest), None)
        return self.accesses > _MOST_ACCESSES, total

    def _trips(self, size: Size) -> int:
        if not e.variables_of(size) and self.tuning.known(size) is None:
            # A count of chunks is less than a typical size.
            return (
                min(max(estimate(size), 1), TYPICAL_SIZE) if any(calls_in(size)) else TYPICAL_SIZE
            )
        # A panel that could take more rows than a typical array has is no longer than that.
        is_panel = self.choice.lane is not None and size == extent(self.choice.lane)
        return max(estimate(size), 1) if is_panel else _longest(size)

    def _block(self, statements: Sequence[Statement], lane: Symbol | None) -> float:
        total = 0.0
        for statement in statements:
            if isinstance(statement, Loop):
                trips, inner = self._trips(extent(statement.variable)), lane
                if lane is None and runs_in_vectors(
                    statement, self.choice.lane, self.choice.nest.ordered
                ):
                    trips, inner = -(-trips // self.lanes), statement.variable
                    total += _FOLD_ACROSS_LANES_COST * len(statement.folds)
                    total += (
                        trips * self.lanes * sum(type(x) is e.Scan for x in statement.folds) / 2
                    )
                total += _LOOP_COST + trips * (1 + self._block(statement.body, inner))
            elif isinstance(statement, Expr):
                total += (cost := self._expression(statement, lane))
                self.accesses += cost if type(statement) in (e.Load, e.Store) else 0
            elif type(statement) is Fold:
                total += _STEP_COSTS.get(type(statement.reduction), 1)
            else:
                total += 1
        return total

    def _expression(self, x: Expr, lane: Symbol | None) -> float:
        if type(x) is e.Transposed:
            rows, columns = map(self._trips, x.sizes[2:4])
            is_square = min(rows, columns) >= self.lanes
            return rows * columns * (_TRANSPOSE_COST / self.lanes if is_square else 2)
        if type(x) not in (e.Load, e.Store):
            return e.cost(x)
        count = len(x.values) if isinstance(x, e.Store) else 1
        if lane not in x.free:
            return count / 2
        if type(x) is e.Load and (table := table_of(x, lane, self.tuning)):
            return 1 + table.registers * (3 if table.step or self.lanes < 16 else 2)
        stride = None if varying_indices(x, lane) else stride_of(x.sizes[0], lane)
        if stride in (0, 1, -1):
            return 1
        # Rows are loaded whole only if their columns are known.
        stride = None if x.binds and type(x) is e.Load else stride
        if (
            isinstance(stride, int)
            and 0 < abs(stride) <= UNROLLABLE
            and (type(x) is e.Load or stride == count)
        ):
            # The shuffles for each column: one for each halving, and one for each vector left.
            halvings = (stride & -stride).bit_length() - 1
            shuffles: float = halvings + (abs(stride) >> halvings)
            # Only columns under the same guards share the loading of their rows.
            if alike := self.guarded_alike[x.tag, x.sizes[1:]]:
                shuffles = max(shuffles, 2 * abs(stride) / alike)
            return count * shuffles * (1 if self.lanes == 16 or stride == 1 else 2)
        # AVX2's gathers take about as long as AVX-512's, and on AMD's cores longer.
        return _GATHER_COST if type(x) is e.Load and self.lanes >= 8 else 1.5 * self.lanes * count


def _longest(size: Size) -> int:
    """The length of a chunk is the smaller of its full size and what is left."""
    sides = [side for call in calls_in(size) for side in (call.left, call.right)]
    return max([side for side in sides if isinstance(side, int)] or [estimate(size), 1])


def work_of(nest: Nest) -> Size:
    """Roughly how many scalar operations a nest does."""
    return _total(nest, lambda statement: e.cost(statement) if isinstance(statement, Expr) else 1)


def bytes_stored_by(nest: Nest) -> Size:
    """Roughly how many bytes a nest writes."""
    return _total(nest, lambda x: len(x.values) * x.dtype.itemsize if type(x) is e.Store else 0)


def _total(nest: Nest, amount: Callable[[Statement], int]) -> Size:
    def trips(variable: Symbol) -> Size:
        size = extent(variable)
        return _longest(size) if e.variables_of(size) else size

    def count(statements: Sequence[Statement]) -> Size:
        total: Size = 0
        for statement in statements:
            if isinstance(statement, Loop):
                total = total + product([trips(statement.variable), count(statement.body)])
            else:
                total = total + amount(statement)
        return total

    return count(arrange(nest))
