"""NumPy's FFT in single precision.

An unscaled transform passes the factor 1 as a Python integer, which makes NumPy cast float32 to
float64 and back. Its own loops are five times as fast, but only a private module offers them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.ir import Primitive, dtypes
from fusile.ir import primitives as p


def single_precision_loop(
    primitive: Primitive, x: np.ndarray, params: dict[str, Any]
) -> Callable[..., np.ndarray] | None:
    """The function for rows like these, if they hold float32 and NumPy still has that loop."""
    length, dtype = x.shape[-1], dtypes.complex64
    if primitive is p.fft:
        name = "ifft" if params["inverse"] else "fft"
    elif primitive is p.rfft:
        name, length = "rfft_n_odd" if length % 2 else "rfft_n_even", length // 2 + 1
    else:
        name, length, dtype = "irfft", params["size"], dtypes.float32
    loop = getattr(getattr(np.fft, "_pocketfft_umath", None), name, None)
    if x.dtype not in (dtypes.float32, dtypes.complex64) or not isinstance(loop, np.ufunc):
        return None
    return lambda rows: loop(rows, np.float32(1), out=np.empty((*rows.shape[:-1], length), dtype))
