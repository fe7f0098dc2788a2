"""One nest for all the rounds of a Python loop.

Tracing writes a loop out, so each of its statements gives many nests that differ only in numbers:
offsets, lengths and constants. With symbols in their place, those are planned and compiled once.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Size, Symbol, product
from fusile.dims.expression import Monomial, from_terms, terms_of
from fusile.fusion import expressions as e
from fusile.fusion.expressions import Buffer, Expr, Slot, extent
from fusile.fusion.indices import estimate
from fusile.fusion.loops import SHORT_ROW
from fusile.fusion.steps import Nest
from fusile.ir import DType, Literal
from fusile.ir import primitives as p

_LEAST_ROUNDS = 8
# With more elements than this, short lengths and strides are worth a kernel of their own.
_LIGHT = 1 << 12
# A constant makes these much cheaper, and may change how a power rounds.
_SHAPED_BY_CONSTANTS = (p.power, p.floor_divide, p.trunc_divide, p.remainder, p.fmod)


class Round(NamedTuple):
    """An abstract nest as a case of a shared one, whose last slots are the ``constants``."""

    nest: Nest
    values: dict[Symbol, Size]
    constants: list[Buffer]


class _Outline(NamedTuple):
    """A nest taken apart: what rounds must have in common, and the numbers that may differ."""

    pattern: tuple[Any, ...]
    extents: list[Size]
    strides: list[Size]
    offsets: list[Size]
    constants: list[Literal]


def shared_rounds(nests: Iterable[Nest]) -> dict[Nest, Round]:
    """Those of these abstract nests that are alike enough, and many enough, to share one."""
    distinct = list(dict.fromkeys(nests))
    families: dict[tuple[Any, ...], dict[Nest, _Outline]] = defaultdict(dict)
    for nest in distinct if len(distinct) >= _LEAST_ROUNDS else ():
        if (outline := _outline_of(nest)) is not None:
            families[outline.pattern][nest] = outline
    return {
        nest: round_
        for family in families.values()
        if len(family) >= _LEAST_ROUNDS
        for nest, round_ in zip(family, _rounds_of(next(iter(family)), list(family.values())))
    }


def _variables_in(nest: Nest, found: Sequence[Expr]) -> list[Symbol]:
    return list(dict.fromkeys([*nest.variables, *(v for x in found for v in x.binds)]))


def _free_constants(found: Sequence[Expr]) -> list[Expr]:
    """The constants that may as well be loaded."""
    applied = (x for x in found if type(x) is e.Apply)
    shaping = {y for x in applied if x.tag[0] in _SHAPED_BY_CONSTANTS for y in x.operands}
    return [x for x in found if type(x) is e.Constant and x.dtype.kind != "b" and x not in shaping]


def _split(size: Size, variables: Sequence[Symbol]) -> tuple[dict[Symbol, Size], Size] | None:
    """The strides of the variables that move a size, and its offset; None if it is not linear."""
    strides: dict[Symbol, dict[Monomial, int]] = defaultdict(dict)
    offset: dict[Monomial, int] = {}
    for monomial, number in terms_of(size).items():
        moving: list[Any] = [atom for atom in monomial if not atom.symbols.isdisjoint(variables)]
        if len(moving) > 1 or (moving and type(moving[0]) is not Symbol):
            return None
        fixed = tuple(atom for atom in monomial if atom not in moving)
        (strides[moving[0]] if moving else offset)[fixed] = number
    return {v: from_terms(strides[v]) for v in variables if v in strides}, from_terms(offset)


def _outline_of(nest: Nest) -> _Outline | None:
    found = e.walk(nest.stores)
    variables, constants = _variables_in(nest, found), _free_constants(found)
    number = {x: position for position, x in enumerate([*variables, *found])}
    extents = [extent(variable) for variable in variables]
    longest = 1 if math.prod(map(estimate, extents)) <= _LIGHT else SHORT_ROW

    def if_short(size: Size) -> int | None:
        return size if isinstance(size, int) and abs(size) <= longest else None

    loaded = set(constants)
    outline = _Outline((), extents, [], [], [x.tag for x in constants])
    pattern: list[Any] = [len(nest.variables), tuple(map(number.get, nest.stores))]
    pattern += [(v.name, if_short(extent(v)), v in nest.ordered) for v in variables]
    for x in found:
        links = tuple(map(number.get, (*x.operands, *x.binds)))
        pattern.append((type(x), x.dtype, links, None if x in loaded else x.tag))
        for place, size in enumerate(x.sizes):
            if (parts := _split(size, variables)) is None:
                return None
            strides, offset = parts
            outline.strides.extend(strides.values())
            outline.offsets.append(offset)
            # Unrolling a short axis settles the guards on it, if their offsets are known.
            is_guard = type(x) is e.Inside or place > 0
            settles = is_guard and any(if_short(extent(v)) is not None for v in strides)
            steps = [(number[v], if_short(stride)) for v, stride in strides.items()]
            pattern.append((offset if settles else None, *steps))
    return outline._replace(pattern=tuple(pattern))


class _Unknowns:
    """Symbols for what differs between rounds. Numbers that move together share one."""

    def __init__(self) -> None:
        self.symbols: dict[tuple[tuple[Size, ...], bool], Symbol] = {}

    def _symbol(self, values: Iterable[Size], signed: bool) -> Size:
        fresh = Symbol(f"@{len(self.symbols)}", signed)
        return self.symbols.setdefault((tuple(values), signed), fresh).dim

    def length(self, values: Sequence[Any], may_be_negative: bool = False) -> Size:
        """A size that takes these values. A common factor stays in view, for vectors to use."""
        if len(set(values)) == 1:
            return values[0]
        if not all(isinstance(value, int) for value in values):
            return self._symbol(values, may_be_negative)
        factor = math.gcd(*values)
        return factor * self._symbol((value // factor for value in values), min(values) < 0)

    def offset(self, values: Sequence[Size]) -> Size:
        """The same where differences matter, as between the columns of a short row."""
        if len(set(values)) == 1:
            return values[0]
        return values[0] + self._symbol((value - values[0] for value in values), True)


def _rounds_of(first: Nest, outlines: Sequence[_Outline]) -> Iterator[Round]:
    def columns(field: str) -> Iterator[tuple[Any, ...]]:
        return zip(*(getattr(outline, field) for outline in outlines))

    unknowns, found = _Unknowns(), e.walk(first.stores)
    variables = _variables_in(first, found)
    renamed = {
        v: Symbol(f"{v.name}@{position}", limit=unknowns.length(values))
        for position, (v, values) in enumerate(zip(variables, columns("extents")))
    }
    strides = (unknowns.length(values, may_be_negative=True) for values in columns("strides"))
    offsets = map(unknowns.offset, columns("offsets"))
    slots = len({x.tag for x in found if type(x.tag) is Slot})
    loads, tables = _as_loads(dict(zip(_free_constants(found), columns("constants"))), slots)

    def general(size: Size) -> Size:
        moving = [v for v in variables if v in e.variables_of(size)]
        return sum((product([renamed[v].dim, next(strides)]) for v in moving), next(offsets))

    # The outlines list their strides and offsets in the order of this walk.
    sizes = {x: tuple(map(general, x.sizes)) for x in found}

    def replace(x: Expr, operands: list[Expr]) -> Expr:
        binds = tuple(renamed[v] for v in x.binds)
        return loads.get(x) or type(x)(x.dtype, tuple(operands), sizes[x], binds, x.tag)

    nest = Nest(
        tuple(renamed[v] for v in first.variables),
        tuple(e.transform(first.stores, replace)),
        frozenset(renamed[v] for v in first.ordered),
    )
    for index in range(len(outlines)):
        values = {symbol: values[index] for (values, _), symbol in unknowns.symbols.items()}
        constants = [Buffer(x.dtype, x.shape[1], Literal(x[index].copy())) for x in tables]
        yield Round(nest, values, constants)


def _as_loads(
    constants: dict[Expr, tuple[Literal, ...]], slots: int
) -> tuple[dict[Expr, Expr], list[np.ndarray]]:
    """Loads for the constants that differ, and for each new slot a table with a row per round."""
    varying: dict[DType, list[Expr]] = defaultdict(list)
    for x, values in constants.items():
        if len(set(values)) > 1:
            varying[x.dtype].append(x)
    loads = {
        x: e.Load(dtype, (), (column,), tag=Slot(slot, dtype))
        for slot, (dtype, alike) in enumerate(varying.items(), slots)
        for column, x in enumerate(alike)
    }
    tables = [
        np.array([[value.array for value in constants[x]] for x in alike], dtype).T
        for dtype, alike in varying.items()
    ]
    return loads, tables
