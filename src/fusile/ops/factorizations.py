"""Factorisations, solvers and what follows from them. LAPACK does the heavy part."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from fusile import dims
from fusile import ops as xp
from fusile.ir import DType, Primitive, dtypes, primitives
from fusile.lazy.array import Array, bind, read, spec_of, wrap
from fusile.ops.arguments import finished
from fusile.ops.linear_algebra import matmul, matrix_transpose, promoted, reshaped
from fusile.ops.operands import as_array, broadcast, cast, conform, merge_shapes, same_size


class EigResult(NamedTuple):
    """Eigenvalues, and the eigenvectors as columns."""

    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    """An orthonormal and an upper triangular factor."""

    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    """A determinant's sign, and the logarithm of its magnitude."""

    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    """Left singular vectors as columns, singular values, and right singular vectors as rows."""

    U: Array
    S: Array
    Vh: Array


def _matrices(name: str, x: Any, square: bool = False) -> Array:
    """A stack of matrices of floats."""
    [x] = promoted(name, x)
    if x.ndim < 2:
        raise LinAlgError(f"{name} of {spec_of(x)}: it needs two axes or more")
    *batch, rows, columns = spec_of(x).shape
    if square:
        if not same_size(rows, columns):
            raise LinAlgError(f"{name} of {spec_of(x)}: the last two axes must be equally long")
        x = conform(x, (*batch, rows, rows))
    return x if dtypes.kind(x.dtype) in "fc" else cast(x, dtypes.float64)


def _lapack(primitive: Primitive, *operands: Array, **params: Any) -> Any:
    """Apply a primitive. LAPACK has no 16-bit floats, so those are computed in 32 bits."""
    dtype = operands[0].dtype
    if dtypes.is_half(dtype):
        operands = tuple(cast(x, dtypes.float32) for x in operands)

    def finish(x: Array) -> Array:
        return finished(cast(x, dtype) if dtypes.is_half(dtype) and x.dtype.kind == "f" else x)

    results = bind(primitive, *operands, **params)
    return tuple(map(finish, results)) if type(results) is tuple else finish(results)


def adjoint(x: Array) -> Array:
    """The conjugate transpose of each matrix."""
    return matrix_transpose(bind(primitives.conjugate, x) if x.dtype.kind == "c" else x)


def solve(x1: Any, x2: Any, /) -> Array:
    """The ``x`` with ``x1 @ x == x2``. ``x2`` is a vector if it is 1-d, and else matrices.

    A singular matrix raises ``numpy.linalg.LinAlgError`` when the result is computed.

    >>> solve([[2, 0], [0, 4]], [1, 1]).tolist()
    [0.5, 0.25]
    """
    a, b = as_array(x1), as_array(x2)
    described = f"solve of {spec_of(a)} and {spec_of(b)}"
    is_vector = b.ndim == 1
    b = reshaped(b, (*spec_of(b).shape, 1)) if is_vector else b
    a, b = promoted("solve", _matrices("solve", a, square=True), _matrices("solve", b))
    *own_batch, rows, columns = spec_of(b).shape
    size = spec_of(a).shape[-1]
    batch = merge_shapes(spec_of(a).shape[:-2], tuple(own_batch))
    if batch is None or not same_size(size, rows):
        raise ValueError(f"{described}: they must be [..., n, n] and either [n] or [..., n, k]")
    b = broadcast(conform(b, (*own_batch, size, columns)), (*batch, size, columns))
    x = _lapack(primitives.solve, broadcast(a, (*batch, size, size)), b)
    return reshaped(x, (*batch, size)) if is_vector else x


def inv(x: Any, /) -> Array:
    """The inverse of each matrix. To apply an inverse, `solve` is faster and more accurate."""
    return _lapack(primitives.inv, _matrices("inv", x, square=True))


