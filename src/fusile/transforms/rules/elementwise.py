"""Derivatives of the elementwise primitives. They need no vmap rules.

Complex values may occur inside a function. Their transposes are not conjugated: a cotangent ``c``
stands for the map ``t -> real(c * t)``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fusile.ir import Primitive, Spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, spec_of
from fusile.ops.operands import cast
from fusile.transforms.rules.build import (
    constant_of,
    define_linear,
    forward_rule,
    not_linear,
    plus,
    times,
    where,
    zeros,
)
from fusile.transforms.rules.tables import transpose_rule


def _define(primitive: Primitive, *terms: Callable[..., Array | None] | None) -> None:
    """Each operand adds ``term(its tangent, *operands, result)`` to the result's tangent."""

    @forward_rule(primitive)
    def rule(primals: list[Array], tangents: list[Any], result: Array, **params: Any) -> Any:
        pairs = [(term, t) for term, t in zip(terms, tangents) if term and t is not None]
        return plus(*[term(t, *primals, result) for term, t in pairs])


def _sqrt(x: Array) -> Array:
    return bind(p.sqrt, x)


def _nonzero(x: Array) -> Array:
    return where(x == 0, 1, x)


def _absolute(t: Array, x: Array, y: Array) -> Array:
    if x.dtype.kind == "c":
        return bind(p.real, t * bind(p.conjugate, x)) / _nonzero(y)
    return t * bind(p.sign, x)


def _sign(t: Array, x: Array, y: Array) -> Array | None:
    if x.dtype.kind != "c":
        return None
    return 1j * y * bind(p.imag, t * bind(p.conjugate, y)) / _nonzero(abs(x))


def _power_base(t: Array, x: Array, y: Array, result: Array) -> Array | None:
    exponent = constant_of(y)
    if exponent is None:
        return t * (y * bind(p.power, x, where((x == 0) & (y == 0), 0, y - 1)))
    if exponent in (0, 1):
        return t if exponent else None
    return t * (y * (x if exponent == 2 else x ** (exponent - 1)))


def _extreme(t: Array, loses: Array, x: Array, y: Array) -> Array:
    return where(loses, 0, t * where(x == y, 0.5, 1, like=t))


def _share(x: Array, y: Array) -> Array:
    """The part that ``x`` has in ``logaddexp(x, y)``; a half for equal infinities."""
    return bind(p.sigmoid, where(bind(p.isinf, x) & (x == y), 0, x - y))


for _step in (p.floor, p.ceil, p.trunc, p.rint, p.floor_divide, p.bitcast, p.stop_gradient):
    _define(_step)
define_linear(p.negative, p.convert, p.select, p.barrier)
define_linear(p.real, p.imag, p.conjugate, p.make_complex)

_define(p.absolute, _absolute)
_define(p.sign, _sign)
_define(p.sqrt, lambda t, x, y: t * (0.5 / y))
_define(p.cbrt, lambda t, x, y: t / (3 * y * y))
_define(p.exp, lambda t, x, y: t * y)
_define(p.exp2, lambda t, x, y: t * (math.log(2) * y))
_define(p.expm1, lambda t, x, y: t * bind(p.exp, x))
_define(p.log, lambda t, x, y: t / x)
_define(p.log2, lambda t, x, y: t / (math.log(2) * x))
_define(p.log10, lambda t, x, y: t / (math.log(10) * x))
_define(p.log1p, lambda t, x, y: t / (1 + x))
_define(p.sin, lambda t, x, y: t * bind(p.cos, x))
_define(p.cos, lambda t, x, y: t * -bind(p.sin, x))
_define(p.tan, lambda t, x, y: t * (1 + y * y))
_define(p.asin, lambda t, x, y: t / _sqrt((1 - x) * (1 + x)))
_define(p.acos, lambda t, x, y: t / -_sqrt((1 - x) * (1 + x)))
_define(p.atan, lambda t, x, y: t / (1 + x * x))
_define(p.sinh, lambda t, x, y: t * bind(p.cosh, x))
_define(p.cosh, lambda t, x, y: t * bind(p.sinh, x))
_define(p.tanh, lambda t, x, y: t * (1 - y * y))
_define(p.asinh, lambda t, x, y: t / _sqrt(1 + x * x))
_define(p.acosh, lambda t, x, y: t / (_sqrt(x - 1) * _sqrt(x + 1)))
_define(p.atanh, lambda t, x, y: t / ((1 - x) * (1 + x)))
_define(p.erf, lambda t, x, y: t * (2 / math.sqrt(math.pi) * bind(p.exp, -(x * x))))
_define(p.sigmoid, lambda t, x, y: t * (y * (1 - y)))

