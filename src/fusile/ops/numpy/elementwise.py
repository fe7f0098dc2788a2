"""What each ufunc computes, by its name. SciPy's are found by name too, without importing it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from fusile import ops as xp
from fusile.ir import Primitive, dtypes, primitives
from fusile.lazy.array import Array, bind
from fusile.ops.numpy.registry import NotCoveredError, is_inexact
from fusile.ops.operands import as_array, cast

_SAME_NAME = """
    add subtract multiply divide floor_divide remainder negative positive reciprocal square sqrt
    sign signbit ceil floor trunc exp expm1 log log2 log10 log1p logaddexp sin cos tan sinh cosh
    tanh hypot copysign nextafter maximum minimum isnan isinf isfinite equal not_equal less
    less_equal greater greater_equal logical_and logical_or logical_xor logical_not bitwise_and
    bitwise_or bitwise_xor matmul vecdot
"""
_RENAMED = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
}

# These take operands as users pass them.
DIRECT: dict[str, Callable[..., Any]] = {
    **{name: getattr(xp, name) for name in _SAME_NAME.split()},
    **{name: getattr(xp, ours) for name, ours in _RENAMED.items()},
    "divmod": lambda x, y: (xp.floor_divide(x, y), xp.remainder(x, y)),
    "matvec": lambda matrix, vector: xp.matmul(matrix, as_array(vector)[..., None])[..., 0],
    "vecmat": lambda vector, matrix: xp.matmul(xp.conj(vector)[..., None, :], matrix)[..., 0, :],
}


def _applying(primitive: Primitive) -> Callable[..., Array]:
    return functools.partial(bind, primitive)


def _widened(function: Callable[..., Array]) -> Callable[..., Array]:
    """A formula on real floats, computed in at least 32 bits so that it rounds only once."""

    def compute(*operands: Array) -> Array:
        dtype = operands[0].dtype
        if dtype.kind == "c":
            raise NotCoveredError("complex numbers")
        wide = dtypes.float32 if dtypes.is_half(dtype) else dtype
        return cast(function(*(cast(x, wide) for x in operands)), dtype)

    return compute


def _skipping_nan(choose: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    def compute(x: Array, y: Array) -> Array:
        if not is_inexact(x):
            return choose(x, y)
        return xp.where(xp.isnan(x), y, xp.where(xp.isnan(y), x, choose(x, y)))

    return compute


def _heaviside(x: Array, at_zero: Array) -> Array:
    return xp.where(x == 0, at_zero, xp.where(x < 0, 0, xp.sign(x)))


def _modf(x: Array) -> tuple[Array, Array]:
    whole = xp.trunc(x)
    return xp.copysign(xp.where(xp.isinf(x), 0, x - whole), x), whole


def _lcm(x: Array, y: Array) -> Array:
    unsigned = dtypes.as_dtype(f"u{x.dtype.itemsize}")
    first, second = cast(abs(x), unsigned), cast(abs(y), unsigned)
    return cast(first // bind(primitives.gcd, first, second) * second, x.dtype)


def _bitwise_count(x: Array) -> Array:
    """The ones are counted in pairs of bits, then in fours, in bytes, and in all."""
    size = x.dtype.itemsize
    ones = int.from_bytes(b"\x01" * size, "little")
    x = cast(abs(x), dtypes.as_dtype(f"u{size}"))
    x = x - (x >> 1 & 0x55 * ones)
    x = (x & 0x33 * ones) + (x >> 2 & 0x33 * ones)
    return cast(((x + (x >> 4)) & 0x0F * ones) * ones >> 8 * (size - 1), dtypes.uint8)


def _logaddexp2(x: Array, y: Array) -> Array:
    gap = xp.where(x == y, 0, -abs(x - y))
    return xp.maximum(x, y) + xp.log1p(bind(primitives.exp2, gap)) * math.log2(math.e)


def _times_logarithm(logarithm: Callable[[Array], Array]) -> Callable[..., Array]:
    return _widened(lambda x, y: xp.where((x == 0) & ~xp.isnan(y), 0, x * logarithm(y)))


def _logit(p: Array) -> Array:
    # Near one half, the quotient is near one and its logarithm would lose digits.
    centred = 2 * p - 1
    return xp.where(abs(centred) < 0.5, 2 * xp.atanh(centred), xp.log(p / (1 - p)))


# These take arrays of one shape, already in the dtypes that NumPy's own loop would use.
COMPOSED: dict[str, Callable[..., Any]] = {
    "cbrt": _applying(primitives.cbrt),
    "exp2": _applying(primitives.exp2),
    "fmod": _applying(primitives.fmod),
    "gcd": _applying(primitives.gcd),
    "lcm": _lcm,
    "bitwise_count": _bitwise_count,
    "rint": _applying(primitives.rint),
    "fabs": xp.abs,
    "float_power": xp.pow,
    "fmax": _skipping_nan(xp.maximum),
    "fmin": _skipping_nan(xp.minimum),
    "heaviside": _heaviside,
    "modf": _modf,
    "logaddexp2": _widened(_logaddexp2),
    **dict.fromkeys(("deg2rad", "radians"), _widened(lambda x: x * (math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), _widened(lambda x: x * (180 / math.pi))),
    # scipy.special
    "erf": _widened(_applying(primitives.erf)),
    "expit": _widened(_applying(primitives.sigmoid)),
    "log_expit": _widened(lambda x: -xp.logaddexp(-x, 0)),
    "logit": _widened(_logit),
    "xlogy": _times_logarithm(xp.log),
    "xlog1py": _times_logarithm(xp.log1p),
}
