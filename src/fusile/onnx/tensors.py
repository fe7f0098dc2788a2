"""ONNX's element types, and its stored tensors as NumPy arrays."""

from __future__ import annotations

import functools
import math
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from fusile.ir import DType, dtypes
from fusile.locks import fork_safe_import
from fusile.onnx.errors import ModelError, UnsupportedError
from fusile.onnx.messages import protos

_HUB_SNAPSHOTS, _HUB_BLOBS = "snapshots", "blobs"
_USUAL_DTYPES = {
    protos.TensorProto.FLOAT: dtypes.float32,
    protos.TensorProto.DOUBLE: dtypes.float64,
    protos.TensorProto.STRING: dtypes.string,
    **{
        protos.TensorProto.DataType.Value(dtype.name.upper()): dtype
        for dtype in dtypes.NUMBERS
        if dtype.kind in "biu" or dtype == dtypes.float16
    },
}
# Where a tensor without raw bytes has its numbers, for the dtypes that need no unpacking.
_NUMBER_FIELDS = {
    dtypes.float32: "float_data",
    dtypes.int64: "int64_data",
    **dict.fromkeys((dtypes.int32, dtypes.int8, dtypes.uint8), "int32_data"),
}


@functools.cache
def stored_dtype(code: int) -> DType:
    """The NumPy dtype for one of ONNX's type codes, whether or not fusile computes with it."""
    if code in _USUAL_DTYPES:
        return _USUAL_DTYPES[code]
    helper = fork_safe_import("onnx").helper
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise UnsupportedError(f"fusile does not support the ONNX dtype number {code}") from None


@functools.cache
def is_supported(dtype: DType) -> bool:
    """Whether fusile has this dtype. It has no floats under 16 bits or integers under 8."""
    return dtype in (*dtypes.NUMBERS, dtypes.string) or dtypes.is_bfloat16(dtype)


def supported(dtype: DType) -> DType:
    """The dtype itself, or an error that names it."""
    if not is_supported(dtype):
        raise UnsupportedError(f"fusile does not support the dtype {dtype}")
    return dtype


def dtype_for(code: int) -> DType:
    """The fusile dtype for one of ONNX's type codes."""
    return supported(stored_dtype(code))


def code_for(dtype: DType) -> int:
    """ONNX's type code for a dtype."""
    helper = fork_safe_import("onnx").helper
    return (
        protos.TensorProto.STRING if dtype.kind == "T" else helper.np_dtype_to_tensor_dtype(dtype)
    )


class TensorReader:
    """Turns the tensors of one model into read-only arrays. External data is mapped, not read."""

    def __init__(
        self, folder: Path | None = None, contents: dict[str, np.ndarray] | None = None
    ) -> None:
        self._folder = folder
        # The bytes that were left out of the main graph's initializers.
        self.contents = contents or {}
        self._maps: dict[str, mmap.mmap | bytes] = {}

    def read(self, tensor: protos.TensorProto, data: Any = None) -> np.ndarray:
        """The contents of a dense tensor. ``data`` holds its bytes if it does not."""
        dtype, shape = stored_dtype(tensor.data_type), tuple(tensor.dims)
        is_external = tensor.data_location == protos.TensorProto.EXTERNAL
        is_apart = is_external or data is not None
        if data is None:
            data = self._external(tensor) if is_external else tensor.raw_data
        try:
            if min(shape, default=0) < 0:
                raise ValueError(f"its shape is {shape}")
            if len(data) and is_supported(dtype):
                count = math.prod(shape) if is_external else -1
                array = np.frombuffer(data, dtype, count).reshape(shape)
            elif dtype in _NUMBER_FIELDS and not is_apart:
                array = np.array(getattr(tensor, _NUMBER_FIELDS[dtype])[:], dtype).reshape(shape)
            else:
                numpy_helper = fork_safe_import("onnx").numpy_helper
                if is_apart:
                    tensor = protos.TensorProto(
                        name=tensor.name, data_type=tensor.data_type, dims=shape
                    )
                    tensor.raw_data = bytes(data)
                array = numpy_helper.to_array(tensor).astype(dtype, copy=False)
        except (ValueError, TypeError, OverflowError) as error:
            raise ModelError(f"the tensor {tensor.name!r} is damaged: {error}") from None
        if not array.flags.aligned:
            array = array.copy()
        array.flags.writeable = False
        return array

    def read_sparse(self, tensor: protos.SparseTensorProto) -> np.ndarray:
        """The contents of a sparse tensor, with its zeros written out."""
        values, indices = self.read(tensor.values), self.read(tensor.indices)
        try:
            array = np.zeros(tuple(tensor.dims), values.dtype)
            if indices.ndim == 1:
                array.reshape(-1)[indices] = values
            else:
                array[tuple(indices.T)] = values
        except (ValueError, IndexError) as error:
            raise ModelError(f"the tensor {tensor.values.name!r} is damaged: {error}") from None
        array.flags.writeable = False
        return array

    def _external(self, tensor: protos.TensorProto) -> memoryview:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = str(entries.get("location", ""))
        if location not in self._maps:
            with self._locate(location).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                self._maps[location] = (
                    mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
                )
        data = memoryview(self._maps[location])
        if data[:23] == b"version https://git-lfs":
            raise ModelError(
                f"the external data {location!r} is a Git LFS pointer; "
                "fetch the real file with `git lfs pull`"
            )
        offset, length = entries.get("offset", "0"), entries.get("length", "0")
        if not (offset.isdecimal() and length.isdecimal()):
            raise ModelError(f"the tensor {tensor.name!r} has a bad offset or length")
        end = int(offset) + int(length)
        if end > len(data):
            raise ModelError(
                f"the external data {location!r} is truncated: it has {len(data)} bytes, "
                f"and the tensor {tensor.name!r} ends at {end}; download it again"
            )
        return data[int(offset) : end if int(length) else None]

    def _locate(self, location: str) -> Path:
        if self._folder is None:
            raise ModelError(
                f"the model keeps data in the file {location!r}; load it by its path, "
                "so that this file can be found beside it"
            )
        folder = self._folder.resolve()
        named = Path(os.path.normpath(folder / location))
        if "\0" in location or not named.is_relative_to(folder) or not _may_read(named, folder):
            raise ModelError(
                f"the external data {location!r} lies outside the model's folder, "
                "so it is not read; keep it beside the model"
            )
        if not named.is_file():
            raise ModelError(
                f"the external data {location!r} is missing; put that file beside the model"
            )
        return named


def _may_read(path: Path, folder: Path) -> bool:
    """Whether a path stays in the folder once its links are followed."""
    target = Path(os.path.realpath(path))
    # In Hugging Face's cache, every file of a repository is a link into that repository's blobs.
    blobs = [above.parent / _HUB_BLOBS for above in folder.parents if above.name == _HUB_SNAPSHOTS]
    return target.is_relative_to(folder) or target.parent in blobs
