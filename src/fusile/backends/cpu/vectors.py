"""Typed values of LLVM IR, with Python's operators, so that a kernel reads like its algorithm."""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile.ir import DType, dtypes

if TYPE_CHECKING:
    from fusile.backends.cpu.builder import Function

_FLOATS = {4: "float", 8: "double"}
_SIGNED = {"<": "slt", "<=": "sle", ">": "sgt", ">=": "sge", "==": "eq", "!=": "ne"}
_UNSIGNED = {"<": "ult", "<=": "ule", ">": "ugt", ">=": "uge", "==": "eq", "!=": "ne"}
_ORDERED = {"<": "olt", "<=": "ole", ">": "ogt", ">=": "oge", "==": "oeq", "!=": "une"}


@functools.cache
def element_type(dtype: DType) -> str:
    """A dtype in registers. Bools are single bits, and 16-bit floats are carried as integers."""
    if dtype.kind == "f" and dtype.itemsize > 2:
        return _FLOATS[dtype.itemsize]
    return "i1" if dtype.kind == "b" else f"i{dtype.itemsize * 8}"


@functools.cache
def llvm_type(dtype: DType, lanes: int) -> str:
    """The type of ``lanes`` elements; one lane is a scalar."""
    return element_type(dtype) if lanes == 1 else f"<{lanes} x {element_type(dtype)}>"


@functools.cache
def mangled(dtype: DType, lanes: int) -> str:
    """The suffix that names an intrinsic's overload."""
    name = element_type(dtype).replace("float", "f32").replace("double", "f64")
    return name if lanes == 1 else f"v{lanes}{name}"


def constant_text(value: Any, dtype: DType) -> str:
    """A scalar constant in LLVM's syntax. Integers wrap around."""
    if dtype.kind == "i" and type(value) is int and -128 <= value < 128:
        return str(value)
    if dtype.kind == "b":
        return "true" if value else "false"
    if dtypes.kind(dtype) != "f":
        half = 1 << (dtype.itemsize * 8 - 1)
        return str((int(value) + half) % (2 * half) - half)
    # The bits are the key, since the two zeros are equal.
    return _float_text(struct.pack("d", float(value)), dtype)


@functools.lru_cache(maxsize=4096)
def _float_text(bits: bytes, dtype: DType) -> str:
    [value] = struct.unpack("d", bits)
    with np.errstate(all="ignore"):
        rounded = np.asarray(value).astype(dtype)
    if dtype.itemsize == 2:
        return str(int(rounded.view(np.int16)))
    return "0x" + struct.pack(">d", float(rounded)).hex().upper()


