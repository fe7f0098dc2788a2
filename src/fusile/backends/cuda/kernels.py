"""Writing the kernel for a form: which elements a thread has, and the loops that it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fusile.backends.cuda.folds import Accumulator
from fusile.backends.cuda.forms import (
    BLOCK,
    LARGEST_TEAM,
    TILE,
    TILE_LANES,
    Form,
    flattened,
    loops_in,
    team_size,
)
from fusile.backends.cuda.source import Parameter, Source
from fusile.backends.cuda.values import Frame, compute, neighbours, write
from fusile.dims import Size, Symbol, ceil_divide, product
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Slot, extent
from fusile.fusion.loops import Tuning, hidden, revealed
from fusile.fusion.schedule import Fold, Loop, Restore, Save, Statement, arrange_inside
from fusile.fusion.steps import Nest
from fusile.fusion.vectorizing import work_of

# A thread's own loop has the loads of so many steps under way.
_UNROLLED = 4


class Grid(NamedTuple):
    """The number of blocks of a launch, and the two sides of each."""

    blocks: int
    threads: int
    teams: int = 1


class Kernel(NamedTuple):
    """The text of a kernel, what to pass it, and its grid for given sizes."""

    name: str
    text: str
    slots: tuple[Slot, ...]
    written: frozenset[Slot]
    reports: bool
    parameters: tuple[Parameter, ...]
    # The addresses and guards that it computes.
    indices: tuple[Size, ...]
    grid: Callable[[Callable[[Size], int]], Grid]
    work: Size


def kernel_for(form: Form, tuning: Tuning) -> Kernel:
    """The kernel that runs a form."""
    writer = Writer(form, tuning)
    writer.source.packs = neighbours(form.nest.stores) if tuning.specialize else {}
    writer.run(arrange_inside(form.nest, form.depth), writer.start(), is_outermost=True)
    folds = [type(x) for x in e.walk(form.nest.stores) if isinstance(x, e.Reduce | e.Scan)]
    name = "scan" if e.Scan in folds else "reduce" if folds else "map"
    if form.parts:  # They share the work, and do not repeat it.
        stores = tuple(e.with_values(form.nest.stores, {form.parts.variable: 0}))
        return writer.finish(name, Nest(form.nest.variables[1:], stores))
    return writer.finish(name, form.nest)


class Writer:
    """One kernel, while it is being written."""

    def __init__(self, form: Form, tuning: Tuning) -> None:
        self.form, self.tuning, self.source = form, tuning, Source(tuning)
        self.team = None if form.team == 1 else str(form.team or "(int)blockDim.x")
        self.accumulators: dict[Expr, Accumulator] = {}

    def start(self) -> Frame:
        """The rows that a thread has."""
        frame, self._count = self._tile(self.form.across) if self.form.across else self._rows()
        return frame

    def finish(self, name: str, work: Nest) -> Kernel:
        """The kernel, which is said to do the work of a nest."""
        source, fixed = self.source, self.form.team
        count, length = revealed(self._count), revealed(self.form.length)

        def grid(value: Callable[[Size], int]) -> Grid:
            if fixed == 1:
                return Grid(value(count), BLOCK)
            team = fixed or team_size(value(length), value(count))
            teams = max(BLOCK // team, 1)
            return Grid(-(-value(count) // teams), team, teams)

        return Kernel(
            name,
            source.finish(max(fixed or LARGEST_TEAM, BLOCK)),
            tuple(source.buffers),
            frozenset(source.written),
            source.reports,
            tuple(parameter for _, parameter in source.parameters),
            tuple(source.indices),
            grid,
            revealed(work_of(work)),
        )

    def _runs(self, variables: Sequence[Symbol], width: int) -> dict[Symbol, Size]:
        """The extents of some variables, with that of the last in runs of ``width``."""
        extents = {variable: extent(variable) for variable in variables}
        return extents | {last: extent(last) // width for last in variables[-1:]}

    def _stop(self, variables: Sequence[Symbol], width: int) -> str:
        return self.source.parameter(
            tuple(variables), product(self._runs(variables, width).values())
        )

    def _elements(
        self, variables: Sequence[Symbol], runs: Sequence[str], width: int, stop: str | None
    ) -> Frame:
        """The elements of some numbered runs, in row-major order. None exist from ``stop`` on."""
        source, extents = self.source, self._runs(variables, width)
        frame = Frame([], [], lane=variables[-1] if variables else None, width=width)
        for run in runs:
            live, run = "true", source.let("Index", run)
            if stop:
                live = source.let("bool", f"{run} < {stop}")
                run = source.let("Index", f"{live} ? {run} : 0")
            frame.places += self._side_by_side(source.unflatten(run, extents), frame)
            frame.live += [live] * width
        return frame

    def _side_by_side(self, first: dict[Symbol, str], frame: Frame) -> list[dict[Symbol, str]]:
        if frame.lane is None or frame.width == 1:
            return [first]
        steps = (f"{first[frame.lane]} * {frame.width} + {step}" for step in range(frame.width))
        return [first | {frame.lane: self.source.let("Index", step)} for step in steps]

    def _rows(self) -> tuple[Frame, Size]:
        """The thread's rows. The size counts the blocks if it is alone, and else all rows."""
        form = self.form
        if self.team:
            row = "(Index)blockIdx.x * (Index)blockDim.y + (Index)threadIdx.y"
            return self._elements(form.rows, [row], 1, self._stop(form.rows, 1)), product(
                map(extent, form.rows)
            )
        first = f"(Index)blockIdx.x * {BLOCK * form.repeats} + (Index)threadIdx.x"
        runs = [f"{first} + {BLOCK * repeat}" for repeat in range(form.repeats)]
        total = product(self._runs(form.rows, form.width).values())
        frame = self._elements(form.rows, runs, form.width, self._stop(form.rows, form.width))
        return frame, ceil_divide(total, BLOCK * form.repeats)

    def _tile(self, across: Symbol) -> tuple[Frame, Size]:
        """The thread's elements of a square, in which both ways of lying fill whole cache lines."""
        form, source, last = self.form, self.source, self.form.rows[-1]
        extents = {v: extent(v) for v in form.rows if v not in (across, last)}
        extents |= {v: ceil_divide(hidden(extent(v), self.tuning), TILE) for v in (across, last)}
        corner = source.unflatten(source.let("Index", "(Index)blockIdx.x"), extents)
        row = source.let("Index", f"{corner[across]} * {TILE} + (Index)threadIdx.x / {TILE_LANES}")
        first = f"{corner[last]} * {TILE // form.width} + (Index)threadIdx.x % {TILE_LANES}"
        rows = source.parameter("rows", extent(across))
        columns = source.parameter("columns", extent(last) // form.width)
        frame = Frame([], [], lane=last, width=form.width)
        for repeat in range(form.repeats):
            run = source.let("Index", f"{first} + {TILE_LANES * repeat}")
            live = source.let("bool", f"{row} < {rows} && {run} < {columns}")
            own = {
                v: source.let("Index", f"{live} ? {x} : 0") for v, x in ((across, row), (last, run))
            }
            frame.places += self._side_by_side(corner | own, frame)
            frame.live += [live] * form.width
        return frame, product(extents.values())

    def run(
        self, statements: Sequence[Statement], frame: Frame, is_outermost: bool = False
    ) -> None:
        """Write statements. Outside the loops that a team shares, all its threads do the same."""
        source, stores = self.source, []
        for x in statements:
            if isinstance(x, Loop):
                self._loop(x, frame, is_outermost)
            elif isinstance(x, Fold):
                self.accumulators[x.reduction].add(frame)
            elif isinstance(x, Save | Restore):
                compute(source, frame, x.value)
            elif type(x) is e.Scan:
                frame.values[x] = self.accumulators[x].step(frame)
            elif type(x) is e.Store:
                stores.append(x)
            else:
                compute(source, frame, x)
        is_shared = is_outermost and self.team is not None
        if is_shared and any(x.tag in source.buffers for x in stores):
            source.line("__syncthreads();")  # The others must have read what is overwritten.
        for x in stores:
            write(source, frame, x, "threadIdx.x == 0" if is_shared else "true")

    def _loop(self, loop: Loop, frame: Frame, is_outermost: bool) -> None:
        team = self.team if is_outermost else None
        folds = {
            x: Accumulator(self.source, frame, _as_summed(x, self.form), team) for x in loop.folds
        }
        outer, self.accumulators = self.accumulators, self.accumulators | folds
        if team and self.form.holds_row:
            self._whole_row(loop, frame)
        elif team or (is_outermost and self.form.parts):
            self._in_steps(loop, frame)
        else:
            self._alone(loop, frame)
        self.accumulators = outer
        frame.values.update({x: own.finish() for x, own in folds.items() if type(x) is not e.Scan})

    @contextmanager
    def counting(self, first: str, stop: str, step: str = "1", *, unrolls: bool) -> Iterator[str]:
        """The body of a loop, and the name of its counter."""
        name = self.source.name()
        self.source.line(f"#pragma unroll {_UNROLLED if unrolls else 1}")
        with self.source.block(f"for (Index {name} = {first}; {name} < {stop}; {name} += {step})"):
            yield name

    def _alone(self, loop: Loop, frame: Frame) -> None:
        stop = self.source.parameter(loop.variable, extent(loop.variable))
        with self.counting("0", stop, unrolls=_is_light(loop.body)) as counter:
            self.run(loop.body, frame.inside(Frame([{loop.variable: counter}], ["true"])))

    def _whole_row(self, loop: Loop, frame: Frame) -> None:
        """No loop is needed, so whatever an earlier pass computed is still there."""
        form, (variables, body) = self.form, flattened(loop)
        total = product(self._runs(variables, form.width).values())
        assert isinstance(total, int) and form.team
        runs = [f"(Index)threadIdx.x + {first}" for first in range(0, total, form.team)]
        own = self._elements(variables, runs, form.width, str(total) if total % form.team else None)
        self.run(body, frame.inside(own))

    def _in_steps(self, loop: Loop, frame: Frame) -> None:
        form, source, (variables, body) = self.form, self.source, flattened(loop)
        width, repeats = (form.width, form.repeats) if self.team else (1, 1)
        first, lanes, stop = "0", self.team or "1", self._stop(variables, width)
        count = stop
        if form.parts and form.parts.span:
            span = form.parts.span // width
            first = source.let("Index", f"{frame.places[0][form.parts.variable]} * {span}")
            stop = source.let("Index", f"size_min<Index>({first} + {span}, {stop})")
            count = source.let("Index", f"size_min<Index>({span}, {count})")
        elif form.parts:
            first = source.let("Index", f"{frame.places[0][form.parts.variable]} * {lanes}")
            lanes += f" * {source.parameter(form.parts.variable, extent(form.parts.variable))}"
        if not self.team:
            with self.counting(first, stop, lanes, unrolls=_is_light(body)) as counter:
                return self.run(body, frame.inside(self._elements(variables, [counter], 1, None)))
        # All the teams of a block take the same steps, since a scan makes them wait for each other.
        with self.counting("0", count, f"{lanes} * {repeats}", unrolls=False) as counter:
            own = source.let("Index", f"{first} + {counter} + (Index)threadIdx.x")
            runs = [f"{own} + {lanes} * {repeat}" for repeat in range(repeats)]
            self.run(body, frame.inside(self._elements(variables, runs, width, stop)))


def _as_summed(x: Expr, form: Form) -> Expr:
    """A thread adds up the elements of a row that it holds in pairs, which needs no double."""
    if not form.holds_row or type(x) is not e.Reduce:
        return x
    return e.Reduce(x.dtype, x.operands, (), x.binds, (x.tag[0], False))


def _is_light(body: Sequence[Statement]) -> bool:
    """Whether a loop mostly waits for its loads, so that several should be under way."""
    return not loops_in(body) and sum(e.cost(x) for x in body if isinstance(x, Expr)) <= 100
