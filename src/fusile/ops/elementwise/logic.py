"""Comparisons, tests of floats, logic and bits."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fusile.dims import SymbolicInt
from fusile.ir import Primitive, dtypes
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind
from fusile.ops.arguments import finished
from fusile.ops.elementwise.loops import binary, pair, unary, undefined
from fusile.ops.operands import as_array, cast, fit, promote_types, scalar_array

__all__ = [
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "equal", "greater", "greater_equal", "isfinite", "isinf", "isnan", "less",
    "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal",
    "signbit",
]  # fmt: skip

_IN_PYTHON = {
    p.equal: operator.eq,
    p.not_equal: operator.ne,
    p.less: operator.lt,
    p.less_equal: operator.le,
}
_STRING = np.dtypes.StringDType
_RANGES = {dtype: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) for dtype in dtypes.INTEGERS}


def _compare(name: str, primitive: Primitive, x: Any, y: Any) -> Array:
    """Compare exactly, even integers that no one dtype holds."""
    x, y, left, right, shape = pair(name, x, y)
    if isinstance(left, _STRING) != isinstance(right, _STRING):
        if primitive not in (p.equal, p.not_equal):
            raise undefined(name, x, y)
        return finished(scalar_array(primitive is p.not_equal, dtypes.bool_, shape))
    dtype = promote_types(left, right)
    if dtype.kind in "iu":
        if SymbolicInt in (type(x), type(y)):
            return _compare(name, primitive, as_array(x), as_array(y))
        if any(type(z) is int and z not in _RANGES[dtype] for z in (x, y)):
            outcome = _IN_PYTHON[primitive](*(z if type(z) is int else 0 for z in (x, y)))
            return finished(scalar_array(outcome, dtypes.bool_, shape))
    elif type(x) is type(y) and {left.kind, right.kind} == {"i", "u"}:
        # One is uint64. A negative number is below all of those; the rest compare unsigned.
        signed, if_negative = (x, (-1, 0)) if left.kind == "i" else (y, (0, -1))
        unsigned = bind(primitive, fit(x, dtypes.uint64, shape), fit(y, dtypes.uint64, shape))
        outcome = scalar_array(_IN_PYTHON[primitive](*if_negative), dtypes.bool_, shape)
        return finished(
            bind(p.select, fit(less(signed, 0), dtypes.bool_, shape), outcome, unsigned)
        )
    return finished(bind(primitive, fit(x, dtype, shape), fit(y, dtype, shape)))


def equal(x1: Any, x2: Any, /) -> Array:
    """Whether ``x1 == x2``."""
    return _compare("equal", p.equal, x1, x2)


def not_equal(x1: Any, x2: Any, /) -> Array:
    """Whether ``x1 != x2``."""
    return _compare("not_equal", p.not_equal, x1, x2)


def less(x1: Any, x2: Any, /) -> Array:
    """Whether ``x1 < x2``."""
    return _compare("less", p.less, x1, x2)


def less_equal(x1: Any, x2: Any, /) -> Array:
    """Whether ``x1 <= x2``."""
    return _compare("less_equal", p.less_equal, x1, x2)


def greater(x1: Any, x2: Any, /) -> Array:
    """Whether ``x1 > x2``."""
    return _compare("greater", p.less, x2, x1)


def greater_equal(x1: Any, x2: Any, /) -> Array:
    """Whether ``x1 >= x2``."""
    return _compare("greater_equal", p.less_equal, x2, x1)


def _classify(primitive: Primitive, x: Any, for_integers: bool) -> Array:
    x = as_array(x)
    if x.dtype.kind in "biuO":
        return finished(scalar_array(for_integers, dtypes.bool_, x._spec.shape))
    return finished(bind(primitive, x))


def isnan(x: Any, /) -> Array:
    """Whether a value is NaN."""
    return _classify(p.isnan, x, False)


def isinf(x: Any, /) -> Array:
    """Whether a value is infinite."""
    return _classify(p.isinf, x, False)


def isfinite(x: Any, /) -> Array:
    """Whether a value is neither NaN nor infinite."""
    return _classify(p.isfinite, x, True)


def signbit(x: Any, /) -> Array:
    """Whether the sign bit is set, as it is for ``-0.0``."""
    return unary(p.signbit, np.signbit, x)


def truth(x: Any) -> Array:
    """An operand as bools: whether each element is not zero."""
    return cast(as_array(x), dtypes.bool_)


def _logical(name: str, primitive: Primitive, x: Any, y: Any) -> Array:
    x, y, _, _, shape = pair(name, as_array(x), as_array(y))
    return finished(bind(primitive, fit(x, dtypes.bool_, shape), fit(y, dtypes.bool_, shape)))


def logical_and(x1: Any, x2: Any, /) -> Array:
    """Whether both are true."""
    return _logical("logical_and", p.bitwise_and, x1, x2)


def logical_or(x1: Any, x2: Any, /) -> Array:
    """Whether either is true."""
    return _logical("logical_or", p.bitwise_or, x1, x2)


def logical_xor(x1: Any, x2: Any, /) -> Array:
    """Whether exactly one is true."""
    return _logical("logical_xor", p.bitwise_xor, x1, x2)


def logical_not(x: Any, /) -> Array:
    """Whether a value is false."""
    return finished(bind(p.invert, truth(x)))


def bitwise_and(x1: Any, x2: Any, /) -> Array:
    """The bits set in both."""
    return binary(p.bitwise_and, np.bitwise_and, x1, x2)


def bitwise_or(x1: Any, x2: Any, /) -> Array:
    """The bits set in either."""
    return binary(p.bitwise_or, np.bitwise_or, x1, x2)


def bitwise_xor(x1: Any, x2: Any, /) -> Array:
    """The bits set in exactly one."""
    return binary(p.bitwise_xor, np.bitwise_xor, x1, x2)


def bitwise_invert(x: Any, /) -> Array:
    """Every bit flipped."""
    return unary(p.invert, np.invert, x)


def bitwise_left_shift(x1: Any, x2: Any, /) -> Array:
    """``x1 << x2``. Shifting by the width or more gives zero."""
    return binary(p.left_shift, np.left_shift, x1, x2)


def bitwise_right_shift(x1: Any, x2: Any, /) -> Array:
    """``x1 >> x2``, keeping the sign."""
    return binary(p.right_shift, np.right_shift, x1, x2)