class Vector:
    """``lanes`` elements of a dtype. With one lane it is a scalar, and stretches to meet a vector.

    Operators follow the dtype's sign. Python numbers take the dtype of the other operand. Integer
    arithmetic wraps; ``//`` and ``%`` truncate, and the divisor must be safe.
    """

    __slots__ = ("dtype", "function", "lanes", "text", "type")
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None

    def __init__(self, function: Function, text: str, dtype: DType, lanes: int = 1) -> None:
        self.function, self.text, self.dtype, self.lanes = function, text, dtype, lanes
        self.type = llvm_type(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a Vector has no value while code is generated; use select or when")

    @property
    def is_constant(self) -> bool:
        """Whether every lane is written out, and not computed."""
        return not self.text.startswith("%")

    @property
    def literal(self) -> int | float | None:
        """The number in every lane, if this is a constant integer, float32 or float64."""
        text = self.text.rpartition(" ")[2].rstrip(")")
        if self.text[0] in "%<" or text[0] not in "-0123456789":
            return None
        if text.startswith("0x"):
            return struct.unpack(">d", bytes.fromhex(text[2:]))[0]
        if self.dtype.kind == "u":
            return int(text) % (1 << self.dtype.itemsize * 8)
        return int(text) if self.dtype.kind == "i" else None

    def like(self, value: Any) -> Vector:
        """A Python number, or a scalar of this dtype, in every lane."""
        if isinstance(value, Vector):
            return value.splat(self.lanes)
        return self.function.constant(value, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Vector:
        """This scalar in every lane. A vector that has that many already is returned as it is."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"{self.lanes} lanes cannot become {lanes}"
        if self.is_constant:
            return Vector(self.function, f"splat ({self})", self.dtype, lanes)
        kind = llvm_type(self.dtype, lanes)
        first = self._new(f"insertelement {kind} poison, {self}, i32 0", lanes=lanes)
        mask = f"<{lanes} x i32> zeroinitializer"
        return self._new(f"shufflevector {first}, {kind} poison, {mask}", lanes=lanes)

    def _new(self, instruction: str, dtype: DType | None = None, lanes: int = 0) -> Vector:
        dtype = self.dtype if dtype is None else dtype
        return Vector(self.function, self.function.pure(instruction), dtype, lanes or self.lanes)

    def _binary(self, other: Any, signed: str, unsigned: str = "", floating: str = "") -> Vector:
        left, right = align(self, other)
        kind = self.dtype.kind
        name = floating if kind == "f" else signed if kind == "i" else unsigned or signed
        return left._new(f"{name} {left}, {right.text}")

    def __add__(self, other: Any) -> Vector:
        if type(other) is int and other == 0 and self.dtype.kind != "f":
            return self
        return self._binary(other, "add", floating="fadd")

    def __sub__(self, other: Any) -> Vector:
        return self._binary(other, "sub", floating="fsub")

    def __mul__(self, other: Any) -> Vector:
        if type(other) is int and other == 1:
            return self
        return self._binary(other, "mul", floating="fmul")

    def __truediv__(self, other: Any) -> Vector:
        return self._binary(other, "", floating="fdiv")

    def __floordiv__(self, other: Any) -> Vector:
        return self._binary(other, "sdiv", "udiv")

    def __mod__(self, other: Any) -> Vector:
        return self._binary(other, "srem", "urem")

    def __and__(self, other: Any) -> Vector:
        return self._binary(other, "and")

    def __or__(self, other: Any) -> Vector:
        return self._binary(other, "or")

    def __xor__(self, other: Any) -> Vector:
        return self._binary(other, "xor")

    def __lshift__(self, other: Any) -> Vector:
        return self._binary(other, "shl")

    def __rshift__(self, other: Any) -> Vector:
        return self._binary(other, "ashr", "lshr")

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __rsub__(self, other: Any) -> Vector:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Vector:
        return self.like(other) / self

    def __neg__(self) -> Vector:
        return self._new(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Vector:
        return self ^ -1

    def __abs__(self) -> Vector:
        if self.dtype.kind == "f":
            return self.intrinsic("fabs")
        return select(self < 0, -self, self) if self.dtype.kind == "i" else self

    def _compare(self, relation: str, other: Any) -> Vector:
        left, right = align(self, other)
        if self.dtype.kind == "f":
            name = "fcmp " + _ORDERED[relation]
        else:
            name = "icmp " + (_SIGNED if self.dtype.kind == "i" else _UNSIGNED)[relation]
        return left._new(f"{name} {left}, {right.text}", dtypes.bool_)

    def __lt__(self, other: Any) -> Vector:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Vector:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Vector:
        return self._compare(">", other)

    def __ge__(self, other: Any) -> Vector:
        return self._compare(">=", other)

    def __eq__(self, other: Any) -> Vector:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Any) -> Vector:  # type: ignore[override]
        return self._compare("!=", other)

    def unordered(self, other: Vector) -> Vector:
        """Whether either float is NaN."""
        return self._new(f"fcmp uno {self}, {other.text}", dtypes.bool_)

    def intrinsic(self, name: str, *others: Any) -> Vector:
        """An elementwise LLVM intrinsic, such as ``sqrt``, whose operands all have this type."""
        operands = align(self, *others)
        first = operands[0]
        callee = f"llvm.{name}.{mangled(first.dtype, first.lanes)}"
        return first._new(self.function.call_text(first.type, callee, operands))

    def opaque(self) -> Vector:
        """This integer in a register, so that LLVM keeps one counter and derives no others."""
        return Vector(
            self.function,
            self.function.emit(f'call {self.type} asm "", "=r,0"({self})'),
            self.dtype,
        )

    def fenced(self) -> Vector:
        """These values, which LLVM does not look through."""
        if not element_type(self.dtype).startswith("i"):
            return self.intrinsic("arithmetic.fence")
        whole_words = self.resized(self.lanes + -self.lanes % max(4 // self.dtype.itemsize, 1))
        return whole_words.bits_as(dtypes.float32).fenced().bits_as(self.dtype).resized(self.lanes)

    def in_step(self) -> Vector:
        """These floats, once all of their two to four registers are computed. Only for x86.

        Short of registers for constants, LLVM would run one register's whole chain after another's.
        """
        function, pieces = self.function, self.split(self.function.target.lanes(self.dtype))
        if not 2 <= len(pieces) <= 4 or self.dtype.itemsize < 4:
            return self
        kind, places = "{" + ", ".join(x.type for x in pieces) + "}", range(len(pieces))
        constraints = ",".join([*["=v"] * len(pieces), *map(str, places)])
        joint = function.emit(f'call {kind} asm "", "{constraints}"({", ".join(map(str, pieces))})')
        names = (function.emit(f"extractvalue {kind} {joint}, {place}") for place in places)
        return join([Vector(function, name, self.dtype, pieces[0].lanes) for name in names])

    def smaller(self, other: Any) -> Vector:
        """The minimum; ``other`` if either is NaN."""
        return select(self < other, self, other)

    def larger(self, other: Any) -> Vector:
        """The maximum; ``other`` if either is NaN."""
        return select(self > other, self, other)

    def to(self, dtype: DType) -> Vector:
        """The same numbers in another dtype. A float must fit an integer type; no 16-bit floats."""
        old, new = self.dtype, dtype
        if old == new or new.kind == "b":
            return self if old == new else self != 0
        if old.kind == "f":
            grow = "fpext" if new.itemsize > old.itemsize else "fptrunc"
            name = grow if new.kind == "f" else "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        elif old.kind == "b" or new.itemsize > old.itemsize:
            name = "sext" if old.kind == "i" else "zext"
        elif new.itemsize < old.itemsize:
            name = "trunc"
        else:
            return self.bits_as(new)
        return self._new(f"{name} {self} to {llvm_type(new, self.lanes)}", new)

    def bits_as(self, dtype: DType) -> Vector:
        """The same bits as another dtype. The number of lanes changes with the element's width."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if (kind := llvm_type(dtype, lanes)) == self.type:
            return Vector(self.function, self.text, dtype, lanes)
        return self._new(f"bitcast {self} to {kind}", dtype, lanes)

    def any(self) -> Vector:
        """Whether any lane of a bool vector is true, as a scalar."""
        return self._fold_bits("or")

    def all(self) -> Vector:
        """Whether every lane of a bool vector is true, as a scalar."""
        return self._fold_bits("and")

    def count(self) -> Vector:
        """How many lanes of a bool vector are true, as an int64 scalar."""
        callee = f"llvm.vector.reduce.add.v{self.lanes}i16"
        total = self.function.call_text("i16", callee, [self.to(dtypes.int16)])
        return self._new(total, dtypes.int16, 1).to(dtypes.int64)

    def first_true(self) -> Vector:
        """The first true lane of a bool vector, or the number of lanes, as an int64 scalar."""
        function, kind = self.function, f"i{self.lanes}"
        bits = f"{kind} {function.pure(f'bitcast {self} to {kind}')}"
        zeros = function.pure(function.call_text(kind, f"llvm.cttz.{kind}", [bits, "i1 false"]))
        cast = "zext" if self.lanes < 64 else "trunc" if self.lanes > 64 else "bitcast"
        return self._new(f"{cast} {kind} {zeros} to i64", dtypes.int64, 1)

    def _fold_bits(self, name: str) -> Vector:
        if self.lanes == 1:
            return self
        callee = f"llvm.vector.reduce.{name}.v{self.lanes}i1"
        return self._new(self.function.call_text("i1", callee, [self]), lanes=1)

    def lane(self, index: int | Vector) -> Vector:
        """One lane, as a scalar."""
        if self.lanes == 1:
            return self
        position = f"i32 {index}" if isinstance(index, int) else index
        return self._new(f"extractelement {self}, {position}", lanes=1)

    def with_lane(self, index: int | Vector, value: Vector) -> Vector:
        """A copy with one lane replaced."""
        if self.lanes == 1:
            return value
        position = f"i32 {index}" if isinstance(index, int) else index
        return self._new(f"insertelement {self}, {value}, {position}")

    def shuffle(self, lanes: Sequence[int], other: Vector | None = None) -> Vector:
        """These lanes of this vector followed by ``other``."""
        if len(lanes) == 1:
            return (
                self.lane(lanes[0])
                if other is None or lanes[0] < self.lanes
                else other.lane(lanes[0] - self.lanes)
            )
        if self.lanes == 1:
            pair = self.splat(2).with_lane(1, self if other is None else other)
            return pair.shuffle(lanes)
        sources, plain = [self] if other is None else [self, other], self.function.plain_bytes
        if self.may_hang_llvm(lanes):
            sources = [x if x.text in plain or x.is_constant else x.fenced() for x in sources]
            plain.update(x.text for x in sources)
        first, second, *_ = *sources, f"{self.type} poison"
        mask = ", ".join(f"i32 {lane}" for lane in lanes)
        result = self._new(
            f"shufflevector {first}, {second}, <{len(lanes)} x i32> <{mask}>", lanes=len(lanes)
        )
        if all(x.text in plain for x in sources):
            plain.add(result.text)
        return result

    def may_hang_llvm(self, lanes: Sequence[int]) -> bool:
        """Whether LLVM could loop for ever on this shuffle, if it saw arithmetic ahead of it."""
        return (
            element_type(self.dtype) == "i8"
            and "avx512bw" in self.function.target.features
            and max(self.lanes, len(lanes)) >= 64
            and self.lanes % 4 == 0
            and list(lanes) != list(range(lanes[0], lanes[0] + len(lanes)))
        )

    def resized(self, lanes: int) -> Vector:
        """So many of its lanes, with zeros after the last."""
        if lanes > self.lanes:
            return self.shuffle([min(lane, self.lanes) for lane in range(lanes)], self.like(0))
        return self if lanes == self.lanes else self.shuffle(range(lanes))

    def split(self, lanes: int) -> list[Vector]:
        """Consecutive pieces of so many lanes."""
        if self.lanes <= lanes:
            return [self]
        return [self.shuffle(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]


def align(*operands: Any) -> list[Vector]:
    """Vectors, scalars and Python numbers as vectors of one type."""
    widest: Any = None
    for x in operands:
        if type(x) is Vector:
            assert widest is None or x.dtype == widest.dtype, (x.dtype, widest.dtype)
            widest = x if widest is None or x.lanes > widest.lanes else widest
    return [x.splat(widest.lanes) if type(x) is Vector else widest.like(x) for x in operands]


def select(condition: Vector, if_true: Any, if_false: Any) -> Vector:
    """Choose lane by lane. At least one of the choices is a `Vector`."""
    first, second = align(if_true, if_false)
    if first.dtype.kind == "b" and first.function.target.splits_long_masks:
        condition = condition.splat(max(condition.lanes, first.lanes))  # A scalar would branch.
    if condition.lanes > 1:
        first, second = first.splat(condition.lanes), second.splat(condition.lanes)
    return first._new(f"select {condition}, {first}, {second}")


def multiply_add(a: Any, b: Any, c: Any) -> Vector:
    """``a * b + c``, rounded once where the target can do that."""
    a, b, c = align(a, b, c)
    return (
        a.intrinsic("fma", b, c) if a.dtype.kind == "f" and a.function.target.has_fma else a * b + c
    )


def join(pieces: Sequence[Vector]) -> Vector:
    """Vectors of one type, end to end."""
    total = sum(piece.lanes for piece in pieces)
    level = list(pieces)
    while len(level) > 1:
        level += level[-1:] * (len(level) % 2)
        level = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(level[::2], level[1::2])]
    return level[0] if level[0].lanes == total else level[0].shuffle(range(total))
