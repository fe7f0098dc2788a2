"""Typed pointers of LLVM IR."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from fusile.backends.cpu import masked
from fusile.backends.cpu.vectors import Vector, element_type, join, llvm_type, mangled, select
from fusile.ir import DType, dtypes

if TYPE_CHECKING:
    from fusile.backends.cpu.builder import Function

LINE_BYTES, _PAGE_BYTES = 64, 4096
# More loads of single lanes than this make a function slow to compile.
_MOST_GATHERED_LANES = 256
# The caches that a prefetch can fill, as LLVM numbers them.
FIRST_LEVEL, SECOND_LEVEL = 3, 2


class Pointer:
    """The address of elements of a dtype. Adding an integer moves it by that many elements."""

    __slots__ = ("dtype", "function", "stored", "text")
    type = "ptr"

    def __init__(self, function: Function, text: str, dtype: DType) -> None:
        self.function, self.text, self.dtype = function, text, dtype
        self.stored = dtypes.uint8 if dtype.kind == "b" else dtype

    def __str__(self) -> str:
        return f"ptr {self.text}"

    def __add__(self, offset: int | Vector) -> Pointer:
        if type(offset) is int and offset == 0:
            return self
        index = f"i64 {offset}" if isinstance(offset, int) else offset
        text = self.function.pure(f"getelementptr {element_type(self.stored)}, {self}, {index}")
        return Pointer(self.function, text, self.dtype)

    def to(self, dtype: DType) -> Pointer:
        """The same address, for another dtype."""
        return Pointer(self.function, self.text, dtype)

    def opaque(self) -> Pointer:
        """The same address in a register of its own, which LLVM would otherwise recompute."""
        return Pointer(
            self.function, self.function.emit(f'call ptr asm "", "=r,0"({self})'), self.dtype
        )

    def address(self) -> Vector:
        """The address as an integer."""
        return Vector(self.function, self.function.pure(f"ptrtoint {self} to i64"), dtypes.int64)

    def unless(self, condition: Vector, other: Pointer) -> Pointer:
        """``other`` if the scalar condition holds, and this pointer if not."""
        text = self.function.pure(f"select {condition}, {other}, {self}")
        return Pointer(self.function, text, self.dtype)

    def load(self, lanes: int = 1, mask: Vector | None = None) -> Vector:
        """Consecutive elements. Lanes that the mask leaves out are not touched, and are zero."""
        function, stored = self.function, self.stored
        kind = llvm_type(stored, lanes)
        if mask is None:
            text = function.emit(f"load {kind}, {self}, align {stored.itemsize}")
        elif mask.lanes == 1:
            return self.unless(~mask, function.zeros(self.dtype)).load(lanes)
        elif function.target.has_masks(stored):
            return masked.load(self, mask).to(self.dtype)
        else:
            return self._load_by_lane(lanes, mask)
        if stored.itemsize == 1:
            function.plain_bytes.add(text)
        return Vector(function, text, stored, lanes).to(self.dtype)

    def store(self, value: Vector, mask: Vector | None = None) -> None:
        """Write consecutive elements. A mask must be of the first so many lanes."""
        function, stored = self.function, self.stored
        value = value.to(stored)
        if mask is None:
            function.effect(f"store {value}, {self}, align {stored.itemsize}")
        elif mask.lanes == 1:
            with function.when(mask):
                self.to(stored).store(value)
        elif function.target.stores_under_masks(stored):
            masked.store(self, value, mask)
        else:
            self.to(stored).store_first(value, mask.count())

    def store_lines(self, value: Vector) -> None:
        """Write whole, aligned cache lines to memory, without reading or caching them."""
        value = value.to(self.stored)
        self.function.effect(f"store {value}, {self}, align {LINE_BYTES}, !nontemporal !{{i32 1}}")

    def stores_in_pieces(self, count: Vector | int) -> bool:
        """Whether `store_first` beats a mask, as it does for any fixed count without AVX-512."""
        target = self.function.target
        is_fixed = isinstance(count, int) and "avx512bw" not in target.features
        return is_fixed or not target.stores_under_masks(self.stored)

    def store_first(self, value: Vector, count: Vector | int) -> None:
        """Write the first lanes with plain stores, one for each bit of their count."""
        function = self.function
        sizes = [1 << bit for bit in reversed(range(value.lanes.bit_length()))]
        if isinstance(count, int):
            for size in (size for size in sizes if count & size):
                done = count & -2 * size
                (self + done).store(value.shuffle(range(done, done + size)))
            return
        with function.when(count >= value.lanes):
            self.store(value)
        with function.when(count < value.lanes):
            for size in sizes[1:]:
                low, high = value.split(size)
                rest = function.variable(low)
                with function.when(count & size != 0):
                    (self + (count & -2 * size)).store(low)
                    rest.value = high
                value = rest.finish()

    def _load_by_lane(self, lanes: int, mask: Vector) -> Vector:
        """A masked load for a target that has none. Within a page, reading more is harmless."""
        function = self.function
        source = function.variable(self.unless(~mask.any(), function.zeros(self.dtype)))
        # See `Target.splits_long_masks`.
        flags = mask.to(dtypes.uint8) if lanes > function.target.vector_bytes else mask
        with function.when(self._crosses_a_page(lanes), rarely=True):
            staging = function.stack(self.dtype, lanes)
            _copy_lanes(self, staging, flags)
            source.value = staging
        return select(flags.to(dtypes.bool_), source.finish().load(lanes), 0)

    def _crosses_a_page(self, count: int) -> Vector:
        return (self.address() & (_PAGE_BYTES - 1)) > _PAGE_BYTES - count * self.stored.itemsize

    def readable(self, count: int, first: Vector | int, stop: Vector | int) -> Pointer:
        """Where so many elements can be loaded, of which only those in a range surely exist.

        The range is not empty. The others hold anything.
        """
        function = self.function
        source = function.variable(self)
        with function.when(self._crosses_a_page(count), rarely=True):
            source.value = staging = function.stack(self.dtype, count)
            (staging + first)._copy_from(self + first, stop - first)
        return source.finish()

    def store_run(self, pieces: Sequence[Vector], count: Vector | int) -> None:
        """Write the first so many elements of vectors that lie end to end."""
        function, lanes = self.function, pieces[0].lanes
        places = zip(range(0, len(pieces) * lanes, lanes), pieces)
        if isinstance(count, int) and self.stores_in_pieces(count):
            for first, piece in places:
                if first < count:
                    (self + first).store_first(piece, min(count - first, lanes))
        elif function.target.has_masks(self.stored):
            for first, piece in places:
                (self + first).store(piece, function.first_lanes(count - first, lanes))
        else:
            staging = function.stack(self.dtype, len(pieces) * lanes)
            for first, piece in places:
                (staging + first).store(piece)
            self._copy_from(staging, count)

    def _copy_from(self, source: Pointer, count: Vector | int) -> None:
        function = self.function
        operands = [self, source, function.integer(count * self.stored.itemsize), "i1 false"]
        function.effect(function.call_text("void", "llvm.memcpy.p0.p0.i64", operands))

    def gather(self, offsets: Vector, mask: Vector | None = None) -> Vector:
        """The elements at these offsets. Lanes that the mask leaves out hold anything."""
        function, stored, lanes = self.function, self.stored, offsets.lanes
        if lanes == 1:
            return (self + offsets).load(1, mask)
        if mask is not None:
            offsets = self._safe(offsets, mask)
            # LLVM writes a load for each narrow lane, which a loop's tail would not repay.
            return self._gather_in_a_loop(offsets) if stored.itemsize <= 2 else self.gather(offsets)
        is_slow = function.target.is_amd and "avx512f" in function.target.features
        if is_slow and stored.itemsize > 2 and self.may_load_lanes(lanes):
            return self._gather_by_lane(offsets)
        kind = llvm_type(stored, lanes)
        pointers = function.pure(f"getelementptr {element_type(stored)}, {self}, {offsets}")
        callee = f"llvm.masked.gather.{mangled(stored, lanes)}.v{lanes}p0"
        everything = function.constant(True, dtypes.bool_, lanes)
        operands = [
            f"<{lanes} x ptr> {pointers}",
            f"i32 {stored.itemsize}",
            everything,
            f"{kind} poison",
        ]
        text = function.emit(function.call_text(kind, callee, operands))
        return Vector(function, text, stored, lanes).to(self.dtype)

    def may_load_lanes(self, lanes: int) -> bool:
        """Whether the function has room for a load for each of so many more lanes."""
        return self.function.gathered_lanes + lanes <= _MOST_GATHERED_LANES

    def _safe(self, offsets: Vector, mask: Vector) -> Vector:
        """A safe address for the idle lanes saves a branch on each."""
        distance = self.function.zeros(self.dtype).address() - self.address()
        idle = distance >> (self.stored.itemsize.bit_length() - 1)
        return select(mask, offsets.to(dtypes.int64), idle)

    def _each_lane(self, offsets: Vector) -> Iterator[Pointer]:
        self.function.gathered_lanes += offsets.lanes
        staging = self.function.stack(offsets.dtype, offsets.lanes)
        staging.store(offsets)
        staging = staging.opaque()
        return (self + (staging + lane).load().to(dtypes.int64) for lane in range(offsets.lanes))

    def _gather_by_lane(self, offsets: Vector) -> Vector:
        """AMD's gather instruction is twice as slow as plain loads, where these miss the cache."""
        result = self.function.constant(0, self.dtype, offsets.lanes)
        for lane, place in enumerate(self._each_lane(offsets)):
            result = result.with_lane(lane, place.load())
        return result

    def _gather_in_a_loop(self, offsets: Vector) -> Vector:
        function, lanes = self.function, offsets.lanes
        places, staging = function.stack(dtypes.int64, lanes), function.stack(self.dtype, lanes)
        places.store(offsets)
        with function.loop(0, lanes) as lane:
            (staging + lane).store((self + (places + lane).load()).load())
        return staging.load(lanes)

    def gather_rows(self, offsets: Vector, mask: Vector | None, span: int) -> Vector:
        """So many elements from each offset on, in rows that are padded to a power of two."""
        width = 1 << (span - 1).bit_length()
        wanted = None if span == width else self.function.first_lanes(span, width)
        places = self._each_lane(offsets if mask is None else self._safe(offsets, mask))
        return join([place.load(width, wanted) for place in places])

    def scatter(self, offsets: Vector, value: Vector, mask: Vector | None = None) -> None:
        """Write each lane at its offset, in order."""
        function, lanes = self.function, offsets.lanes
        if mask is not None:
            sink = function.stack(self.dtype, 1).address() - self.address()
            offsets = select(mask, offsets, sink >> (self.stored.itemsize.bit_length() - 1))
        for lane in range(lanes):
            (self + offsets.lane(lane)).store(value.lane(lane))

    def prefetch(self, level: int = FIRST_LEVEL, write: bool = False) -> None:
        """Ask for this cache line early. Any address will do."""
        operands = [self, f"i32 {int(write)}", f"i32 {level}", "i32 1"]
        self.function.effect(self.function.call_text("void", "llvm.prefetch.p0", operands))

    def atomic_load(self) -> Vector:
        """Read a word that other threads write."""
        text = self.function.emit(f"load atomic i64, {self} seq_cst, align 8")
        return Vector(self.function, text, dtypes.int64)

    def atomic(self, operation: str, value: Any) -> Vector:
        """Apply ``add``, ``and``, ``or`` or ``xchg`` to a word, and return what it held before."""
        operand = self.function.integer(value)
        text = self.function.emit(f"atomicrmw {operation} {self}, {operand} seq_cst, align 8")
        return Vector(self.function, text, dtypes.int64)

    def compare_exchange(self, expected: Any, new: Any) -> Vector:
        """Replace a word if it holds ``expected``, and return whether it did."""
        function = self.function
        operands = f"{self}, {function.integer(expected)}, {function.integer(new)}"
        pair = function.emit(f"cmpxchg {operands} seq_cst seq_cst, align 8")
        return Vector(
            function, function.emit(f"extractvalue {{ i64, i1 }} {pair}, 1"), dtypes.bool_
        )


def _copy_lanes(source: Pointer, destination: Pointer, mask: Vector) -> None:
    function = source.function
    flags = function.stack(dtypes.bool_, mask.lanes)
    flags.store(mask)
    with function.loop(0, mask.lanes) as lane, function.when((flags + lane).load()):
        (destination + lane).store((source + lane).load())
