"""The array namespace."""

from fusile.ops.einsum import einsum
from fusile.ops.linear_algebra import matmul, matrix_transpose, tensordot, vecdot

__all__ = ["einsum", "matmul", "matrix_transpose", "tensordot", "vecdot"]
