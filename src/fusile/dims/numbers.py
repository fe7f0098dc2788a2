"""Stand-ins for Python numbers while tracing.

They do arithmetic symbolically. When Python needs a real answer (a branch, a ``range``, an axis)
they give the example's, and record a guard.
"""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

from fusile.dims import arithmetic
from fusile.dims.expression import Dim, Size, Symbol, evaluate, product
from fusile.dims.guards import (
    Relation,
    current_scope,
    decide,
    require,
    specialize,
    unknown_size_error,
)


class SymbolicNumber:
    """What symbolic integers and floats share: the operations that need a real value."""

    __slots__ = ()
    python_type: type

    def concrete(self) -> Any:
        """The example value, guarded."""
        raise NotImplementedError

    # `isinstance(n, int)` must answer as it does when the function is not traced.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.python_type

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.python_type, name):
            raise AttributeError(f"{self.python_type.__name__!r} object has no attribute {name!r}")
        return getattr(self.concrete(), name)

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.concrete(), digits)

    def __format__(self, specification: str) -> str:
        return format(self.concrete(), specification) if specification else self._text()

    def __str__(self) -> str:
        return self._text()

    def _text(self) -> str:
        """The digits for a user, who may make a key of them. Our own messages show the formula."""
        caller = sys._getframe(2).f_globals.get("__name__", "")
        is_ours = caller.partition(".")[0] == "fusile"
        return repr(self) if is_ours or not has_example(self) else str(self.concrete())

    def __trunc__(self) -> int:
        return int(self)

    def __bool__(self) -> bool:
        return self != 0

    def __pos__(self) -> SymbolicNumber:
        return self

    def __copy__(self) -> SymbolicNumber:
        return self

    def __deepcopy__(self, memo: object) -> SymbolicNumber:
        return self

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    # Filled in by `fusile.ops`, so that `numpy_array * n` and `np.sqrt(n)` stay symbolic.
    __array_ufunc__: Any


class SymbolicInt(SymbolicNumber):
    """A size or an integer argument whose value may differ from call to call."""

    __slots__ = ("dim",)
    python_type = int

    def __init__(self, dim: Dim) -> None:
        self.dim = dim

    def concrete(self) -> int:
        return specialize(self.dim)

    __index__ = concrete

    def __repr__(self) -> str:
        return repr(self.dim)

    def __reduce__(self) -> tuple[Any, ...]:
        return SymbolicInt, (self.dim,)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__reduce__()

    def __hash__(self) -> int:
        scope = current_scope()
        return hash(self.concrete() if scope and scope.knows(self.dim) else self.dim)

    def __neg__(self) -> Any:
        return symbolic(-self.dim)

    def __invert__(self) -> Any:
        return symbolic(-self.dim - 1)

    def __abs__(self) -> Any:
        return symbolic(arithmetic.maximum(self.dim, -self.dim))


class SymbolicFloat(SymbolicNumber):
    """A float argument, or arithmetic on symbolic numbers.

    ``operation`` names a function of :mod:`operator`. For an argument it is ``"argument"``, and the
    operands are its position and the 0-d array that stands for it.
    """

    __slots__ = ("operands", "operation")
    python_type = float

    def __init__(self, operation: str, *operands: Any) -> None:
        self.operation, self.operands = operation, operands

    def concrete(self) -> float:
        # Guard the digits: `==` would equate the two zeros and never match a NaN.
        return float.fromhex(_guarded(lambda values: float(value_of(self, values)).hex(), self))

    def __repr__(self) -> str:
        return "<traced float>"

    def __neg__(self) -> SymbolicFloat:
        return SymbolicFloat("neg", self)

    def __abs__(self) -> SymbolicFloat:
        return SymbolicFloat("abs", self)


def symbolic(size: Size) -> Any:
    """A size as Python code sees it: an ``int`` or a stand-in that acts as one."""
    return SymbolicInt(size) if type(size) is Dim else size


def as_size(value: Any) -> Size:
    """The size behind an integer or its stand-in, without a guard."""
    kind = type(value)
    if kind is int or kind is Dim:
        return value
    return value.dim if kind is SymbolicInt else operator.index(value)


