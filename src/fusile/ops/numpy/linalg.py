"""Products, ``numpy.linalg`` and ``numpy.fft``, under NumPy's own signatures."""

from __future__ import annotations

import itertools
import math
import string
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.lazy.array import Array
from fusile.ops import factorizations, fourier, linear_algebra, norms
from fusile.ops.arguments import finished
from fusile.ops.factorizations import adjoint
from fusile.ops.manipulation import flattened
from fusile.ops.numpy.registry import NotCoveredError, axes_of, implements, inexact, only_default
from fusile.ops.numpy.shapes import at_least
from fusile.ops.operands import as_array

_AS_IN_THE_STANDARD = {
    factorizations: "cholesky det eig eigvals inv slogdet solve svdvals",
    linear_algebra: "matmul matrix_transpose tensordot vecdot",
    norms: "cross diagonal matrix_norm outer trace vector_norm",
}
for _module, _names in _AS_IN_THE_STANDARD.items():
    for _name in _names.split():
        implements(getattr(np.linalg, _name), arrays=0)(getattr(_module, _name))

implements(np.dot, arrays=0)(linear_algebra.dot)
implements(np.tensordot, arrays=0)(linear_algebra.tensordot)
implements(np.einsum, arrays=0)(xp.einsum)
implements(np.vdot, arrays=2)(lambda a, b: xp.vecdot(flattened(a), flattened(b)))
implements(np.outer, arrays=2)(lambda a, b: norms.outer(flattened(a), flattened(b)))
implements(np.linalg.matrix_power)(lambda a, n: factorizations.matrix_power(a, n))


@implements(np.inner, arrays=2)
def _inner(a: Array, b: Array) -> Array:
    return finished(xp.tensordot(a, b, axes=(-1, -1) if a.ndim and b.ndim else 0))


@implements(np.kron, arrays=2)
def _kron(a: Array, b: Array) -> Array:
    a, b = at_least(a, b.ndim), at_least(b, a.ndim)
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return xp.reshape(blocks, tuple(m * n for m, n in zip(a.shape, b.shape)))


@implements(np.cross, arrays=2)
def _cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Array:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = xp.moveaxis(a, axisa, -1), xp.moveaxis(b, axisb, -1)
    if a.shape[-1] == 2 and b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    a, b = (
        xp.concat([x, xp.zeros_like(x[..., :1])], axis=-1) if x.shape[-1] == 2 else x
        for x in (a, b)
    )
    return xp.moveaxis(norms.cross(a, b), -1, axisc)


