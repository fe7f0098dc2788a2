"""Rules for factorisations, solvers and Fourier transforms."""

from __future__ import annotations

from typing import Any

from fusile.dims import Size, decide, symbolic
from fusile.ir import Spec
from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind
from fusile.ops.operands import cast, conform
from fusile.transforms.control import cond
from fusile.transforms.rules.build import (
    all_batched,
    define_linear,
    define_stacked,
    forward_rule,
    move_axis,
    not_linear,
    pad_axis,
    plus,
    positions,
    reshape,
    shape_of,
    sum_over,
    swap,
    where,
)
from fusile.transforms.rules.reductions import product_of_others
from fusile.transforms.rules.tables import transpose_rule, vmap_rule


def _offsets(x: Array) -> Array:
    """How far below the diagonal each element of a matrix lies."""
    return positions(shape_of(x)[-2:], 0) - positions(shape_of(x)[-2:], 1)


def _symmetric(tangent: Array) -> Array:
    """The tangent of the symmetric matrix that a lower triangle stands for."""
    return where(_offsets(tangent) >= 0, tangent, swap(tangent))


def _require_real(name: str, x: Array) -> None:
    if x.dtype.kind == "c":
        raise NotImplementedError(
            f"{name} of a complex matrix has no derivative; use the real matrix "
            "[[re, -im], [im, re]], or fx.custom_vjp"
        )


@forward_rule(p.solve)
def _solve_jvp(primals: list[Array], tangents: list[Any], x: Array) -> Array:
    of_matrix = None if tangents[0] is None else tangents[0] @ -x
    return bind(p.solve, primals[0], plus(tangents[1], of_matrix))


@transpose_rule(p.solve)
def _solve_transpose(cotangent: Array, operands: list[Any]) -> list[Any]:
    if type(operands[0]) is Spec:
        raise not_linear("solve")
    return [None, bind(p.solve, swap(operands[0]), cotangent)]


forward_rule(p.inv)(lambda primals, tangents, inverse: -inverse @ tangents[0] @ inverse)


@forward_rule(p.cholesky)
def _cholesky_jvp(primals: list[Array], tangents: list[Array], lower: Array) -> Array:
    _require_real("cholesky", lower)
    inner = bind(p.solve, lower, swap(bind(p.solve, lower, _symmetric(tangents[0]))))
    below = _offsets(lower)
    return lower @ where(below > 0, inner, where(below == 0, inner / 2, 0))


@forward_rule(p.det)
def _det_jvp(primals: list[Array], tangents: list[Array], det: Array) -> Array:
    [x] = primals
    if x.dtype.kind == "c":
        return det * sum_over(tangents[0] * swap(bind(p.inv, x)), (-2, -1))
    singular = (det == 0)[..., None, None]
    # A regular matrix with distinct singular values stands in where a formula does not apply.
    stand_in = where(_offsets(x) == 0, cast(positions(shape_of(x), -1) + 1, x.dtype), 0)
    regular = det[..., None, None] * swap(bind(p.inv, where(singular, stand_in, x)))

    def mended() -> Array:
        u, values, vh = bind(p.svd, where(singular, x, stand_in), full=False)
        scale = (bind(p.det, u) * bind(p.det, vh))[..., None]
        cofactors = (u * (scale * product_of_others(values, (x.ndim - 2,)))[..., None, :]) @ vh
        return where(singular, cofactors, regular)

    return sum_over(tangents[0] * cond(singular.any(), mended, lambda: regular), (-2, -1))


@forward_rule(p.slogdet)
def _slogdet_jvp(primals: list[Array], tangents: list[Array], results: Any) -> tuple[Any, Any]:
    trace = sum_over(tangents[0] * swap(bind(p.inv, primals[0])), (-2, -1))
    if trace.dtype.kind != "c":
        return None, trace
    return 1j * results[0] * bind(p.imag, trace), bind(p.real, trace)


