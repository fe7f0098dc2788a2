"""Addresses, and the loads and stores that suit the way they move from lane to lane."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from fusile.backends.cpu.builder import Function
from fusile.backends.cpu.interleaving import columns_of, rows_of
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector, join, select
from fusile.dims import Size, Symbol, evaluate, product, symbols_of
from fusile.dims.expression import Call, sorted_terms
from fusile.fusion.loops import stride_of
from fusile.ir import dtypes


class Position:
    """Where a kernel is: each symbol's value, and the variable that the lanes count up, if any."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.values: dict[Symbol, Vector] = {}
        self.lane: Symbol | None = None
        self.lanes = 1
        # The lanes that lie inside the loop (None if all do), and how many those are.
        self.mask: Vector | None = None
        self.active: Vector | int = 1
        # Guards that have one outcome for the whole of the current range.
        self.settled: dict[Size, Vector] = {}
        # The same for divisions, each with a symbol that has its value.
        self.quotients: dict[Call, Symbol] = {}

    def at(self, values: dict[Symbol, Vector]) -> Position:
        """A copy in which these symbols have values too."""
        moved = copy.copy(self)
        moved.values = self.values | values
        return moved

    def take_one_lane(self) -> None:
        """Go on with scalars."""
        self.lane, self.lanes, self.mask, self.active = None, 1, None, 1

    def first(self, size: Size) -> Vector:
        """The value of a size expression in the first lane."""
        return self._evaluate(self.steadied(size), self.values)

    def steadied(self, size: Size) -> Size:
        """A size with a symbol in place of each division that all lanes agree on."""

        def replaced(atom: Any) -> Size:
            if atom in self.quotients or not isinstance(atom, Call):
                return self.quotients.get(atom, atom).dim
            return Call(atom.function, self.steadied(atom.left), self.steadied(atom.right)).dim

        if not self.quotients:
            return size
        return sum(number * product(map(replaced, atoms)) for atoms, number in sorted_terms(size))

    def each(self, size: Size) -> Vector:
        """The value of a size expression in each lane; a scalar if they are all the same."""
        size = self.steadied(size)
        if self.lane not in symbols_of(size):
            return self.first(size)
        counting = self.function.constants(range(self.lanes), dtypes.int64)
        if (stride := stride_of(size, self.lane)) is not None:
            return self.first(size) + counting * self.first(stride)
        return self._evaluate(size, self.values | {self.lane: self.values[self.lane] + counting})

    def _evaluate(self, size: Size, values: dict[Symbol, Vector]) -> Vector:
        total: Any = None
        for monomial, coefficient in sorted_terms(size):
            term: Any = coefficient
            for atom in monomial:
                term = self._atom(atom, values) * term
            total = self.function.integer(term) if total is None else total + term
        return self.function.integer(0) if total is None else total

    def _atom(self, atom: Any, values: dict[Symbol, Vector]) -> Vector:
        if not isinstance(atom, Call):
            return values[atom]
        left, right = self._evaluate(atom.left, values), self._evaluate(atom.right, values)
        if atom.function in ("min", "max"):
            return left.smaller(right) if atom.function == "min" else left.larger(right)
        if not isinstance(atom.right, int):
            right = right.larger(1)  # An empty axis has no elements, but must not trap either.
        if left.lanes > 1:
            # There is no vector division of integers; doubles are exact for any real offset.
            quotient = (left.to(dtypes.float64) / right.to(dtypes.float64)).to(dtypes.int64)
        else:
            quotient = left // right
        quotient = quotient - (quotient * right > left).to(dtypes.int64)
        return quotient if atom.function == "floordiv" else left - quotient * right

    def stride(self, address: Size) -> Size | None:
        """How far an address moves from lane to lane, or None if that varies."""
        address = self.steadied(address)
        if any(self.values[symbol].lanes > 1 for symbol in symbols_of(address)):
            return None
        return 0 if self.lane is None else stride_of(address, self.lane)

    def _literal(self, size: Size) -> int | None:
        """The value in the first lane, if it is known already, as at the start of a fixed row."""
        size = self.steadied(size)
        known: Any = {symbol: self.values[symbol].literal for symbol in symbols_of(size)}
        return None if None in known.values() else evaluate(size, known)

    def conditions(self, guards: Sequence[Size]) -> tuple[Vector | None, Vector | None]:
        """Whether no guard is negative: a part that all lanes share, and a part for each lane."""
        shared = each = None
        for guard in guards:
            stride = self.stride(guard)
            if guard in self.settled:
                shared = both(shared, self.settled[guard])
            elif stride == 0:
                shared = both(shared, self.first(guard) >= 0)
            elif stride in (-1, 1) and (first := self._literal(guard)) is not None:
                step = 1 if stride == 1 else -1
                holds = [first + lane * step >= 0 for lane in range(self.lanes)]
                each = both(each, self.function.constants(holds, dtypes.bool_))
            elif stride == -1:
                each = both(each, self.function.first_lanes(self.first(guard) + 1, self.lanes))
            elif stride == 1:
                each = both(each, ~self.function.first_lanes(-self.first(guard), self.lanes))
            else:
                each = both(each, self.each(guard) >= 0)
        return shared, each

    def load(self, base: Pointer, address: Size, guards: Sequence[Size] = ()) -> Vector:
        """The element at an address, in each lane where the guards hold."""
        stride, lanes = self.stride(address), self.lanes
        shared, each = self.conditions(guards)
        mask = both(self.mask, each)
        if stride == 0:
            allowed = shared if each is None else both(shared, mask.any())  # type: ignore[union-attr]
            return (base + self.first(address)).load(1, allowed)
        if stride not in (-1, 1):
            allowed = both(mask, shared)
            return base.gather(
                self.each(address), None if allowed is None else allowed.splat(lanes)
            )
        start = base + self.first(address)
        start = start + (1 - lanes) if stride == -1 else start
        if shared is not None:
            start = start.unless(~shared, self.function.zeros(base.dtype))
        if stride == 1:
            return start.load(lanes, mask)
        backward = range(lanes - 1, -1, -1)
        if mask is not None and each is None and isinstance(self.active, int):
            # LLVM would build a shuffle of a long constant mask a lane at a time.
            mask = self.function.constants([lane < self.active for lane in backward], dtypes.bool_)
        elif mask is not None:
            mask = mask.shuffle(backward)
        return start.load(lanes, mask).shuffle(backward)

    def lanes_inside(self, guards: Sequence[Size]) -> tuple[Any, Any] | None:
        """The first and the end of the lanes for which guards hold; None if that is no range."""
        begin: Any = 0
        end: Any = self.lanes if self.mask is None else self.active
        for guard in (guard for guard in guards if guard not in self.settled):
            if (stride := self.stride(guard)) == 1:
                begin = (-self.first(guard)).larger(begin)
            elif stride == -1:
                end = (self.first(guard) + 1).smaller(end)
            elif stride != 0:
                return None
        return begin, end

    def load_columns(
        self, base: Pointer, address: Size, guards: Sequence[Size], stride: int, span: int
    ) -> list[Vector]:
        """The first ``span`` columns of rows that lie ``stride`` apart, forward or backward.

        The guards must hold for a range of lanes. The other lanes hold anything.
        """
        start, lanes = base + self.first(address), self.lanes
        start, (allowed, each) = start + (lanes - 1) * min(stride, 0), self.conditions(guards)
        inside = self.lanes_inside(guards)
        assert inside is not None
        begin, end = inside
        if each is not None:
            has_any = begin < end
            allowed = both(allowed, has_any)
            # With no row inside, the first ones are read from zeros.
            begin = begin if isinstance(begin, int) else select(has_any, begin, 0)
            end = select(has_any, self.function.integer(end), 1)
        if allowed is not None:
            start = start.unless(~allowed, self.function.zeros(base.dtype))
        if each is None and self.mask is None:
            loaded = self._load_all_rows(start, abs(stride), span)
        else:
            begin, end = (begin, end) if stride > 0 else (lanes - end, lanes - begin)
            stop = (end - 1) * abs(stride) + span
            loaded = self._load_part(start, lanes * abs(stride), begin * abs(stride), stop)
        columns = columns_of(loaded, abs(stride))
        return columns if stride > 0 else [x.shuffle(range(lanes - 1, -1, -1)) for x in columns]

    def _load_part(self, start: Pointer, count: int, first: Any, stop: Any) -> Vector:
        """So many elements, of which only those in a range exist."""
        function, lanes = self.function, self.lanes
        if not (function.target.has_masks(start.stored) and isinstance(first, int) and first == 0):
            return start.readable(count, first, stop).load(count)
        places = range(0, count, lanes)
        return join(
            [(start + x).load(lanes, function.first_lanes(stop - x, lanes)) for x in places]
        )

    def _load_all_rows(self, start: Pointer, stride: int, span: int) -> Vector:
        """A row for each lane. Only the last one may end after its first ``span`` columns."""
        lanes = self.lanes
        if span == stride and start.dtype.itemsize == 1:
            return start.load(lanes * stride)
        # The last vector is moved back, so that it ends on the last element that surely exists.
        count = (lanes - 1) * stride + span
        whole, back = (count - 1) // lanes, -count % lanes
        pieces = [(start + piece * lanes).load(lanes) for piece in range(whole)]
        last = (start + (count - lanes)).load(lanes)
        last = last.shuffle([(lane + back) % lanes for lane in range(lanes)]) if back else last
        return join(pieces + [last] * (stride - whole))

    def store(
        self,
        base: Pointer,
        address: Size,
        guards: Sequence[Size],
        values: Sequence[Vector],
        store_whole: Callable[[Pointer, Vector], None],
    ) -> None:
        """Write values side by side at an address, in each lane."""
        shared, _ = self.conditions(guards)
        if shared is not None:
            with self.function.when(shared):
                return self.store(base, address, (), values, store_whole)
        stride, lanes, mask, count = self.stride(address), self.lanes, self.mask, len(values)
        if stride == 0:
            for place, value in enumerate(values):
                assert value.lanes == 1, "the lanes would overrun their one place"
                (base + self.first(address) + place).store(value)
        elif stride == count == 1 and mask is None:
            store_whole(base + self.first(address), values[0].splat(lanes))
        elif stride == count == 1 and base.stores_in_pieces(self.active):
            (base + self.first(address)).store_first(values[0].splat(lanes), self.active)
        elif stride == count == 1:
            (base + self.first(address)).store(values[0].splat(lanes), mask)
        elif stride == count:
            start = base + self.first(address)
            pieces = rows_of([value.splat(lanes) for value in values])
            if mask is not None:
                return start.store_run(pieces, self.active * count)
            # LLVM only recognises the shuffle of pixels right beside a plain store.
            store = store_whole if base.dtype.itemsize > 1 else Pointer.store
            for number, piece in enumerate(pieces):
                store(start + number * piece.lanes, piece)
        else:
            self._store_by_lane(base, address, values)

    def _store_by_lane(self, base: Pointer, address: Size, values: Sequence[Vector]) -> None:
        function, lanes = self.function, self.lanes
        offsets, staging = (
            function.stack(dtypes.int64, lanes),
            function.stack(base.dtype, lanes * len(values)),
        )
        offsets.store(self.each(address))
        for place, value in enumerate(values):
            (staging + place * lanes).store(value.splat(lanes))
        with function.loop(0, self.active) as lane:
            target = base + (offsets + lane).load()
            for place in range(len(values)):
                (target + place).store((staging + lane + place * lanes).load())


def both(left: Vector | None, right: Vector | None) -> Vector | None:
    """The conjunction of conditions, where None is always true."""
    if left is None or right is None:
        return right if left is None else left
    if left.text[0] == right.text[0] == "<":
        # Loads under a literal mask are quicker.
        lanes = zip(left.text.split(","), right.text.split(","))
        return left.function.constants(["true" in a and "true" in b for a, b in lanes], left.dtype)
    return left & right
