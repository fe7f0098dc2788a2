"""Sizes that a model computes in floating point, such as ``floor(height * 2.0)``.

They are followed as exact ratios, but only where the floats are exact too for any likely size.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fusile.dims import Size, ceil_divide, decide
from fusile.ir import primitives as p
from fusile.lazy.values import Value

_DEPTH, _ELEMENTS, _LARGEST_DENOMINATOR = 10, 16, 64


class _Ratio(NamedTuple):
    top: Size
    bottom: int = 1


class _InexactError(Exception):
    """A value is no exact ratio of sizes."""


def exact_sizes(value: Value) -> list[Size] | None:
    """The elements of a traced integer tensor in terms of sizes, if they can be put so."""
    try:
        return [ratio.top // ratio.bottom for ratio in _ratios(value, _DEPTH)]
    except _InexactError:
        return None


def _ratios(value: Value, depth: int) -> list[_Ratio]:
    primitive, spec, params = value.primitive, value.spec, value.params
    if not (depth and type(spec) is not tuple and spec.is_static and spec.size <= _ELEMENTS):
        raise _InexactError
    if spec.ndim > 1 or spec.dtype.kind not in "if" or spec.dtype.itemsize < 4:
        raise _InexactError
    if primitive is p.size_value:
        return [_Ratio(params["size"])]
    if primitive in (p.constant, p.full):
        numbers = np.broadcast_to(params["value"].array, spec.shape).reshape(-1).tolist()
        return list(map(_constant, numbers))
    if primitive not in (*_ON_ELEMENTS, p.concatenate, p.reshape, p.broadcast, p.slice_):
        raise _InexactError
    operands = [_ratios(x, depth - (primitive.family != "view")) for x in value.inputs]
    if primitive in _ON_ELEMENTS:
        return [_ON_ELEMENTS[primitive](value, *group) for group in zip(*operands)]
    joined = [ratio for operand in operands for ratio in operand]
    if primitive is p.slice_ and spec.ndim:
        [start], [step] = params["starts"], params["steps"]
        if type(start) is not int:
            raise _InexactError
        return joined[start::step][: spec.size]
    return joined * spec.size if len(joined) == 1 else joined


def _constant(number: float) -> _Ratio:
    if not math.isfinite(number) or number.as_integer_ratio()[1] > _LARGEST_DENOMINATOR:
        raise _InexactError
    return _Ratio(*number.as_integer_ratio())


def _exact(*ratios: _Ratio) -> None:
    """A third is rounded in binary. That is harmless only if a whole number is made of it next."""
    if any(ratio.bottom.bit_count() != 1 for ratio in ratios):
        raise _InexactError


def _sum(a: _Ratio, b: _Ratio, sign: int) -> _Ratio:
    _exact(a, b)
    bottom = max(a.bottom, b.bottom)
    return _Ratio(a.top * (bottom // a.bottom) + b.top * (sign * bottom // b.bottom), bottom)


def _product(a: _Ratio, b: _Ratio) -> _Ratio:
    _exact(a, b)
    return _Ratio(a.top * b.top, a.bottom * b.bottom)


def _quotient(a: _Ratio, b: _Ratio) -> _Ratio:
    _exact(a, b)
    if not isinstance(b.top, int) or b.top < 1:
        raise _InexactError
    return _Ratio(a.top * b.bottom, a.bottom * b.top)


def _converted(value: Value, x: _Ratio) -> _Ratio:
    if value.spec.dtype.kind == "f" or x.bottom == 1:
        return x
    if not decide(x.top, ">="):
        raise _InexactError
    return _Ratio(x.top // x.bottom)


_ON_ELEMENTS: dict[Any, Any] = {
    p.convert: _converted,
    p.add: lambda _, a, b: _sum(a, b, 1),
    p.subtract: lambda _, a, b: _sum(a, b, -1),
    p.multiply: lambda _, a, b: _product(a, b),
    p.divide: lambda _, a, b: _quotient(a, b),
    p.floor: lambda _, x: _Ratio(x.top // x.bottom),
    p.ceil: lambda _, x: _Ratio(ceil_divide(x.top, x.bottom)),
}
