"""Factorisations and solvers, on stacks of matrices in the last two axes. LAPACK computes them."""

from __future__ import annotations

from fusile.dims import Shape, Size, arithmetic
from fusile.ir import dtypes
from fusile.ir.primitive import ill_typed, primitive
from fusile.ir.spec import Spec, make_spec

LAPACK_DTYPES = (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)


def _matrices(name: str, x: Spec) -> tuple[Shape, Size, Size]:
    """The leading axes, the rows and the columns."""
    if x.ndim < 2 or x.dtype not in LAPACK_DTYPES:
        raise ill_typed(name, "it takes matrices of 32-bit or 64-bit floats, real or complex", x)
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _square(name: str, x: Spec) -> tuple[Shape, Size]:
    batch, rows, columns = _matrices(name, x)
    if rows != columns:
        raise ill_typed(name, "the matrices must be square", x)
    return batch, rows


def _kept_sizes(name: str, x: Spec, full: bool) -> tuple[Size, Size]:
    """The inner sizes of the left and the right factor."""
    _, rows, columns = _matrices(name, x)
    if type(full) is not bool:
        raise ill_typed(name, f"full must be True or False, not {full!r}", x)
    return (rows, columns) if full else (arithmetic.minimum(rows, columns),) * 2


@primitive(may_fail=True)
def solve(a: Spec, b: Spec) -> Spec:
    """The ``x`` with ``a @ x == b``, for ``a[..., n, n]`` and ``b[..., n, k]``."""
    batch, size = _square("solve", a)
    if b.shape[:-1] != (*batch, size) or a.dtype != b.dtype:
        raise ill_typed("solve", "they must be [..., n, n] and [..., n, k] of a dtype", a, b)
    return b


@primitive(may_fail=True)
def inv(x: Spec) -> Spec:
    """The inverse."""
    _square("inv", x)
    return x


@primitive(may_fail=True)
def cholesky(x: Spec) -> Spec:
    """The lower triangular factor. Only the operand's lower triangle is read."""
    _square("cholesky", x)
    return x


@primitive(may_fail=True)
def det(x: Spec) -> Spec:
    """The determinant."""
    return make_spec(_square("det", x)[0], x.dtype)


@primitive(may_fail=True)
def slogdet(x: Spec) -> tuple[Spec, Spec]:
    """The determinant's sign, and the logarithm of its magnitude."""
    batch, _ = _square("slogdet", x)
    return make_spec(batch, x.dtype), make_spec(batch, dtypes.real_part(x.dtype))


@primitive(may_fail=True)
def eigvalsh(x: Spec) -> Spec:
    """The rising eigenvalues of a Hermitian matrix, given by its lower triangle."""
    batch, size = _square("eigvalsh", x)
    return make_spec((*batch, size), dtypes.real_part(x.dtype))


@primitive(may_fail=True)
def eigh(x: Spec) -> tuple[Spec, Spec]:
    """As `eigvalsh`, and then the eigenvectors as columns."""
    _square("eigh", x)
    return eigvalsh.type_rule(x), x


@primitive(may_fail=True)
def eigvals(x: Spec) -> Spec:
    """The eigenvalues of any square matrix. They are always complex."""
    batch, size = _square("eigvals", x)
    is_single = dtypes.real_part(x.dtype) == dtypes.float32
    return make_spec((*batch, size), dtypes.complex64 if is_single else dtypes.complex128)


@primitive(may_fail=True)
def eig(x: Spec) -> tuple[Spec, Spec]:
    """As `eigvals`, and then the eigenvectors as columns."""
    _square("eig", x)
    values = eigvals.type_rule(x)
    return values, make_spec(x.shape, values.dtype)


@primitive(may_fail=True)
def qr(x: Spec, *, full: bool) -> tuple[Spec, Spec]:
    """An orthonormal factor, which is square if ``full``, and an upper triangular one."""
    batch, rows, columns = _matrices("qr", x)
    inner, _ = _kept_sizes("qr", x, full)
    return make_spec((*batch, rows, inner), x.dtype), make_spec((*batch, inner, columns), x.dtype)


@primitive(may_fail=True)
def svdvals(x: Spec) -> Spec:
    """The falling singular values."""
    batch, rows, columns = _matrices("svdvals", x)
    return make_spec((*batch, arithmetic.minimum(rows, columns)), dtypes.real_part(x.dtype))


@primitive(may_fail=True)
def svd(x: Spec, *, full: bool) -> tuple[Spec, Spec, Spec]:
    """The left vectors as columns, the singular values, and the right vectors as rows."""
    batch, rows, columns = _matrices("svd", x)
    left, right = _kept_sizes("svd", x, full)
    return (
        make_spec((*batch, rows, left), x.dtype),
        svdvals.type_rule(x),
        make_spec((*batch, right, columns), x.dtype),
    )