_define(p.add, lambda t, x, y, z: t, lambda t, x, y, z: t)
_define(p.subtract, lambda t, x, y, z: t, lambda t, x, y, z: -t)
_define(p.multiply, lambda t, x, y, z: times(t, y), lambda t, x, y, z: times(x, t))
_define(p.remainder, lambda t, x, y, z: t, lambda t, x, y, z: t * -bind(p.floor_divide, x, y))
_define(p.fmod, lambda t, x, y, z: t, lambda t, x, y, z: t * bind(p.rint, (z - x) / y))
_define(p.power, _power_base, lambda t, x, y, z: t * (z * bind(p.log, _nonzero(x))))
_define(
    p.maximum,
    lambda t, x, y, z: _extreme(t, x < y, x, y),
    lambda t, x, y, z: _extreme(t, y < x, x, y),
)
_define(
    p.minimum,
    lambda t, x, y, z: _extreme(t, y < x, x, y),
    lambda t, x, y, z: _extreme(t, x < y, x, y),
)
_define(
    p.atan2,
    lambda t, x, y, z: t * (y / _nonzero(x * x + y * y)),
    lambda t, x, y, z: t * (-x / _nonzero(x * x + y * y)),
)
_define(p.hypot, lambda t, x, y, z: t * (x / _nonzero(z)), lambda t, x, y, z: t * (y / _nonzero(z)))
_define(p.logaddexp, lambda t, x, y, z: t * _share(x, y), lambda t, x, y, z: t * _share(y, x))
_define(p.copysign, lambda t, x, y, z: t * (bind(p.sign, x) * bind(p.sign, z)), None)
_define(p.nextafter, lambda t, x, y, z: t, None)


@forward_rule(p.divide)
def _divide(primals: list[Array], tangents: list[Any], result: Array) -> Array:
    # Written so that one division serves both operands, in either direction.
    numerator, denominator = tangents
    return plus(numerator, None if denominator is None else -denominator * result) / primals[1]


transpose_rule(p.negative)(lambda c, operands: [-c])
transpose_rule(p.add)(lambda c, operands: [c, c])
transpose_rule(p.subtract)(lambda c, operands: [c, -c])
transpose_rule(p.convert)(lambda c, operands, dtype: [cast(c, operands[0].dtype)])
transpose_rule(p.barrier)(lambda c, operands: [c])
transpose_rule(p.real)(lambda c, operands: [cast(c, operands[0].dtype)])
transpose_rule(p.imag)(lambda c, operands: [bind(p.make_complex, zeros(spec_of(c)), -c)])
transpose_rule(p.conjugate)(lambda c, operands: [bind(p.conjugate, c)])
transpose_rule(p.make_complex)(lambda c, operands: [bind(p.real, c), -bind(p.imag, c)])


@transpose_rule(p.multiply)
def _multiply_transpose(cotangent: Array, operands: list[Any]) -> list[Any]:
    x, y = operands
    if type(x) is Spec and type(y) is Spec:
        raise not_linear("multiply")
    return [times(cotangent, y), None] if type(x) is Spec else [None, times(x, cotangent)]


@transpose_rule(p.divide)
def _divide_transpose(cotangent: Array, operands: list[Any]) -> list[Any]:
    if type(operands[1]) is Spec:
        raise not_linear("divide")
    return [bind(p.divide, cotangent, operands[1]), None]


@transpose_rule(p.select)
def _select_transpose(cotangent: Array, operands: list[Any]) -> list[Any]:
    condition, if_true, if_false = operands
    return [
        None,
        where(condition, cotangent, 0) if type(if_true) is Spec else None,
        where(condition, 0, cotangent) if type(if_false) is Spec else None,
    ]
