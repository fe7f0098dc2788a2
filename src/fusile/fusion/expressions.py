"""Scalar expressions over loop variables: what a kernel computes for one element.

A loop variable is a `Symbol` with a limit, and an address is a size expression in such variables.
Expressions are interned, so equal ones are one object and are computed once.
"""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Size, Symbol, nonnegative, substitute, symbols_of
from fusile.dims.expression import from_terms, terms_of
from fusile.ir import DType, Literal, Primitive, dtypes, primitives, topological_order


@dataclasses.dataclass(eq=False, slots=True)
class Buffer:
    """Memory that a plan reads or writes: ``count`` elements, and ``data`` if they are constant."""

    dtype: DType
    count: Size
    data: Literal | None = None


class Slot(NamedTuple):
    """A kernel's own name for a buffer, so that one kernel serves many."""

    number: int
    dtype: DType


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()


class Expr:
    """The base of all expressions.

    ``sizes`` are the size expressions in it, ``binds`` the variables that it defines, and ``tag``
    whatever else tells it apart. ``free`` is the set of loop variables that it depends on.
    """

    __slots__ = ("__weakref__", "binds", "dtype", "free", "operands", "sizes", "tag")
    dtype: DType
    operands: tuple[Expr, ...]
    sizes: tuple[Size, ...]
    binds: tuple[Symbol, ...]
    tag: Any
    free: frozenset[Symbol]

    def __new__(
        cls,
        dtype: DType,
        operands: tuple[Expr, ...] = (),
        sizes: tuple[Size, ...] = (),
        binds: tuple[Symbol, ...] = (),
        tag: Any = None,
    ) -> Any:
        key = (cls, dtype, operands, sizes, binds, tag)
        self = _interned.get(key)
        if self is None:
            self = object.__new__(cls)
            self.dtype, self.operands, self.sizes, self.binds, self.tag = key[1:]
            free = set().union(*[x.free for x in operands], *map(variables_of, sizes))
            if cls is Scan:
                free.update(binds)
            elif binds:
                free.difference_update(binds)
                free.update(*[variables_of(extent(variable)) for variable in binds])
            self.free = frozenset(free)
            _interned[key] = self
        return self


class Constant(Expr):
    """The number in the literal ``tag``."""

    __slots__ = ()


class Index(Expr):
    """``sizes[0]`` as an int64."""

    __slots__ = ()


class Inside(Expr):
    """Whether none of ``sizes`` is negative."""

    __slots__ = ()


class Apply(Expr):
    """An elementwise primitive. ``tag`` is the primitive, its parameters and any unusual rule."""

    __slots__ = ()


class Load(Expr):
    """The element of the buffer ``tag`` at ``sizes[0]``, not touched if a later size is negative.

    Each symbol in ``binds`` stands in the address for the value of an operand.
    """

    __slots__ = ()


class Store(Expr):
    """Like `Load`, but it writes. The first operands are for ``binds``; the rest are the values.

    Several values go to consecutive places. ``tag`` is the buffer.
    """

    __slots__ = ()

    @property
    def values(self) -> tuple[Expr, ...]:
        """What is written."""
        return self.operands[len(self.binds) :]


class Checked(Expr):
    """The operand as a position under ``sizes[0]``, counting from the end if it is negative.

    One out of range is reported as the `Failure` in ``tag``. With no size, the operand is an
    exponent that must not be negative.
    """

    __slots__ = ()


class Reduce(Expr):
    """The operand folded over ``binds``. ``tag`` is the operator, and whether the fold is long."""

    __slots__ = ()


class ArgReduce(Reduce):
    """Where along ``binds[0]`` the operand has its first extreme."""

    __slots__ = ()


class Dot(Reduce):
    """A short sum whose operand is a product, which need not be rounded before it is added."""

    __slots__ = ()


class Scan(Expr):
    """The operand folded up to the current value of ``binds[0]``. ``tag`` is as for `Reduce`."""

    __slots__ = ()


class Transposed(Expr):
    """A tile of the buffer ``tag``, copied so that its columns become consecutive.

    ``sizes`` are its offset, the stride of its columns, and how many rows and columns it has; then
    how far apart the rows of the copy lie, and how much room the largest copy takes. All but the
    offset count *pixels*, and the last size says how many elements make one.
    """

    __slots__ = ()


class TileLoad(Expr):
    """The element at ``sizes[0]`` of the `Transposed` operand, with guards as for `Load`."""

    __slots__ = ()


class Failure(NamedTuple):
    """What to tell the user when a check fails."""

    axis: int | None
    source: str | None


def is_float_product(x: Expr) -> bool:
    """Whether a fold cannot be regrouped, since a group may overflow after another's zero."""
    return x.tag[0] == "multiply" and x.dtype.kind == "f"


def keeps_order(x: Expr) -> bool:
    """Whether a fold must take its elements one by one to round, or overflow, as NumPy's does."""
    is_double_scan = type(x) is Scan and (x.tag[0], x.dtype) == ("add", dtypes.float64)
    return is_double_scan or is_float_product(x)


def extent(variable: Symbol) -> Size:
    """How many values a loop variable takes."""
    assert variable.limit is not None
    return variable.limit


