"""The steps of a plan that run on the GPU, and the calls that they are for actual sizes."""

from __future__ import annotations

import ctypes
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusile.backends.cuda import nvrtc
from fusile.backends.cuda.driver import gpu
from fusile.backends.cuda.kernels import Grid, Kernel
from fusile.backends.cuda.source import Parameter
from fusile.dims import Size, Symbol
from fusile.dims.expression import Atom, terms_of
from fusile.dims.expression import Call as Function
from fusile.fusion.expressions import Buffer, Failure, variables_of
from fusile.fusion.loops import revealed
from fusile.ir import Node, dtypes

Evaluate = Callable[[Size], int]
# Takes the address of each of a launch's buffers, and a stream.
Call = Callable[[list[int], int], None]
# Addresses are computed in 32 bits while all their parts stay under this.
_NARROW_LIMIT = 1 << 30


class Code(NamedTuple):
    """What a profile shows of a kernel."""

    text: str

    def assembly(self) -> str:
        """The kernel as PTX."""
        return nvrtc.compiled(self.text, gpu().architecture, "PTX").decode().rstrip("\0")


@dataclasses.dataclass(eq=False)
class Launch:
    """One step of a plan. If it has ``failures``, its last buffer takes its report."""

    name: str
    nodes: list[Node]
    buffers: list[Buffer]
    writes: list[Buffer]
    calls: Callable[[Evaluate], Sequence[Call]]
    flops: Size = 0
    code: Code | None = None
    failures: Sequence[Failure] = ()


class KernelCall:
    """A kernel with its grid and its numbers. It can be called once it has been given ``launch``.

    It takes the launch's buffers at the positions ``picks``, and then the numbers.
    """

    launch: Callable[..., None]

    def __init__(self, text: str, grid: Grid, picks: Sequence[int], numbers: Sequence[int]) -> None:
        if grid.blocks >= 1 << 31 or any(abs(number) > 1 << 63 for number in numbers):
            raise MemoryError("the arrays of this computation are too large to address")
        self.text, self.grid, self.picks = text, grid, picks
        count = len(picks) + len(numbers)
        self._words = (ctypes.c_int64 * count)(*picks, *numbers)
        first = ctypes.addressof(self._words)
        self._pointers = (ctypes.c_int64 * count)(*range(first, first + 8 * count, 8))

    def __call__(self, addresses: list[int], stream: int) -> None:
        self._words[: len(self.picks)] = [addresses[pick] for pick in self.picks]
        self.launch(*self.grid, ctypes.addressof(self._pointers), stream)


def with_index(text: str, is_wide: bool = False) -> str:
    """A kernel's text, with the type in which it computes addresses."""
    return f"typedef {'long long' if is_wide else 'int'} Index;\n{text}"


def launch_of(
    kernel: Kernel, buffers: list[Buffer], failures: Sequence[Failure], nodes: list[Node]
) -> Launch:
    """The launch of a generated kernel, whose slots are positions among the buffers."""
    own = [buffers[slot.number] for slot in kernel.slots] + [
        Buffer(dtypes.int64, 3)
    ] * kernel.reports
    writes = [buffers[slot.number] for slot in kernel.written]

    def calls(value: Evaluate) -> list[KernelCall]:
        grid = kernel.grid(value)
        if not grid.blocks or not (kernel.reports or any(value(x.count) for x in writes)):
            return []
        parts = [x.value for x in kernel.parameters if x.kind == "Index"]
        reach = max((_reach(size, value) for size in (*kernel.indices, *parts)), default=0)
        text = with_index(kernel.text, max(reach, grid.blocks * grid.teams) >= _NARROW_LIMIT)
        numbers = [_number(parameter, value) for parameter in kernel.parameters]
        return [KernelCall(text, grid, range(len(own)), numbers)]

    code = Code(with_index(kernel.text))
    return Launch(
        kernel.name,
        nodes,
        own,
        writes,
        calls,
        kernel.work,
        code,
        failures if kernel.reports else (),
    )


def _number(parameter: Parameter, value: Evaluate) -> int:
    number = value(parameter.value)
    if parameter.kind != "reciprocal":
        return number
    # Rounded up, this many bits of the reciprocal divide any 31-bit number exactly.
    shift = 31 + (max(number, 1) - 1).bit_length()
    return shift << 32 | -(-(1 << shift) // max(number, 1))


def _reach(size: Size, value: Evaluate) -> int:
    """A bound on the magnitude of a size and of all its parts, for any values of the variables."""
    inner = [0]

    def of_atom(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return abs(value(revealed(atom.dim if atom.limit is None else atom.limit)))
        assert isinstance(atom, Function)
        left, right = of_size(atom.left), of_size(atom.right)
        inner.extend((left, right))
        if atom.function == "floordiv" and not variables_of(atom.right):
            return left // max(abs(value(revealed(atom.right))), 1) + 1
        return right if atom.function == "mod" else max(left, right)

    def of_size(size: Size) -> int:
        total = 0
        for monomial, term in terms_of(size).items():
            for atom in monomial:
                term *= of_atom(atom)
            total += abs(term)
        return total

    return max(of_size(size), *inner)