def cholesky(x: Any, /, *, upper: bool = False) -> Array:
    """The lower (or upper) triangular factor of positive definite matrices."""
    x = _matrices("cholesky", x, square=True)
    if upper:
        return adjoint(_lapack(primitives.cholesky, adjoint(x)))
    return _lapack(primitives.cholesky, x)


def det(x: Any, /) -> Array:
    """The determinant of each matrix."""
    return _lapack(primitives.det, _matrices("det", x, square=True))


def slogdet(x: Any, /) -> SlogdetResult:
    """The sign of each determinant and the logarithm of its magnitude, which cannot overflow."""
    return SlogdetResult(*_lapack(primitives.slogdet, _matrices("slogdet", x, square=True)))


def eigh(x: Any, /) -> EigResult:
    """The rising eigenvalues of Hermitian matrices, and their eigenvectors."""
    return EigResult(*_lapack(primitives.eigh, _matrices("eigh", x, square=True)))


def eigvalsh(x: Any, /) -> Array:
    """The rising eigenvalues of Hermitian matrices."""
    return _lapack(primitives.eigvalsh, _matrices("eigvalsh", x, square=True))


def eig(x: Any, /) -> EigResult:
    """The eigenvalues and eigenvectors of square matrices. Both are always complex."""
    return EigResult(*_lapack(primitives.eig, _matrices("eig", x, square=True)))


def eigvals(x: Any, /) -> Array:
    """The eigenvalues of square matrices. They are always complex."""
    return _lapack(primitives.eigvals, _matrices("eigvals", x, square=True))


def qr(x: Any, /, *, mode: str = "reduced") -> QRResult:
    """Factor matrices as ``Q @ R``. With ``mode="complete"``, ``Q`` is square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    return QRResult(*_lapack(primitives.qr, _matrices("qr", x), full=mode == "complete"))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    """The singular value decomposition. With ``full_matrices``, ``U`` and ``Vh`` are square."""
    return SVDResult(*_lapack(primitives.svd, _matrices("svd", x), full=bool(full_matrices)))


def svdvals(x: Any, /) -> Array:
    """The falling singular values of each matrix."""
    return _lapack(primitives.svdvals, _matrices("svdvals", x))


def precision(dtype: DType) -> float:
    """The relative accuracy of a factorisation in this dtype."""
    return float(np.finfo(dtypes.float32 if dtypes.is_half(dtype) else dtype).eps)


def significant(values: Array, x: Array, rtol: Any) -> Array:
    """Which singular values of ``x`` exceed ``rtol`` times the largest."""
    if rtol is None:
        rtol = dims.symbolic(dims.maximum(*spec_of(x).shape[-2:])) * precision(x.dtype)
    elif not isinstance(rtol, int | float):
        rtol = as_array(rtol)[..., None]
    return values > values[..., :1] * rtol


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Array:
    """How many singular values exceed ``rtol`` times the largest; by default, rounding noise."""
    x = _matrices("matrix_rank", x)
    return xp.count_nonzero(significant(svdvals(x), x, rtol), axis=-1)


def pinv(x: Any, /, *, rtol: Any = None) -> Array:
    """The pseudo-inverse, ignoring singular values up to ``rtol`` times the largest."""
    x = _matrices("pinv", x)
    left, values, right = svd(x, full_matrices=False)
    inverted = xp.where(significant(values, x, rtol), 1 / values, 0)
    return matmul(adjoint(right), inverted[..., None] * adjoint(left))


def matrix_power(x: Any, n: int, /) -> Array:
    """Multiply square matrices by themselves ``n`` times; a negative ``n`` inverts them first."""
    x, n = as_array(x), operator.index(n)
    x = conform(x, spec_of(_matrices("matrix_power", x, square=True)).shape)
    if n == 0:
        return wrap(read(broadcast(xp.eye(x.shape[-1], dtype=x.dtype), spec_of(x).shape)))
    x = inv(x) if n < 0 else x
    result = wrap(read(x))
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        if bit == "1":
            result = matmul(result, x)
    return result
