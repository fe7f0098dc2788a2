"""Writing the text of one kernel: names, scopes, parameters, and sizes as C++ expressions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Size, Symbol, nonnegative
from fusile.dims.expression import Atom, Call, Monomial, from_terms, sorted_terms
from fusile.fusion.expressions import Slot, variables_of
from fusile.fusion.loops import SHORT_ROW, UNROLLABLE, Tuning, revealed
from fusile.ir import DType, dtypes

# The name of each loop variable's value.
Places = Mapping[Symbol, str]


class Parameter(NamedTuple):
    """A size that a kernel is given.

    Its ``kind`` is ``"Index"`` for a part of an address, ``"int64"`` for a number to compute with,
    or ``"reciprocal"`` if the kernel wants to divide by it.
    """

    value: Size
    kind: str


def type_of(dtype: DType) -> str:
    """The C++ type of a real dtype."""
    return dtypes.name(dtype)


def literal(value: Any, dtype: DType) -> str:
    """A number as C++, with exactly its bits."""
    array = np.array(value, dtype)
    if dtype.kind == "b":
        return str(bool(array)).lower()
    if dtype.kind == "f" and dtype.itemsize > 2 and math.isfinite(array):
        return f"({type_of(dtype)}){float(array)!r}"
    if dtype.kind in "iu" and abs(int(array)) < 1 << 31:
        return f"({type_of(dtype)}){int(array)}"
    bits = int(array.view(f"u{dtype.itemsize}"))
    return f"bits_as<{type_of(dtype)}>((uint{8 * dtype.itemsize}){bits:#x}ULL)"


def all_of(conditions: Sequence[str]) -> str:
    """The conjunction of some conditions, of which ``"true"`` says nothing."""
    return " && ".join(x for x in dict.fromkeys(conditions) if x != "true") or "true"


class Source:
    """A kernel's body so far, and the arguments that it has come to need."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        self.buffers: dict[Slot, str] = {}
        self.written: set[Slot] = set()
        self.parameters: dict[tuple[Any, Parameter], str] = {}
        self.indices: dict[Size, None] = {}
        # The loads that are parts of a wider one; see `values.neighbours`.
        self.packs: dict[Any, Any] = {}
        self.reports = False
        self.libraries = dict.fromkeys(["types", "elementwise"])
        self._lines: list[str] = []
        self._scopes: list[dict[tuple[str, str], str]] = [{}]
        self._numbers = itertools.count()

    def line(self, text: str, condition: str = "true") -> None:
        """Add a statement."""
        guard = "" if condition == "true" else f"if ({condition}) "
        self._lines.append("    " * len(self._scopes) + guard + text)

    def name(self) -> str:
        """A new name."""
        return f"t{next(self._numbers)}"

    def variable(self, kind: str, text: str) -> str:
        """A new variable, which may change."""
        name = self.name()
        self.line(f"{kind} {name} = {text};")
        return name

    def let(self, kind: str, text: str) -> str:
        """A name for a value that does not change. The same text is computed once."""
        if text.isalnum():
            return text
        for scope in self._scopes:
            if name := scope.get((kind, text)):
                return name
        name = self._scopes[-1][kind, text] = self.variable(f"const {kind}", text)
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """The body of a loop or a condition."""
        self.line(header + " {")
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.line("}")

    def buffer(self, slot: Slot, writes: bool = False) -> str:
        """The name of a buffer's address."""
        self.written.update([slot] * writes)
        return self.buffers.setdefault(slot, f"b{len(self.buffers)}")

    def parameter(self, role: Any, value: Size, kind: str = "Index", up_to: int = SHORT_ROW) -> str:
        """A size that is the same for all threads: an argument, unless it is a short fixed one."""
        if isinstance(value, int) and self.tuning.known(abs(value)) is not None:  # noqa: SIM102
            if abs(value) <= up_to:
                return str(value)
        # Only sizes in the same role share an argument: equal by chance must not change the code.
        key = (role, Parameter(revealed(value), kind))
        name = self.parameters.setdefault(key, f"p{len(self.parameters)}")
        return f"(Index){name}" if kind == "Index" else name

    def size(self, size: Size, places: Places, role: Any, kind: str = "Index") -> str:
        """The value of a size expression. ``role`` tells its constant term from those of others."""
        if kind == "Index":
            self.indices[size] = None
        coefficients: dict[Monomial, Size] = {}
        for monomial, number in sorted_terms(size):
            moving = tuple(atom for atom in monomial if variables_of(atom.dim))
            fixed = from_terms({tuple(atom for atom in monomial if atom not in moving): number})
            coefficients[moving] = coefficients.get(moving, 0) + fixed
        terms = []
        for moving in sorted(coefficients, key=lambda x: (not x, [atom.text for atom in x])):
            up_to = SHORT_ROW if moving else UNROLLABLE if self.tuning.specialize else 0
            factor = self.parameter(moving or role, coefficients[moving], kind, up_to)
            atoms = [self._atom(atom, places, kind) for atom in moving]
            terms.append(" * ".join([factor] * (factor != "1" or not atoms) + atoms))
        return self.let(kind, " + ".join(terms) or "0")

    def _atom(self, atom: Atom, places: Places, kind: str) -> str:
        if not isinstance(atom, Call):
            name = places[atom]  # type: ignore[index]
            return name if kind == "Index" else f"({kind}){name}"
        left = self.size(atom.left, places, (atom, "left"), kind)
        divides = atom.function == "floordiv" and not variables_of(atom.right)
        if divides and kind == "Index" and nonnegative(atom.left) and nonnegative(atom.right - 1):
            return self.quotient(left, atom.right, (atom, "right"))
        right = self.size(atom.right, places, (atom, "right"), kind)
        return self.let(kind, f"size_{atom.function}<{kind}>({left}, {right})")

    def quotient(self, position: str, extent: Size, role: Any) -> str:
        """A position that is not negative, divided by an extent."""
        divisor = self.parameter(role, extent)
        if divisor.isdigit():
            return self.let("Index", f"(Bits<Index>){position} / {max(int(divisor), 1)}")
        reciprocal = self.parameter(role, extent, "reciprocal")
        return self.let("Index", f"quotient({position}, {divisor}, {reciprocal})")

    def unflatten(self, flat: str, extents: Mapping[Any, Size]) -> dict[Any, str]:
        """The digits of a row-major position, by the keys of their extents."""
        keys, digits = list(extents), {}
        for key in keys[:0:-1]:
            rest = self.quotient(flat, extents[key], key)
            digits[key] = self.let(
                "Index", f"{flat} - {rest} * {self.parameter(key, extents[key])}"
            )
            flat = rest
        return digits | dict.fromkeys(keys[:1], flat)

    def finish(self, most_threads: int) -> str:
        """The whole kernel. It takes its buffers, any report, and then its parameters."""
        arguments = [
            f"{'' if slot in self.written else 'const '}{type_of(slot.dtype)}* __restrict__ {name}"
            for slot, name in self.buffers.items()
        ]
        arguments += ["int64* report"] * self.reports
        arguments += [f"int64 {name}" for name in self.parameters.values()]
        head = f'extern "C" __global__ void __launch_bounds__({most_threads}) kernel('
        includes = [f'#include "{name}.cuh"' for name in self.libraries]
        return "\n".join(
            [*includes, head, f"    {', '.join(arguments)}", ") {", *self._lines, "}\n"]
        )
