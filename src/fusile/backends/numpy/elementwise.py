"""NumPy rules for the elementwise primitives."""

from __future__ import annotations

import math
import warnings

import numpy as np

from fusile.backends.numpy.register import computes
from fusile.ir import DType, dtypes
from fusile.ir import primitives as p
from fusile.ir.primitive import PRIMITIVES

for _name, _primitive in PRIMITIVES.items():
    if _primitive.family == "elementwise" and isinstance(getattr(np, _name, None), np.ufunc):
        computes(_primitive)(getattr(np, _name))

computes(p.real)(np.real)
computes(p.imag)(np.imag)
computes(p.select)(np.where)
computes(p.stop_gradient)(lambda x: x)
computes(p.barrier)(lambda x: x)
computes(p.bitcast)(lambda x, dtype: x.view(dtype))


@computes(p.convert)
def _convert(x: np.ndarray, dtype: DType) -> np.ndarray:
    if x.dtype.kind == "c" and dtype.kind not in "cbT":
        x = x.real
    if dtype.kind == "O":
        return x.astype(np.int64).astype(object)
    if {x.dtype.kind, dtype.kind} in ({"V", "T"}, {"V", "O"}):
        x = x.astype(np.float32)  # bfloat16 has no direct casts to or from these.
    if x.dtype.kind != "T":
        return x.astype(dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return x.astype(dtype)


@computes(p.erf)
def _erf(x: np.ndarray) -> np.ndarray:
    exact = map(math.erf, x.astype(np.float64).ravel().tolist())
    return np.fromiter(exact, np.float64, x.size).reshape(x.shape).astype(x.dtype)


@computes(p.sigmoid)
def _sigmoid(x: np.ndarray) -> np.ndarray:
    wide = x.astype(np.float64)
    small = np.exp(-np.abs(wide))
    return (np.where(wide >= 0, 1, small) / (1 + small)).astype(x.dtype)


@computes(p.trunc_divide)
def _trunc_divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.floor_divide(np.subtract(x, np.fmod(x, y)), y)


@computes(p.make_complex)
def _make_complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    result = np.empty(real.shape, np.complex128 if real.dtype == dtypes.float64 else np.complex64)
    result.real, result.imag = real, imaginary
    return result