@implements(np.linalg.multi_dot, arrays=0)
def _multi_dot(arrays: Any) -> Array:
    arrays, letters = [as_array(x) for x in arrays], string.ascii_letters
    if not 2 < len(arrays) < len(letters):
        if len(arrays) == 2:
            return linear_algebra.dot(*arrays)
        raise NotCoveredError(f"{len(arrays)} arrays")
    labels = [letters[i : i + 2] for i in range(len(arrays))]
    labels[0], labels[-1] = labels[0][-arrays[0].ndim :], labels[-1][: arrays[-1].ndim]
    for left, right in itertools.pairwise(arrays):
        if left.shape[-1] != right.shape[0]:
            raise ValueError(f"multi_dot: the shapes {left.shape} and {right.shape} do not match")
    return xp.einsum(f"{','.join(labels)}->{labels[0][:-1]}{labels[-1][1:]}", *arrays)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = axes_of(x, axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return norms.vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm works over one axis or two, not over {len(axes)}")
    result = norms.matrix_norm(xp.moveaxis(x, axes, (-2, -1)), ord=ord, keepdims=keepdims)
    return xp.moveaxis(result, (-2, -1), axes) if keepdims else result


def _lower(a: Array, triangle: str) -> Array:
    """Hermitian matrices with the given triangle in the lower place."""
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    return a if triangle.upper() == "L" else adjoint(a)


implements(np.linalg.eigh)(lambda a, UPLO="L": factorizations.eigh(_lower(a, UPLO)))
implements(np.linalg.eigvalsh)(lambda a, UPLO="L": factorizations.eigvalsh(_lower(a, UPLO)))


@implements(np.linalg.qr)
def _qr(a: Array, mode: str = "reduced") -> Any:
    only_default(mode=(mode, "reduced", "complete", "r"))
    return factorizations.qr(a).R if mode == "r" else factorizations.qr(a, mode=mode)


@implements(np.linalg.svd)
def _svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = _filled_in(a) if hermitian else a
    if not compute_uv:
        return factorizations.svdvals(a)
    return factorizations.svd(a, full_matrices=full_matrices)


def _filled_in(a: Array) -> Array:
    """The Hermitian matrices that the lower triangles stand for."""
    return xp.tril(a) + adjoint(xp.tril(a, k=-1))


@implements(np.linalg.pinv)
def _pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Array:
    a = _filled_in(a) if hermitian else a
    return factorizations.pinv(a, rtol=rtol if rcond is None else rcond)


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    matrices = _filled_in(A) if hermitian else at_least(A, 2)
    if tol is None:
        return factorizations.matrix_rank(matrices, rtol=rtol)
    if rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, but not both")
    return xp.count_nonzero(factorizations.svdvals(matrices) > as_array(tol)[..., None], axis=-1)


@implements(np.linalg.cond)
def _cond(x: Array, p: Any = None) -> Array:
    only_default(p=(p, None, 2, -2))
    values = factorizations.svdvals(x)
    ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return finished(xp.where(xp.isnan(ratio), math.inf, ratio))


@implements(np.linalg.lstsq, arrays=2)
def _lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, Array, Array, Array]:
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise np.linalg.LinAlgError(f"lstsq: the shapes {a.shape} and {b.shape} do not match")
    a, b = linear_algebra.promoted("lstsq", inexact(a), inexact(b))
    left, values, right = factorizations.svd(a, full_matrices=False)
    if rcond is not None and rcond < 0:
        rcond = factorizations.precision(a.dtype)
    kept = factorizations.significant(values, a, rcond)
    columns = b if b.ndim == 2 else b[:, None]
    solution = adjoint(right) @ (xp.where(kept, 1 / values, 0)[:, None] * (adjoint(left) @ columns))
    rank = xp.sum(kept, dtype=xp.int32)
    # NumPy gives residuals only for a tall matrix of full rank, and else none at all.
    residuals = xp.sum(abs(columns - a @ solution) ** 2, axis=0)
    has_residuals = (rank == a.shape[1]) & (rank < a.shape[0])
    residuals = residuals[xp.broadcast_to(has_residuals, residuals.shape)]
    return solution if b.ndim == 2 else solution[:, 0], residuals, rank, values


@implements(np.polyfit, arrays=2)
def _polyfit(x: Array, y: Array, deg: int, rcond: Any = None, *, w: Any = None) -> Array:
    if x.ndim != 1 or deg < 0:
        raise ValueError("polyfit takes a 1-d x and a degree that is not negative")
    design = np.vander(x, int(deg) + 1) + 0.0
    if w is not None:
        design, y = design * as_array(w)[:, None], y * as_array(w)[(..., *[None] * (y.ndim - 1))]
    scale = norms.vector_norm(design, axis=0)
    rcond = x.shape[0] * factorizations.precision(inexact(x).dtype) if rcond is None else rcond
    coefficients = factorizations.pinv(design / scale, rtol=rcond) @ y
    return coefficients / scale[(..., *[None] * (y.ndim - 1))]


def _register_transform(name: str) -> None:
    transform = getattr(fourier, name)
    implements(getattr(np.fft, name))(
        lambda a, n=None, axis=-1, norm=None: transform(a, n=n, axis=axis, norm=norm)
    )


def _register_transforms(name: str) -> None:
    transform = getattr(fourier, f"{name}n")
    for suffix, default in (("n", None), ("2", (-2, -1))):
        implements(getattr(np.fft, name + suffix))(
            lambda a, s=None, axes=default, norm=None: transform(a, s=s, axes=axes, norm=norm)
        )


for _name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _register_transform(_name)
for _name in ("fft", "ifft", "rfft", "irfft"):
    _register_transforms(_name)
implements(np.fft.fftshift)(lambda x, axes=None: fourier.fftshift(x, axes=axes))
implements(np.fft.ifftshift)(lambda x, axes=None: fourier.ifftshift(x, axes=axes))
implements(np.fft.fftfreq, arrays=0)(lambda n, d=1.0: fourier.fftfreq(n, d=d))
implements(np.fft.rfftfreq, arrays=0)(lambda n, d=1.0: fourier.rfftfreq(n, d=d))
