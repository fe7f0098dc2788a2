"""Linear algebra on stacks of matrices, as the Array API standard defines it.

Products and norms are compiled. Factorisations run in NumPy's LAPACK, and count as fallbacks.
"""

from numpy.linalg import LinAlgError

from fusile.ops.factorizations import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from fusile.ops.linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from fusile.ops.norms import cross, diagonal, matrix_norm, outer, trace, vector_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
