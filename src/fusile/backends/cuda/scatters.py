"""Writes at indices that may repeat, with the result of doing them in order.

Integers are combined by atomic instructions. Otherwise the indices are sorted, and one thread does
all the writes to a place. Float sums then have NumPy's bits, in every run.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fusile.backends.cuda.dividing import NewSlot, forms_for
from fusile.backends.cuda.forms import Form
from fusile.backends.cuda.kernels import Kernel, Writer, kernel_for
from fusile.backends.cuda.source import all_of, type_of
from fusile.backends.cuda.values import Frame, address_of, compute, write
from fusile.dims import Size, Symbol, product, substitute
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Expr, Slot, extent
from fusile.fusion.indices import dense_strides, offset_of
from fusile.fusion.loops import UNROLLABLE, Tuning
from fusile.fusion.steps import Nest
from fusile.ir import dtypes
from fusile.ir import primitives as p

_ATOMIC = (p.add, p.maximum, p.minimum)


class Sort(NamedTuple):
    """A step between kernels, which sorts ``count`` places into keys and their old positions."""

    places: Slot
    keys: Slot
    positions: Slot
    count: Size  # type: ignore[assignment]


def scatter_steps(nest: Nest, tuning: Tuning, new_slot: NewSlot) -> list[Kernel | Sort]:
    """The steps of a nest whose ordered variables run over arrays of indices."""
    scatter = _Scatter(nest, tuning)
    count, value = product(map(extent, scatter.ordered)), scatter.value
    if (
        scatter.old
        and value.dtype.kind in "iu"
        and value.dtype.itemsize >= 4
        and value.tag[0] in _ATOMIC
    ):
        return [scatter.atomically()]
    if (tuning.known(count) or UNROLLABLE + 1) <= UNROLLABLE:
        return [scatter.one_by_one()]
    kinds = (dtypes.int64, dtypes.uint64, dtypes.int64)
    places, keys, positions = (new_slot(dtype, count) for dtype in kinds)
    first = [
        kernel_for(form, tuning) for form in forms_for(scatter.places(places), tuning, new_slot)
    ]
    sort = Sort(places, keys, positions, count)
    return [*first, sort, scatter.by_runs(sort)]


class _Scatter:
    def __init__(self, nest: Nest, tuning: Tuning) -> None:
        self.nest, self.tuning, [self.store] = nest, tuning, nest.stores
        self.ordered = [v for v in nest.variables if v in nest.ordered]
        self.others = [v for v in nest.variables if v not in nest.ordered]
        self.value = value = self.store.operands[-1]
        # The load of what is there already, if the write combines with that.
        first = value.operands[0] if type(value) is e.Apply else None
        self.old = first if type(first) is e.Load and first.tag == self.store.tag else None

    def _writer(self, rows: Sequence[Symbol]) -> tuple[Writer, Frame]:
        writer = Writer(Form(Nest(tuple(rows), self.nest.stores), len(rows), 1, 1, 1), self.tuning)
        writer.source.libraries["scattering"] = None
        return writer, writer.start()

    def _at(self, writer: Writer, frame: Frame, position: str) -> Frame:
        """The frame of the index at a row-major position."""
        flat = writer.source.let("Index", position)
        places = writer.source.unflatten(flat, {v: extent(v) for v in self.ordered})
        return frame.inside(Frame([places], ["true"]))

    def atomically(self) -> Kernel:
        writer, frame = self._writer(self.nest.variables)
        [update] = compute(writer.source, frame, self.value.operands[1])
        address, inside = address_of(writer.source, frame, self.store, 0)
        text = f"atomic::{self.value.tag[0].name}({address}, {update});"
        writer.source.line(text, all_of([*frame.live, inside]))
        return writer.finish("scatter", self.nest)

    def one_by_one(self) -> Kernel:
        writer, frame = self._writer(self.others)
        with writer.counting(
            "0", str(product(map(extent, self.ordered))), unrolls=False
        ) as counter:
            write(writer.source, self._at(writer, frame, counter), self.store)
        return writer.finish("scatter", self.nest)

    def places(self, slot: Slot) -> Nest:
        """The nest that stores, for each index, the address of the first element that it writes."""
        address = substitute(self.store.sizes[0], dict.fromkeys(self.others, 0))
        start = substitute(address, dict.fromkeys(self.store.binds, 0))
        place: Expr = e.Index(dtypes.int64, sizes=(start,))
        for symbol, index in zip(self.store.binds, self.store.operands):
            step = substitute(address, {symbol: symbol.dim + 1}) - address
            stride = e.Index(dtypes.int64, sizes=(step,))
            place = e.apply(p.add, place, e.apply(p.multiply, index, stride))
        strides = dense_strides(tuple(map(extent, self.ordered)))
        flat = offset_of(tuple(v.dim for v in self.ordered), strides)
        return Nest(tuple(self.ordered), (e.Store(dtypes.int64, (place,), (flat,), tag=slot),))

    def by_runs(self, sort: Sort) -> Kernel:
        """Of the threads that have the sorted indices, the first of each run does all of it."""
        rank = Symbol("rank", limit=sort.count)
        writer, frame = self._writer([rank, *self.others])
        source, start = writer.source, frame.places[0][rank]
        keys, positions = source.buffer(sort.keys), source.buffer(sort.positions)
        is_first = f"({start} == 0 || {keys}[{start} - 1] != {keys}[{start}])"
        with source.block(f"if ({all_of([*frame.live, is_first])})"):
            end = source.let(
                "Index", f"end_of_run({keys}, {start}, {source.parameter(rank, sort.count)})"
            )
            last = self._at(writer, frame, f"{positions}[{end} - 1]")
            if self.old:
                kind = type_of(self.value.dtype)
                total = source.variable(kind, compute(source, last, self.old)[0])
                with writer.counting(start, end, unrolls=True) as counter:
                    inner = self._at(writer, frame, f"{positions}[{counter}]")
                    inner.values[self.old] = [source.variable(f"const {kind}", total)]
                    source.line(f"{total} = {compute(source, inner, self.value)[0]};")
                last.values[self.value] = [total]
            write(source, last, self.store)
        return writer.finish("scatter", self.nest)
