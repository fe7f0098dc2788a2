"""Code for fused loop nests: elementwise work, reductions, scans, gathers and scatters."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from fusile.backends.cpu import chains, folds
from fusile.backends.cpu.accesses import Position, both
from fusile.backends.cpu.bands import Band, rows_under
from fusile.backends.cpu.blocks import Block
from fusile.backends.cpu.builder import Function
from fusile.backends.cpu.bypassing import Bypass
from fusile.backends.cpu.byte_tables import copy_tables, look_up
from fusile.backends.cpu.columns import Columns
from fusile.backends.cpu.conversions import convert
from fusile.backends.cpu.index_checks import checked_index
from fusile.backends.cpu.inline import builtin_emitter
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.prefetching import Prefetcher
from fusile.backends.cpu.scatters import turns_of, write_in_turns
from fusile.backends.cpu.stretches import MOST_MASKED_VECTORS, Stretches
from fusile.backends.cpu.vectors import Vector, select
from fusile.backends.cpu.widths import MOST_LANES, Widths, main_steps, only_moves_lanes, widths_of
from fusile.dims import Size, Symbol, symbols_of
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, extent
from fusile.fusion.kernels import Kernel
from fusile.fusion.loops import SHORT_ROW, stride_of
from fusile.fusion.schedule import Fold, Loop, Restore, Save, Statement, arrange
from fusile.fusion.vectorizing import runs_in_vectors
from fusile.ir import DType, dtypes
from fusile.ir import primitives as p

# These work on the bits of 16-bit floats; all others get them as float32.
_ON_HALVES = (p.convert, p.bitcast, p.select, p.stop_gradient, p.nextafter)


class Emitter:
    """Writes the statements of one kernel into a function."""

    def __init__(
        self,
        function: Function,
        kernel: Kernel,
        buffers: Pointer,
        parameters: Pointer,
        scratch: Pointer | None = None,
        report: Pointer | None = None,
        bypasses: Vector | int = 0,
    ) -> None:
        self.function, self.kernel, self.scratch, self.report = function, kernel, scratch, report
        self.position = Position(function)
        self.values: dict[Any, Any] = {}
        self.accumulators: dict[Expr, Any] = {}
        self.rows: dict[tuple[Expr, int], Size] = {}
        # Bytes of scratch memory that each thread needs, in terms of the parameters.
        self.scratch_bytes: Size = 0
        found = e.walk(kernel.nest.stores)
        slots = sorted(
            {x.tag for x in found if type(x.tag) is e.Slot}, key=lambda slot: slot.number
        )
        self.bases: dict[Any, Pointer] = {
            slot: function.pointer((buffers + slot.number).load(), slot.dtype) for slot in slots
        }
        variables = [
            *kernel.nest.variables,
            *(v for x in found if isinstance(x, e.Reduce) for v in x.binds),
        ]
        sizes = [*map(extent, variables), *(size for x in found for size in x.sizes)]
        for symbol in sorted(set().union(*map(symbols_of, sizes)), key=str):
            if symbol.name[0] == "p":
                self.position.values[symbol] = (parameters + int(symbol.name[1:])).load()
        self._columns = Columns(found)
        self._tables = copy_tables(kernel, found, self.position, self.bases)
        self.statements = arrange(kernel.nest)
        self.bypass = Bypass(function, kernel, function.integer(bypasses), self.bases)
        self._prefetcher = Prefetcher(kernel, self.statements, self.bases, self.bypass)
        self._band: Band | None = None
        self._meeting_points: set[Expr] = set()
        self._small_block: Block | None = None
        self.has_bands = False

    @contextmanager
    def inside(self, variable: Symbol, index: Vector) -> Iterator[None]:
        """Write the body of a loop, whose values are gone after it."""
        outer = self.position, self.values
        self.position = self.position.at({variable: index})
        # Rows that were loaded whole are not kept: the loop may reuse a symbol of their address.
        self.values = {x: value for x, value in self.values.items() if isinstance(x, Expr)}
        yield
        self.position, self.values = outer

    def block(self, statements: Sequence[Statement]) -> None:
        """Write statements."""
        for statement in statements:
            if isinstance(statement, Expr):
                value = getattr(self, "_" + type(statement).__name__.lower())(statement)
                meets = statement in self._meeting_points
                self.values[statement] = value.in_step() if meets else value
            elif isinstance(statement, Loop):
                self.loop(statement, 0, self.position.first(extent(statement.variable)))
            elif isinstance(statement, Fold):
                self._fold(statement.reduction)
            elif isinstance(statement, Save):
                self._save(statement)
            else:
                self._restore(statement)

    def loop(self, loop: Loop, start: Vector | int, stop: Vector) -> None:
        """Write a loop over part of its range, in vectors if it is the one for that."""
        if self.kernel.is_block and loop.variable is self.kernel.lane:
            return self._as_one_block(loop)
        for x in loop.folds:
            self.accumulators[x] = self._start(x, loop)
        if not self._is_vector_loop(loop):
            state = [variable for x in loop.folds for variable in self.accumulators[x].state]
            with (
                self._band.carrying(state, self.position) if self._band else nullcontext(),
                self.function.loop(start, stop) as index,
                self.inside(loop.variable, index),
            ):
                self._body(loop)
        else:
            self._vector_loop(loop, self.function.integer(start), stop)
        for x in loop.folds:
            self.values[x] = self.accumulators.pop(x).finish()

    def _as_one_block(self, rows: Loop) -> None:
        self._small_block = block = Block(rows)
        zero = self.function.integer(0)
        with self.inside(rows.variable, zero):
            self._one_vector(block.loop, zero, block.count, 2)
        self._small_block = None

    def _is_vector_loop(self, loop: Loop) -> bool:
        if self.position.lane is not None or only_moves_lanes(loop):
            return False
        if turns_of(loop):
            return True
        folded = [s.reduction for s in loop.body if isinstance(s, Fold)] + list(loop.folds)
        in_order = loop.is_leaf and any(map(e.keeps_order, folded))
        return not in_order and runs_in_vectors(loop, self.kernel.lane, self.kernel.nest.ordered)

    def _widths(self, loop: Loop) -> Widths:
        return widths_of(loop, self.kernel, self.function.target)

    def _vector_loop(self, loop: Loop, start: Vector, stop: Vector) -> None:
        function, count = self.function, extent(loop.variable)
        lanes, main, dense, _ = self._widths(loop)
        is_shared = loop.variable in self.kernel.nest.variables[: self.kernel.parallel]
        fixed = count if isinstance(count, int) and count > 1 and not is_shared else 0
        # Only a kernel with whole rows (`fusion/whole_rows.py`) knows a length that is not short.
        is_whole = fixed > SHORT_ROW or 0 < fixed <= (8 if loop.is_leaf else 4) * lanes
        if is_whole and dense and not loop.scans:
            folds_here = loop.adds_to_a_fold or not loop.is_leaf
            return self._one_vector(loop, start, fixed, lanes if folds_here else 2)
        multiple = dict(self.kernel.multiples).get(loop.variable, 1)
        if (rows := rows_under(loop, self.kernel)) is not None:
            self._band = band = Band(loop, rows)
            with band.each(self.position, start, stop):
                self._vector_range(loop, band.first, band.last, multiple)
            self._band, self.has_bands = None, True
            return
        stretches = Stretches(loop)
        if stretches.suit_masks and 0 < fixed <= lanes:
            return self._one_vector(loop, start, fixed, lanes)
        aligned = (
            self._store_to_align(loop) if multiple < lanes and not isinstance(count, int) else None
        )
        if not stretches and fixed > 0 and multiple < main:
            rest = fixed % main
            if rest < fixed:
                self._vector_range(loop, start, function.integer(fixed - rest), main)
            if rest:
                self._one_vector(loop, function.integer(fixed - rest), rest, lanes)
            return
        if not stretches and aligned is None:
            return self._vector_range(loop, start, stop, multiple)
        is_row = len(self.kernel.nest.variables) > 1 or loop.adds_to_a_fold
        if not (is_row and dense and stretches.may_be_masked(function.target)):
            return self._in_stretches(loop, stretches, aligned, start, stop)
        is_short = stop - start <= MOST_MASKED_VECTORS * lanes
        with function.loop(start, select(is_short, stop, start), lanes) as index:
            self._vector_body(loop, index, lanes, stop - index)
        with function.when(~is_short):
            self._in_stretches(loop, stretches, aligned, start, stop)

    def _in_stretches(
        self, loop: Loop, stretches: Stretches, aligned: Expr | None, start: Vector, stop: Vector
    ) -> None:
        function = self.function
        outer, done = self.position, function.variable(start)
        with function.repeat() as again:
            self.position = outer.at({loop.variable: done.value})
            end = stretches.settle(self.position, stop)
            if aligned is not None:
                place = self.bases[aligned.tag] + self.position.first(aligned.sizes[0])
                head = self.bypass.head(aligned.tag, place, end - done.value)
                end = select(head > 0, done.value + head, end)
            self._vector_range(loop, done.value, end, 1)
            done.value, again.value = end, end < stop
        self.position = outer
        done.finish()

    def _one_vector(self, loop: Loop, start: Vector, count: int, least_lanes: int) -> None:
        """A short row of fixed length, or its end, is one wide vector under a constant mask."""
        width = max(1 << (count - 1).bit_length(), least_lanes)
        self._vector_body(loop, start, width, None if width == count else count)

    def _store_to_align(self, loop: Loop) -> Expr | None:
        """A store that may bypass the caches, if starting the vectors elsewhere changes no bit."""
        if not loop.is_leaf or loop.folds or loop.adds_to_a_fold:
            return None
        stores = (x for x in loop.body if type(x) is e.Store and self.bypass.covers(x.tag))
        dense = (x for x in stores if not x.binds and stride_of(x.sizes[0], loop.variable) == 1)
        return next(dense, None)

    def _vector_range(self, loop: Loop, start: Vector, stop: Vector, multiple: int) -> None:
        function, widths = self.function, self._widths(loop)
        if widths.chained:
            self._meeting_points.update(chains.meeting_points(loop))
        for step in main_steps(loop, widths, multiple, self.kernel, function.target):
            end = stop - ((stop - start) & (step - 1))
            with function.loop(start, end, step) as index:
                self._vector_body(loop, index, step, None)
            start = end
        has_tail = multiple < widths.tail
        step = widths.tail if has_tail else min(widths.main, multiple)
        with function.loop(start, stop, step) as index:
            self._vector_body(loop, index, step, stop - index if has_tail else None)

    def _vector_body(
        self, loop: Loop, index: Vector, lanes: int, remaining: Vector | int | None
    ) -> None:
        with self.inside(loop.variable, index):
            position = self.position
            position.lane, position.lanes, position.active = loop.variable, lanes, lanes
            if remaining is not None:
                position.mask = self.function.first_lanes(remaining, lanes)
                position.active = (
                    remaining if isinstance(remaining, int) else remaining.smaller(lanes)
                )
            self._body(loop)

    def _body(self, loop: Loop) -> None:
        band = self._band
        if band and loop is band.columns:
            place = loop.body.index(band.rows)
            self.block(loop.body[:place])
            self.loop(band.rows, band.top, band.bottom)
            with self.function.when(band.is_last):
                self.block(loop.body[place + 1 :])
        elif self.position.lane is loop.variable and (turns := turns_of(loop)):
            write_in_turns(self, loop.variable, turns)
        else:
            self._prefetcher.fetch(loop, self.position, band)
            self.block(loop.body)

    def _start(self, x: Expr, loop: Loop) -> folds.Accumulator:
        innermost = loop
        while innermost.variable is not x.binds[-1]:
            innermost = next(s for s in reversed(innermost.body) if isinstance(s, Loop))
        along = self._is_vector_loop(innermost)
        lanes = self._widths(innermost).tail if along else self.position.lanes
        return folds.kind_for(x)(
            self.function, x, lanes, along, builtin_emitter(getattr(p, x.tag[0]))
        )

    def _fold(self, x: Expr) -> None:
        position, value = self.position, self.values[x.operands[0]]
        factors = x.operands[0].operands
        if type(x) is e.Dot and all(factor in self.values for factor in factors):
            return self.accumulators[x].add_product(*(self.values[y] for y in factors))
        self.accumulators[x].add(
            value.splat(position.lanes), position.mask, position.values[x.binds[-1]]
        )

    def _reserve(self, size: Size) -> Size:
        """Set scratch memory aside, and return where it starts."""
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + size + 64
        return start

    def _scratch_at(self, start: Size, dtype: DType) -> Pointer:
        assert self.scratch is not None
        return (self.scratch + ((self.position.first(start) + 63) & -64)).to(dtype)

    def _row_place(self, x: Expr, variable: Symbol) -> Pointer:
        step = 1 if self.position.lane is variable else self.position.lanes
        if (x, step) not in self.rows:
            self.rows[x, step] = self._reserve(
                (extent(variable) + MOST_LANES) * step * x.dtype.itemsize
            )
        return self._scratch_at(self.rows[x, step], x.dtype) + self.position.values[variable] * step

    def _save(self, statement: Save) -> None:
        self._row_place(*statement).store(self.values[statement.value].splat(self.position.lanes))

    def _restore(self, statement: Restore) -> None:
        self.values[statement.value] = self._row_place(*statement).load(self.position.lanes)

    def _constant(self, x: Expr) -> Vector:
        return self.function.constant(x.tag.array[()], x.dtype)

    def _index(self, x: Expr) -> Vector:
        return self.position.each(x.sizes[0])

    def _inside(self, x: Expr) -> Vector | None:
        return both(*self.position.conditions(x.sizes))

    def _apply(self, x: Expr) -> Vector:
        primitive, params, rule = x.tag
        emit = rule.emit if rule else builtin_emitter(primitive)
        operands = [self.values[operand] for operand in x.operands]
        lanes = max(operand.lanes for operand in operands)
        if primitive is p.select:
            return select(*operands)
        operands = [operand.splat(lanes) for operand in operands]
        if primitive in _ON_HALVES or not dtypes.is_half(operands[0].dtype):
            return emit(*operands, **dict(params))
        return convert(
            emit(*(convert(x, dtypes.float32) for x in operands), **dict(params)), x.dtype
        )

    def addressed(self, x: Expr) -> Position:
        """The position, with the values of the indices in an access's address."""
        if not x.binds:
            return self.position
        return self.position.at({symbol: self.values[y] for symbol, y in zip(x.binds, x.operands)})

    def _load(self, x: Expr) -> Vector:
        if self._small_block:
            return self._small_block.load(self.position, self.bases[x.tag], x.sizes[0])
        if x in self._tables and (checked := self.values[x.operands[0]]).lanes > 1:
            # A later pass over a row may have only the checked index.
            indices = self.values.get(x.operands[0].operands[0], checked).to(dtypes.uint8)
            return look_up(self._tables[x], indices).to(x.dtype)
        return self._columns.load(x, self.addressed(x), self.bases[x.tag], self.values)

    def _store(self, x: e.Store) -> None:
        values = [self.values[value] for value in x.values]
        store_whole = functools.partial(self.bypass.store, x.tag)
        self.addressed(x).store(self.bases[x.tag], x.sizes[0], x.sizes[1:], values, store_whole)

    def _scan(self, x: Expr) -> Vector:
        return self.accumulators[x].step(self.values[x.operands[0]])

    def _checked(self, x: Expr) -> Vector:
        assert self.report is not None
        return checked_index(x, self.values[x.operands[0]], self.position, self.report)

    def _transposed(self, x: Expr) -> Pointer:
        offset, stride, rows, columns, pitch = map(self.position.first, x.sizes[:-2])
        width = x.sizes[-1] * x.dtype.itemsize
        tile = self._scratch_at(self._reserve(x.sizes[-2] * width), x.dtype)
        source, name = self.bases[x.tag] + offset, f"transpose{width}"
        self.function.call(name, source, stride, tile, pitch, columns, rows)
        return tile

    def _tileload(self, x: Expr) -> Vector:
        return self.position.load(self.values[x.operands[0]], x.sizes[0], x.sizes[1:])