def _inverse_gaps(values: Array) -> Array:
    """``1 / (values[j] - values[i])``, with zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    diagonal = _offsets(gaps) == 0
    return where(diagonal, 0, 1 / where(diagonal, 1, gaps))


@forward_rule(p.eigh)
def _eigh_jvp(primals: list[Array], tangents: list[Array], results: Any) -> tuple[Array, Array]:
    values, vectors = results
    _require_real("eigh", vectors)
    moved = _symmetric(tangents[0]) @ vectors
    rotation = _inverse_gaps(values) * (swap(vectors) @ moved)
    return sum_over(vectors * moved, (-2,)), vectors @ rotation


@forward_rule(p.eigvalsh)
def _eigvalsh_jvp(primals: list[Array], tangents: list[Array], values: Array) -> Array:
    return _eigh_jvp(primals, tangents, bind(p.eigh, primals[0]))[0]


@forward_rule(p.eig)
def _eig_jvp(primals: list[Array], tangents: list[Array], results: Any) -> tuple[Array, Array]:
    values, vectors = results
    inner = bind(p.solve, vectors, tangents[0] @ vectors)
    turn = vectors @ (_inverse_gaps(values) * inner)
    # LAPACK keeps each vector's length at one, and its largest element real.
    growth = bind(p.real, sum_over(bind(p.conjugate, vectors) * turn, (-2,)))
    largest = bind(p.arg_reduce, abs(vectors), axis=vectors.ndim - 2, operator="maximum")
    is_largest = positions(shape_of(vectors)[-2:], 0) == largest[..., None, :]
    ratio = turn / where(is_largest, vectors, 1)
    spin = bind(p.imag, sum_over(where(is_largest, ratio, 0), (-2,)))
    of_values = sum_over(where(_offsets(inner) == 0, inner, 0), (-2,))
    return of_values, turn - vectors * (growth + 1j * spin)[..., None, :]


@forward_rule(p.eigvals)
def _eigvals_jvp(primals: list[Array], tangents: list[Array], values: Array) -> Array:
    return _eig_jvp(primals, tangents, bind(p.eig, primals[0]))[0]


def _require_thin(name: str, x: Array, full: bool) -> None:
    _require_real(name, x)
    if full and not decide(shape_of(x)[-2] - shape_of(x)[-1], "=="):
        raise NotImplementedError(
            f"a full {name} has no derivative, since its extra vectors are arbitrary; pass "
            "full_matrices=False to svd, or mode='reduced' to qr"
        )


@forward_rule(p.qr)
def _qr_jvp(
    primals: list[Array], tangents: list[Array], results: Any, full: bool
) -> tuple[Array, Array]:
    _require_thin("qr", primals[0], full)
    q, r = results
    rank = shape_of(q)[-1]

    def leading(x: Array) -> Array:
        return conform(x, (*shape_of(x)[:-1], rank))

    scaled = swap(bind(p.solve, swap(leading(r)), swap(leading(tangents[0]))))
    inner = swap(q) @ scaled
    lower = where(_offsets(inner) > 0, inner, 0)
    rotation = lower - swap(lower)
    return q @ (rotation - inner) + scaled, swap(q) @ tangents[0] - rotation @ r


@forward_rule(p.svd)
def _svd_jvp(
    primals: list[Array], tangents: list[Array], results: Any, full: bool
) -> tuple[Array, Array, Array]:
    _require_thin("svd", primals[0], full)
    [tangent], (u, values, vh) = tangents, results
    v, row, column = swap(vh), values[..., None, :], values[..., :, None]
    right, left = tangent @ v, swap(tangent) @ u
    inner, gaps = swap(u) @ right, _inverse_gaps(values * values)
    of_u = u @ (gaps * (inner * row + swap(inner * row)))
    of_v = v @ (gaps * (column * inner + swap(column * inner)))
    # The longer side's vectors can also turn out of the space that they span.
    rows, columns = shape_of(tangent)[-2:]
    if not decide(columns - rows, ">="):
        of_u = of_u + (right - u @ inner) / row
    if not decide(rows - columns, ">="):
        of_v = of_v + (left - v @ swap(inner)) / row
    return of_u, sum_over(u * right, (-2,)), swap(of_v)


@forward_rule(p.svdvals)
def _svdvals_jvp(primals: list[Array], tangents: list[Array], values: Array) -> Array:
    _require_real("svdvals", primals[0])
    u, _, vh = bind(p.svd, primals[0], full=False)
    return sum_over(u * (tangents[0] @ swap(vh)), (-2,))


define_linear(p.fft, p.rfft, p.irfft)
transpose_rule(p.fft)(lambda c, operands, inverse: [bind(p.fft, c, inverse=inverse)])


@transpose_rule(p.rfft)
def _rfft_transpose(cotangent: Array, operands: list[Spec]) -> list[Array]:
    padded = pad_axis(cotangent, -1, 0, operands[0].shape[-1] - shape_of(cotangent)[-1])
    return [bind(p.real, bind(p.fft, padded, inverse=False))]


@transpose_rule(p.irfft)
def _irfft_transpose(cotangent: Array, operands: list[Spec], size: Size) -> list[Array]:
    spectrum = bind(p.conjugate, bind(p.rfft, cotangent))
    frequency = bind(p.iota, size=shape_of(spectrum)[-1])
    # All but the lowest and the highest frequency stand for their negatives too.
    return [where((frequency == 0) | (2 * frequency == symbolic(size)), spectrum, 2 * spectrum)]


define_stacked(p.inv, p.cholesky, p.det, p.slogdet, p.eigh, p.eigvalsh, p.eig, p.eigvals)
define_stacked(p.qr, p.svd, p.svdvals, p.fft, p.rfft, p.irfft)


@vmap_rule(p.solve)
def _solve_vmap(operands: list[Array], batched: list[bool]) -> Array:
    if batched[0]:
        return bind(p.solve, *all_batched(operands, batched))
    # The batch joins the right-hand sides, so that the matrix is factored once.
    size, *rest, columns = shape_of(operands[1])
    sides = reshape(move_axis(operands[1], 0, -2), (*rest, size * columns))
    return move_axis(reshape(bind(p.solve, operands[0], sides), (*rest, size, columns)), -2, 0)
