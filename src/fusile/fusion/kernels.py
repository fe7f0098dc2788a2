"""Target-neutral kernels: nests with their loops chosen and their sizes turned into parameters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile.dims import Size, Symbol, product
from fusile.dims.expression import Call, Monomial, from_terms, sorted_terms, terms_of
from fusile.fusion import expressions as e
from fusile.fusion import loops
from fusile.fusion.blocks import block_choice
from fusile.fusion.chunks import split_reductions
from fusile.fusion.comparisons import comparisons_as_guards
from fusile.fusion.copying import copy_crossed, copy_flattened, copy_shared
from fusile.fusion.epilogues import TILE_STRIDE
from fusile.fusion.expressions import Buffer, Expr, Failure, Slot, extent
from fusile.fusion.lookups import most_entries
from fusile.fusion.loops import SHORT, SHORT_SUM, UNROLLABLE, Tuning
from fusile.fusion.pairing import pair_choices, separate_pairs
from fusile.fusion.peeling import peel_remainder
from fusile.fusion.ranges import narrow_integers
from fusile.fusion.separating import separate_reductions, separate_short_rows
from fusile.fusion.shared_indices import check_once
from fusile.fusion.side_by_side import rows_side_by_side
from fusile.fusion.sliding import sliding_choice
from fusile.fusion.steps import TILE, Nest
from fusile.fusion.tallies import split_tally
from fusile.fusion.tiling import tile_transposes
from fusile.fusion.unrolling import unroll, unroll_reductions
from fusile.fusion.vectorizing import Choice, bytes_stored_by, choose_vectors, work_of
from fusile.fusion.whole_rows import with_whole_rows
from fusile.ir import DType

_ACCESSES = (e.Load, e.Store, e.Transposed)
# Kernels are told that an extent is a multiple of one of these, so that they need no tail.
_MULTIPLES = (64, 32, 16, 8)
_STREAMING_WORK = 1 << 20


class Kernel(NamedTuple):
    """All that the code of a kernel depends on. Equal kernels share their code.

    The first ``parallel`` variables are shared among threads. Vectors run along ``lane``, and along
    the innermost loops that are not inside it. The symbols ``p0``, ``p1``... are parameters.
    """

    nest: Nest
    parallel: int
    lane: Symbol | None
    multiples: tuple[tuple[Symbol, int], ...]
    # Whether its arrays may be too large for the caches.
    streams: bool
    # Whether one vector takes the loop along ``lane`` and the one inside it.
    is_block: bool = False


class KernelCall(NamedTuple):
    """A kernel, with the slot behind each of its own, its parameters, and what it costs."""

    kernel: Kernel
    slots: tuple[int, ...]
    parameters: tuple[Size, ...]
    # Iterations of the parallel loops in all and of the last one, and instructions in all.
    total: Size
    row: Size
    work: Size
    stored_bytes: Size


def abstract(nest: Nest) -> tuple[Nest, list[Buffer], list[Failure]]:
    """The nest with numbers in place of its buffers and failures, and what they stand for."""
    buffers: dict[Buffer, Slot] = {}
    failures: dict[Failure, int] = {}

    def rename(x: Expr, operands: list[Expr]) -> Expr | None:
        if type(x) is e.Checked:
            tag: Any = failures.setdefault(x.tag, len(failures))
        elif isinstance(x, _ACCESSES) and x.tag is not TILE:
            tag = buffers.setdefault(x.tag, Slot(len(buffers), x.dtype))
        else:
            return None
        return type(x)(x.dtype, tuple(operands), x.sizes, x.binds, tag)

    return (
        nest._replace(stores=tuple(e.transform(nest.stores, rename))),
        list(buffers),
        list(failures),
    )


def kernels_for(
    nest: Nest, slots: int, tuning: Tuning
) -> tuple[list[KernelCall], list[tuple[DType, Size]]]:
    """The kernels that run an abstract nest, and the temporaries that follow its own slots."""
    temporaries: list[tuple[DType, Size]] = []

    def new_slot(dtype: DType, count: Size) -> Slot:
        temporaries.append((dtype, loops.revealed(count)))
        return Slot(slots + len(temporaries) - 1, dtype)

    wholes = map(loops.split_divided, copy_flattened(nest, tuning, new_slot))
    parts = [part for whole in wholes for part in peel_remainder(whole, tuning)]
    return [call for part in parts for call in _kernels(part, tuning, new_slot)], temporaries


def _kernels(
    nest: Nest, tuning: Tuning, new_slot: Callable[[DType, Size], Slot]
) -> list[KernelCall]:
    nest = loops.merge_dense(loops.order_reductions(nest))
    if (block := block_choice(nest, tuning)) is not None:
        return [_parameterized(block, tuning)]
    if (tiled := tile_transposes(nest, tuning)) is not nest:
        return [_parameterized(choose_vectors([tiled], tuning), tuning)]
    if (sliding := sliding_choice(nest, tuning)) is not None:
        return [_parameterized(sliding, tuning)]
    rolled, nest = nest, loops.merge_dense(unroll(nest, SHORT))
    calls = []
    parts = [nest]
    for divide in (
        check_once,
        copy_crossed,
        copy_shared,
        separate_pairs,
        separate_reductions,
        separate_short_rows,
        split_reductions,
        split_tally,
    ):
        parts = [part for whole in parts for part in divide(whole, tuning, new_slot)]
    for part in parts:
        options = dict.fromkeys(
            [part, unroll_reductions(part, UNROLLABLE), unroll(part, UNROLLABLE)]
        )
        # A few lanes along a short last axis can beat gathering, as in a sum of a few points.
        if part is nest and any(type(x) is e.Reduce for x in e.walk(nest.stores)):
            options[unroll_reductions(rolled, UNROLLABLE)] = None
        tiled = tile_transposes(part, tuning)
        pairs = pair_choices(rolled if part is nest else part, tuning)
        choice = choose_vectors(list(options) if tiled is part else [tiled], tuning, pairs)
        calls.append(_parameterized(rows_side_by_side(choice, tuning), tuning))
    return calls


def epilogue_kernel(nest: Nest, tuning: Tuning) -> KernelCall:
    """The kernel for an abstract epilogue. Its template chooses the ranges of its loops."""
    return _parameterized(
        Choice(nest, 0, nest.variables[-1]), tuning._replace(specialize=False), True
    )


class _Renamer:
    """Gives variables canonical names, and turns the sizes around them into parameters."""

    def __init__(self, tuning: Tuning, shared: Sequence[Symbol], longest_row: int) -> None:
        # The callers of a kernel choose the ranges of the shared variables.
        self.tuning, self.shared, self.longest_row = tuning, shared, longest_row
        self.variables: dict[Symbol, Symbol] = {}
        self.parameters: dict[tuple[Any, Size], Symbol] = {}
        self.slots: dict[Slot, Slot] = {}
        self.rows: dict[tuple[Any, Size], list[int]] = {}

    def parameter(self, role: Any, value: Size, literal_up_to: int) -> Size:
        if isinstance(value, int) and abs(value) <= literal_up_to:
            return value
        # Only sizes in the same role share a parameter: equal by chance must not change the code.
        fresh = Symbol(f"p{len(self.parameters)}", signed=True)
        return self.parameters.setdefault((role, value), fresh).dim

    def variable(self, old: Symbol, longest: int | None = None) -> Symbol:
        if old not in self.variables:
            longest = self.longest_row if longest is None else longest
            longest = longest if self.tuning.specialize else UNROLLABLE
            longest = -1 if old in self.shared else longest
            limit = self.size(extent(old), old, literal_up_to=longest)
            self.variables[old] = Symbol(f"v{len(self.variables)}", limit=limit)
        return self.variables[old]

    def size(self, size: Size, role: Any, literal_up_to: int = UNROLLABLE) -> Size:
        coefficients: dict[Monomial, Size] = {}
        for monomial, number in sorted_terms(size):
            moving = tuple(
                atom for atom in monomial if e.variables_of(atom.dim) or atom is TILE_STRIDE
            )
            fixed = from_terms({tuple(atom for atom in monomial if atom not in moving): number})
            coefficients[moving] = coefficients.get(moving, 0) + fixed
        total: Size = 0
        for moving in sorted(coefficients, key=lambda atoms: [atom.text for atom in atoms]):
            if moving:
                term = self.parameter(moving, coefficients[moving], UNROLLABLE)
            else:
                term = self.parameter(role, coefficients[moving], literal_up_to)
            total = total + term * product(self._atom(atom) for atom in moving)
        return total

    def _atom(self, atom: Any) -> Size:
        if not isinstance(atom, Call):
            return (atom if atom is TILE_STRIDE else self.variable(atom)).dim
        divides = atom.function in ("floordiv", "mod") and self.tuning.known(atom.right) is not None
        right = atom.right if divides else self.size(atom.right, (atom, "right"))
        return Call(atom.function, self.size(atom.left, (atom, "left")), right).dim

    def _column(self, x: Expr) -> int:
        """How far a load is from an earlier one of the same short row, which shares its offset."""
        if type(x) is not e.Load:
            return 0
        strides = (loops.stride_of(x.sizes[0], v) for v in e.variables_of(x.sizes[0]))
        width = max(
            (abs(s) for s in strides if isinstance(s, int) and abs(s) <= UNROLLABLE), default=0
        )
        offset = terms_of(x.sizes[0]).get((), 0)
        earlier = self.rows.setdefault((x.tag, x.sizes[0] - offset), [])
        for first in earlier:
            if abs(offset - first) < width:
                return offset - first
        earlier.append(offset)
        return 0

    def expression(self, x: Expr, operands: list[Expr]) -> Expr:
        tag = x.tag
        if type(tag) is Slot:
            tag = self.slots.setdefault(tag, Slot(len(self.slots), tag.dtype))
            for index in x.binds:
                self.variable(index, most_entries(x.dtype, self.tuning.vector_bytes))
        elif type(x) is e.Reduce:
            count = self.tuning.known(product(map(extent, x.binds)))
            tag = (tag[0], tag[1] and (count is None or count > SHORT_SUM))
        literal_up_to = self.longest_row if self.tuning.specialize else UNROLLABLE
        if type(x) is e.Checked:
            is_narrow = self.tuning.specialize and x.operands[0].dtype.itemsize <= 4
            literal_up_to = 2**31 - 1 if is_narrow else -1
        columns = [self._column(x), *[0] * len(x.sizes)]
        sizes = tuple(
            self.size(size - column, (x.tag, place), literal_up_to) + column
            for place, (size, column) in enumerate(zip(x.sizes, columns))
        )
        return type(x)(x.dtype, tuple(operands), sizes, tuple(map(self.variable, x.binds)), tag)


def _parameterized(choice: Choice, tuning: Tuning, in_template: bool = False) -> KernelCall:
    # Only an innermost vector loop is cut where a guard flips.
    nest = choice.nest if choice.lane is not None else comparisons_as_guards(choice.nest, tuning)
    nest = narrow_integers(nest, tuning)
    choice, longest_row = with_whole_rows(choice._replace(nest=nest), tuning)
    given = nest.variables if in_template else nest.variables[: choice.parallel]
    renamer = _Renamer(tuning, given, longest_row)
    variables = tuple(map(renamer.variable, nest.variables))
    stores = tuple(e.transform(nest.stores, renamer.expression))
    multiples = []
    for old, new in renamer.variables.items() if tuning.specialize else ():
        coefficients = [c for _, c in sorted_terms(extent(old))]
        fitting = (m for m in _MULTIPLES if all(c % m == 0 for c in coefficients))
        multiples += [(new, multiple) for multiple in itertools.islice(fitting, 1)]
    lane = None if choice.lane is None else renamer.variable(choice.lane)
    ordered = frozenset(map(renamer.variable, nest.ordered))
    work = loops.revealed(work_of(nest))
    streams = not in_template and (tuning.known(work) or _STREAMING_WORK) >= _STREAMING_WORK
    renamed = Nest(variables, stores, ordered)
    kernel = Kernel(renamed, choice.parallel, lane, tuple(multiples), streams, choice.is_block)
    shared: Sequence[Size] = [loops.revealed(extent(v)) for v in nest.variables[: choice.parallel]]
    return KernelCall(
        kernel,
        tuple(slot.number for slot in renamer.slots),
        tuple(loops.revealed(value) for _, value in renamer.parameters),
        product(shared),
        shared[-1] if shared else 1,
        work,
        loops.revealed(bytes_stored_by(nest)) if streams else 0,
    )