def dim(name: str) -> Any:
    """A named size, for shapes in a `Spec` and for extent arrays.

    >>> 2 * dim("n") + 1
    2*n + 1
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"dim needs a name such as 'n' or 'batch', not {name!r}")
    return SymbolicInt(Symbol(name).dim)


def fold_float(
    number: Any,
    leaf: Callable[[Any], Any],
    apply: Callable[..., Any],
    known: dict[int, tuple[Any, Any]],
) -> Any:
    """Compute a symbolic float from ``leaf(argument or number)`` and ``apply(name, *operands)``.

    ``known`` keeps each number with its result, by id, so that a later call can go on from there.
    """
    stack = [number]
    while stack:
        if id(top := stack[-1]) in known:
            stack.pop()
        elif type(top) is not SymbolicFloat or top.operation == "argument":
            known[id(top)] = top, leaf(top)
        elif missing := [operand for operand in top.operands if id(operand) not in known]:
            stack += missing
        else:
            known[id(top)] = top, apply(top.operation, *(known[id(x)][1] for x in top.operands))
    return known[id(number)][1]


def value_of(number: Any, values: Mapping[Any, Any]) -> Any:
    """A symbolic number as Python would compute it from these symbols and arguments."""

    def leaf(operand: Any) -> Any:
        if type(operand) is SymbolicFloat:
            return values[operand.operands[0]]
        return evaluate(operand.dim, values) if type(operand) is SymbolicInt else operand

    return fold_float(number, leaf, lambda name, *operands: getattr(operator, name)(*operands), {})


def _guarded(check: Callable[[Mapping[Any, Any]], Any], number: SymbolicNumber) -> Any:
    scope = current_scope()
    try:
        outcome = check({**scope.hints, **scope.scalars} if scope else {})
    except KeyError:
        raise unknown_size_error(f"the value of {number}") from None
    assert scope is not None
    scope.checks.append((check, outcome))
    return outcome


def _divide(function: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Size]:
    def divide(left: Size, right: Size) -> Size:
        if not require(right, "!="):
            raise ZeroDivisionError("integer division or modulo by zero")
        return function(left, right)

    return divide


_ON_SIZES: dict[str, Callable[[Size, Size], Size]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": _divide(arithmetic.index_divide),
    "mod": _divide(arithmetic.remainder),
}
# For each comparison: the sign and offset that turn `left - right` into a relation to zero.
_COMPARISONS: dict[str, tuple[int, int, Relation]] = {
    "eq": (1, 0, "=="),
    "ne": (1, 0, "!="),
    "ge": (1, 0, ">="),
    "gt": (1, -1, ">="),
    "le": (-1, 0, ">="),
    "lt": (-1, -1, ">="),
}


def _plain(number: Any) -> Any:
    return number.concrete() if issubclass(type(number), SymbolicNumber) else number


def _combine(name: str, left: Any, right: Any) -> Any:
    if not all(isinstance(x, int | float) and not hasattr(x, "dtype") for x in (left, right)):
        if any(hasattr(x, "dtype") or not isinstance(x, numbers.Number) for x in (left, right)):
            return NotImplemented  # An array or a sequence knows better what to do.
        return getattr(operator, name)(_plain(left), _plain(right))
    integers = isinstance(left, int) and isinstance(right, int)
    if name in _COMPARISONS:
        return _compare(name, left, right, integers)
    if integers and name in _ON_SIZES:
        return symbolic(_ON_SIZES[name](as_size(left), as_size(right)))
    if integers and name == "pow" and type(right) is int and 0 <= right <= 8:
        return symbolic(product([as_size(left)] * right))
    if name in ("and_", "or_", "xor", "lshift", "rshift") or (integers and name == "pow"):
        return getattr(operator, name)(_plain(left), _plain(right))
    # Python's power of a float that is not positive may be complex, or an error.
    is_root = name == "pow" and type(left) is SymbolicFloat and not isinstance(right, int)
    if is_root and has_example(left) and has_example(right) and left <= 0:
        return _plain(left) ** _plain(right)
    divides = name in ("truediv", "floordiv", "mod")
    if divides and has_example(right) and right == 0:
        raise ZeroDivisionError("division by zero")
    return SymbolicFloat(name, left, right)


def has_example(number: Any) -> bool:
    """Whether Python can branch on a number: it depends on no data and no `Spec`."""
    scope = current_scope()
    try:
        value_of(number, {**scope.hints, **scope.scalars} if scope else {})
    except KeyError:
        return False
    return True


def _compare(name: str, left: Any, right: Any, integers: bool) -> bool:
    if not integers:
        compare = getattr(operator, name)
        return _guarded(
            lambda values: compare(value_of(left, values), value_of(right, values)), left
        )
    sign, offset, relation = _COMPARISONS[name]
    outcome = decide((as_size(left) - as_size(right)) * sign + offset, relation)
    if outcome is not None:
        return outcome
    if current_scope() is None and name in ("eq", "ne"):
        return name == "ne"  # Outside a trace, sizes are equal when their forms are.
    raise unknown_size_error(f"to compare the sizes {left} and {right}")


def _install_operators() -> None:
    def forward(name: str) -> Callable[[Any, Any], Any]:
        return lambda self, other: _combine(name, self, other)

    def reflected(name: str) -> Callable[[Any, Any], Any]:
        return lambda self, other: _combine(name, other, self)

    for name in (*_ON_SIZES, "truediv", "pow", "and_", "or_", "xor", "lshift", "rshift"):
        setattr(SymbolicNumber, f"__{name.rstrip('_')}__", forward(name))
        setattr(SymbolicNumber, f"__r{name.rstrip('_')}__", reflected(name))
    for name in _COMPARISONS:
        setattr(SymbolicNumber, f"__{name}__", forward(name))


_install_operators()