def variables_of(size: Size) -> list[Symbol]:
    """The loop variables in a size expression."""
    return [symbol for symbol in symbols_of(size) if symbol.limit is not None]


def constant(value: Any, dtype: DType) -> Expr:
    """A number."""
    return Constant(dtype, tag=Literal(np.array(value, dtype)))


def apply(primitive: Primitive, *operands: Expr, dtype: DType | None = None) -> Expr:
    """A built-in elementwise primitive with no parameters, by the backend's usual rule."""
    return Apply(
        operands[-1].dtype if dtype is None else dtype, operands, tag=(primitive, (), None)
    )


def convert(x: Expr, dtype: DType) -> Expr:
    """A cast."""
    if x.dtype == dtype:
        return x
    return Apply(dtype, (x,), tag=(primitives.convert, (("dtype", dtype),), None))


def _reduced(guard: Size) -> Size:
    """A guard in lowest terms. The columns of a padded short row then mostly have the same one."""
    terms = terms_of(guard)
    common = math.gcd(*(number for monomial, number in terms.items() if monomial))
    return from_terms({x: n // common for x, n in terms.items()}) if common > 1 else guard


def open_guards(guards: Iterable[Size]) -> tuple[Size, ...] | None:
    """The conditions ``guard >= 0`` that are not always true, or None if one never is."""
    remaining = tuple(dict.fromkeys(_reduced(x) for x in guards if not nonnegative(x)))
    return None if any(nonnegative(-guard - 1) for guard in remaining) else remaining


def choose(guards: Iterable[Size], if_inside: Expr, otherwise: Expr) -> Expr:
    """``if_inside`` where no guard is negative."""
    remaining = open_guards(guards)
    if not remaining:
        return otherwise if remaining is None else if_inside
    return apply(primitives.select, Inside(dtypes.bool_, sizes=remaining), if_inside, otherwise)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """All the expressions under the roots, operands first."""
    return topological_order(roots, lambda x: x.operands)


def rebuilt(x: Expr, operands: Sequence[Expr], sizes: Sequence[Size]) -> Expr:
    """The same kind of expression on other parts, without conditions that are now settled."""
    kind = type(x)
    if kind is Inside or (kind is Load and len(sizes) > 1):
        first = int(kind is Load)
        guards = open_guards(sizes[first:])
        if guards is None and x.binds:
            guards = (-1,)  # A gather from an empty axis must still check its indices.
        if guards is None or (kind is Inside and not guards):
            return constant(guards is not None, x.dtype)
        sizes = (*sizes[:first], *guards)
    elif kind is Apply and x.tag[0] is primitives.select and type(operands[0]) is Constant:
        return operands[1 if operands[0].tag.array else 2]
    return kind(x.dtype, tuple(operands), tuple(sizes), x.binds, x.tag)


def transform(
    roots: Sequence[Expr], replace: Callable[[Expr, list[Expr]], Expr | None]
) -> list[Expr]:
    """The roots with ``replace(expression, new operands)`` applied throughout; None keeps it."""
    new: dict[Expr, Expr] = {}
    for x in walk(roots):
        operands = [new[operand] for operand in x.operands]
        result = replace(x, operands)
        if result is None:
            result = x if tuple(operands) == x.operands else rebuilt(x, operands, x.sizes)
        new[x] = result
    return [new[root] for root in roots]


def with_values(roots: Sequence[Expr], values: Mapping[Symbol, Size]) -> list[Expr]:
    """The roots with free variables replaced. Reductions that bind the same symbols keep theirs."""
    new: dict[Expr, Expr] = {}
    order = topological_order(roots, lambda x: () if x.free.isdisjoint(values) else x.operands)
    for x in order:
        if x.free.isdisjoint(values):
            new[x] = x
        elif isinstance(x, Reduce) and not values.keys().isdisjoint(x.binds):
            outer = {symbol: value for symbol, value in values.items() if symbol not in x.binds}
            new[x] = rebuilt(x, with_values(x.operands, outer), ())
        else:
            sizes = [substitute(size, values) for size in x.sizes]
            new[x] = rebuilt(x, [new[operand] for operand in x.operands], sizes)
    return [new[root] for root in roots]


# The least cost of a math function.
MATH_COST = 18
# Roughly how many instructions an elementwise primitive takes, where that is more than a few.
_HEAVY = {
    **dict.fromkeys(("divide", "sqrt"), 6),
    **dict.fromkeys(("exp", "exp2", "tanh", "sigmoid", "erf", "floor_divide", "trunc_divide"), 18),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "expm1", "remainder", "fmod", "hypot"), 25),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "cbrt"), 35),
    **dict.fromkeys(("asinh", "acosh", "atanh", "atan2", "logaddexp", "power", "gcd"), 60),
}


def cost_of(primitive: Primitive) -> int:
    """Roughly how many instructions an elementwise primitive takes."""
    return _HEAVY.get(primitive.name, 1)


def cost(x: Expr) -> int:
    """Roughly how many instructions an expression takes, apart from its operands."""
    return cost_of(x.tag[0]) if type(x) is Apply else 0 if type(x) is Constant else 1
