"""NumPy rules for factorisations and solvers."""

from __future__ import annotations

import numpy as np

from fusile.backends.numpy.register import computes
from fusile.ir import primitives as p

computes(p.solve)(np.linalg.solve)
computes(p.inv)(np.linalg.inv)
computes(p.cholesky)(np.linalg.cholesky)
computes(p.det)(np.linalg.det)
computes(p.slogdet)(np.linalg.slogdet)
computes(p.eigvalsh)(np.linalg.eigvalsh)
computes(p.eigh)(np.linalg.eigh)
computes(p.eigvals)(lambda x: _as_complex(np.linalg.eigvals(x)))
computes(p.eig)(lambda x: tuple(map(_as_complex, np.linalg.eig(x))))
computes(p.qr)(lambda x, full: np.linalg.qr(x, "complete" if full else "reduced"))
computes(p.svdvals)(np.linalg.svdvals)
computes(p.svd)(lambda x, full: np.linalg.svd(x, full))


def _as_complex(x: np.ndarray) -> np.ndarray:
    """NumPy makes a result real when it can, but a type may not depend on the data."""
    return x.astype(np.result_type(x.dtype, np.complex64), copy=False)
