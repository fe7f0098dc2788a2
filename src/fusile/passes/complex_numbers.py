"""Complex arithmetic written out on real and imaginary parts, which fuse as any floats do.

Afterwards a complex array is only taken apart where it lies in memory, and only put together for a
result or for an operation that has no formula here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fusile.ir import Graph, Node, Primitive, dtypes, rewrite
from fusile.ir import primitives as p
from fusile.passes.simplify import fill_value, simplify
from fusile.passes.terms import Term


class Parts(NamedTuple):
    """A complex array."""

    real: Term
    imag: Term


# These treat each part as they would a real array, unless they are told to multiply or compare.
_PART_BY_PART = (
    *(p.add, p.subtract, p.negative, p.rint, p.select, p.barrier),
    *(p.concatenate, p.pad, p.update_slice, p.gather, p.scatter, p.reduce, p.accumulate),
)
# NumPy multiplies for whole exponents under this, and takes logarithms for the others.
_LONGEST_POWER = 100


def _is_complex(node: Node) -> bool:
    return type(node.spec) is not tuple and node.spec.dtype.kind == "c"


def split_complex(graph: Graph, may_expand: Callable[[Node], bool]) -> Graph:
    """Replace each operation on complex numbers that has a formula."""
    if not any(map(_is_complex, graph.nodes)):
        return graph

    def replace(node: Node, inputs: list[Node]) -> Node | None:
        if not any(map(_is_complex, (node, *inputs))) or not may_expand(node):
            return None
        result = _expanded(node, [_taken_apart(x, node.source) for x in inputs])
        if type(result) is Parts:
            result = result.real.apply(p.make_complex, result.imag)
        return None if result is None else result.node

    return rewrite(simplify(graph), replace)


def _taken_apart(node: Node, source: str | None) -> Parts | Term:
    whole = Term(node, source)
    if not _is_complex(node):
        return whole
    if node.primitive is p.make_complex:
        return Parts(*(Term(part, source) for part in node.inputs))
    return Parts(whole.apply(p.real), whole.apply(p.imag))


def _expanded(node: Node, operands: list[Any]) -> Any:
    primitive, params = node.primitive, node.params
    if primitive is p.full:
        model, value = Term(node, node.source).apply(p.real), fill_value(node)
        return Parts(model.like(value.real), model.like(value.imag))
    if primitive.family == "view" or primitive in _PART_BY_PART:
        if params.get("operator", params.get("combine")) not in (None, "set", "add"):
            return None
        real, imag = zip(*(x if type(x) is Parts else (x, x) for x in operands))
        return Parts(*(first.apply(primitive, *rest, **params) for first, *rest in (real, imag)))
    if primitive in (p.multiply, p.matmul, p.conv):
        return _product(operands[0], operands[1], primitive, **params)
    return _FORMULAS[primitive](*operands, **params) if primitive in _FORMULAS else None


def _product(x: Parts, y: Parts, primitive: Primitive = p.multiply, /, **params: Any) -> Parts:
    (a, b), (c, d) = x, y
    ac, bd, ad, bc = (
        left.apply(primitive, right, **params) for left, right in ((a, c), (b, d), (a, d), (b, c))
    )
    return Parts(ac - bd, ad + bc)


def _quotient(x: Parts, y: Parts) -> Parts:
    """Smith's method, which does not square the divisor, and so does not overflow early."""
    (a, b), (c, d) = x, y
    is_flat = abs(d) <= abs(c)
    large, small = is_flat.choose(c, d), is_flat.choose(d, c)
    ratio = small / large
    scale = ratio.like(1) / (large + small * ratio)
    real = is_flat.choose(a + b * ratio, a * ratio + b) * scale
    imag = is_flat.choose(b - a * ratio, b * ratio - a) * scale
    by_zero = _is_zero(y)
    return Parts(by_zero.choose(a * np.inf, real), by_zero.choose(b * np.inf, imag))


def _exponential(z: Parts) -> Parts:
    x, y = z
    # The length alone may overflow where a part does not, so what is beyond a limit comes last.
    limit = int(np.log(np.finfo(x.node.spec.dtype).max))
    length = x.apply(p.minimum, limit).apply(p.exp)
    root_of_rest = ((x.apply(p.maximum, limit) - limit) * 0.5).apply(p.exp)
    real, imag = (y.apply(f) * length * root_of_rest * root_of_rest for f in (p.cos, p.sin))
    has_no_angle = ~y.apply(p.isfinite)
    real = (has_no_angle & x.apply(p.isinf)).choose(length * root_of_rest, real)
    imag = (has_no_angle & x.equals(-np.inf)).choose(length.apply(p.copysign, y), imag)
    return Parts(real, y.equals(0).choose(y, imag))


def _power(z: Parts, exponent: Parts) -> Parts | None:
    count, turn = (fill_value(part.node) for part in exponent)
    if turn != 0 or count not in range(1, _LONGEST_POWER):
        return None
    factors, square = [], z
    for bit in range(int(count).bit_length()):
        factors += [square] * (int(count) >> bit & 1)
        square = _product(square, square)
    # From the fourth power on NumPy starts with one, which turns an infinite part into NaN.
    one = [Parts(z.real.like(1), z.real.like(0))] if count > 3 else []
    return Parts(*(_is_zero(z).choose(0, x) for x in functools.reduce(_product, one + factors)))


def _converted(x: Parts | Term, dtype: Any) -> Parts | Term | None:
    part = dtypes.real_part(dtype)
    if isinstance(x, Term):
        if dtypes.kind(x.node.spec.dtype) not in "biuf":
            return None
        real = x.apply(p.convert, dtype=part)
        return Parts(real, real.like(0))
    if dtype.kind == "c":
        return Parts(*(each.apply(p.convert, dtype=part) for each in x))
    if dtype.kind == "b":
        return ~_is_zero(x)
    return x.real.apply(p.convert, dtype=dtype) if dtypes.kind(dtype) in "iuf" else None


def _is_zero(z: Parts) -> Term:
    return z.real.equals(0) & z.imag.equals(0)


def _are_equal(x: Parts, y: Parts) -> Term:
    return x.real.equals(y.real) & x.imag.equals(y.imag)


_FORMULAS: dict[Primitive, Callable[..., Any]] = {
    p.real: lambda z: z.real,
    p.imag: lambda z: z.imag,
    p.conjugate: lambda z: Parts(z.real, -z.imag),
    p.absolute: lambda z: z.real.apply(p.hypot, z.imag),
    p.isnan: lambda z: z.real.apply(p.isnan) | z.imag.apply(p.isnan),
    p.isinf: lambda z: z.real.apply(p.isinf) | z.imag.apply(p.isinf),
    p.isfinite: lambda z: z.real.apply(p.isfinite) & z.imag.apply(p.isfinite),
    p.equal: _are_equal,
    p.not_equal: lambda x, y: ~_are_equal(x, y),
    p.divide: _quotient,
    p.exp: _exponential,
    p.power: _power,
    p.convert: _converted,
}
