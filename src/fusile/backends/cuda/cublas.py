"""Matrix products by cuBLAS, at the full precision of their dtype."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

from fusile.backends.cuda import memory
from fusile.ir import DType, dtypes
from fusile.ir.extras import require
from fusile.runtime.devices import NoDeviceError

# cuBLAS's numbers for each dtype, and for the one that its sums run in.
_TYPES = {"float16": (2, 68), "bfloat16": (14, 68), "float32": (0, 68), "float64": (1, 70)}
# Neither TF32 nor partial sums in 16 bits.
_EXACT_MATH = 16
_DEFAULT_ALGORITHM = -1
_ALLOCATION_FAILED = (1, 3)
_WORKSPACE_BYTES = 32 << 20
_MATRICES = (c_void_p, c_int, c_int64, c_int64)
_SIGNATURES = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetMathMode": (c_void_p, c_int),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx_64": (
        *(c_void_p, c_int, c_int, c_int64, c_int64, c_int64),
        *(c_void_p, *_MATRICES, *_MATRICES, c_void_p, *_MATRICES, c_int64, c_int, c_int),
    ),
}


class Matrices(NamedTuple):
    """A batch of matrices in a buffer, in elements. ``pitch`` parts rows, or else columns."""

    offset: Any
    is_transposed: bool
    pitch: Any
    batch_stride: Any


class Handle:
    """Used only inside a ``with`` block on the GPU."""

    def __init__(self) -> None:
        finder = require("cuda.pathfinder", "cuda")
        try:
            self._library = ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
        except (RuntimeError, OSError) as error:
            raise NoDeviceError(
                "products on the GPU need cuBLAS; install it with: pip install 'fusile[cuda]'"
            ) from error
        for name, signature in _SIGNATURES.items():
            getattr(self._library, name).argtypes = signature
        # With a workspace of its own it allocates nothing, as it must not in a CUDA graph.
        self._workspace = memory.allocate((_WORKSPACE_BYTES,), dtypes.uint8)
        self._handle, self._stream = c_void_p(), -1
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._call("cublasSetMathMode", self._handle, _EXACT_MATH)

    def _call(self, name: str, *arguments: Any) -> None:
        if (status := getattr(self._library, name)(*arguments)) in _ALLOCATION_FAILED:
            raise MemoryError("cuBLAS found too little free memory on the GPU; free some arrays")
        if status:
            raise RuntimeError(f"{name} failed with status {status}")

    def multiply(
        self,
        dtype: DType,
        sizes: tuple[int, ...],
        operands: list[Matrices],
        addresses: list[int],
        stream: int,
    ) -> None:
        """Launch a product. ``sizes`` are its batch, rows, columns and depth."""
        if stream != self._stream:
            self._call("cublasSetStream_v2", self._handle, stream)
            self._call(
                "cublasSetWorkspace_v2", self._handle, self._workspace.address, _WORKSPACE_BYTES
            )
            self._stream = stream
        (batch, rows, columns, depth), (kind, sums) = sizes, _TYPES[dtypes.name(dtype)]
        one, zero = map(ctypes.c_double if dtype.itemsize == 8 else ctypes.c_float, (1, 0))
        left, right, result = (
            (address + x.offset * dtype.itemsize, kind, max(x.pitch, 1), x.batch_stride)
            for address, x in zip(addresses, operands)
        )
        # cuBLAS thinks in columns, so it is asked for the transpose: right times left.
        self._call(
            "cublasGemmStridedBatchedEx_64",
            *(self._handle, operands[1].is_transposed, operands[0].is_transposed),
            *(columns, rows, depth, ctypes.byref(one), *right, *left, ctypes.byref(zero), *result),
            *(batch, sums, _DEFAULT_ALGORITHM),
        )


@functools.cache
def handle() -> Handle:
    """The process's connection to cuBLAS."""
    return Handle()
