"""Matrix products and linear algebra."""

from __future__ import annotations

from fusile import ops as xp
from fusile.lazy.array import Array
from fusile.onnx.ops.common import widened
from fusile.onnx.table import lowers
from fusile.ops.factorizations import det
from fusile.ops.operands import cast


@lowers("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return a @ b


def _transposed(x: Array, wanted: int) -> Array:
    return x.mT if wanted and x.ndim > 1 else x


@lowers("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = _transposed(a, transA) @ _transposed(b, transB)
    y = y if alpha == 1 else y * alpha
    if c is not None and beta != 0:
        y = y + (c if beta == 1 else c * beta)
    return cast(y, a.dtype)


@lowers("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    a = xp.moveaxis(a, 0, -2) if transBatchA else a
    b = xp.moveaxis(b, 0, -2) if transBatchB else b
    return gemm(a, b, alpha=alpha, transA=transA, transB=transB)


@lowers("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    return cast(xp.einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@lowers("Det")
def determinant(x: Array) -> Array:
    return cast(det(widened(x)), x.dtype)
