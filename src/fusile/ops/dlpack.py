"""Sharing memory with other libraries through DLPack, on the CPU and on the GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.ir import primitives as p
from fusile.lazy.array import Array, bind, read, view, wrap
from fusile.lazy.concrete import eval, stored_data, to_numpy
from fusile.lazy.placing import data_for
from fusile.lazy.values import Borrowed, context, leaf
from fusile.ops.conversion import asarray
from fusile.ops.creation import arange, zeros
from fusile.ops.data_types import copy_of
from fusile.ops.devices import checked_device, placed
from fusile.runtime.backend import BACKENDS
from fusile.runtime.devices import DLPACK_TYPES, GPU, HOST, DeviceArray, fits_a_device
from fusile.runtime.locks import fork_safe_import

__all__ = ["from_dlpack"]


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array on the memory of another library's, on the CPU or the GPU.

    The memory is shared unless ``copy`` is true, ``device`` is another one, or it is on the GPU and
    not in row-major order.
    """
    checked_device("from_dlpack", device)
    kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (None, 0)
    source = GPU if kind == DLPACK_TYPES[GPU] else HOST
    if copy is False and device not in (None, source):
        raise ValueError(f"from_dlpack: moving to {device!r} needs a copy, but copy is False")
    if type(x) is Array:
        result = view(x, p.reshape, shape=x._spec.shape)
    elif source == GPU:
        result = _from_gpu(x, number, may_copy=copy is not False)
    else:
        data = np.from_dlpack(x, copy=False) if copy is False else np.from_dlpack(x)
        result = asarray(data, copy=bool(copy))
    return placed("from_dlpack", copy_of(result) if copy else result, device)


def _from_gpu(x: Any, number: int, may_copy: bool) -> Array:
    checked_device("from_dlpack", GPU)
    if number != 0:
        raise BufferError(
            f"from_dlpack: the array is on GPU {number}, and fusile uses only GPU 0; move it "
            "there, or choose that GPU with CUDA_VISIBLE_DEVICES"
        )
    memory, layout = fork_safe_import("fusile.backends.cuda.dlpack").borrow(x)
    array = wrap(leaf(memory, Borrowed, GPU))
    array._shared = memory
    if layout is None:
        return array
    if not may_copy:
        raise ValueError("from_dlpack: a GPU array with gaps or moved axes needs a copy")
    shape, strides, first = layout
    places = zeros((), np.int64) + first
    for size, stride in zip(shape, strides):
        places = places[..., None] + arange(size) * stride
    result = bind(p.gather, array, places, axes=(0,))
    del places  # Or it would be stored.
    eval(result)
    return result


def to_dlpack(x: Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """``x.__dlpack__()``."""
    # Older versions cannot mark memory as read-only, so it is only shared on request.
    is_old = max_version is None or max_version[0] < 1
    must_copy = copy or (is_old and copy is None)
    if x.device == GPU and context.trace is None:
        if dl_device is None or tuple(dl_device) == x.__dlpack_device__():
            data = _on_gpu(x, may_copy=copy is not False)
            shown = data.copy() if must_copy else data
            return shown.export(stream, max_version, writable=must_copy or is_old)
        if copy is False:
            raise BufferError("an array on the GPU can only be given to another device as a copy")
        must_copy, stream = True, None
    host = to_numpy(x, drops_gradient=True)
    if must_copy:
        host, copy = host.copy(), True
    elif is_old and context.trace is None:
        host = stored_data(x)
    return host.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def _on_gpu(x: Array, may_copy: bool) -> DeviceArray:
    if not fits_a_device(x.dtype):
        raise BufferError(f"DLPack has no type for {x._spec}")
    if x._steps and not may_copy:
        raise BufferError("a view of an array on the GPU can only be exported as a copy")
    eval(whole := wrap(read(x)))
    data = data_for(BACKENDS[GPU], read(whole))
    return data if isinstance(data, DeviceArray) else BACKENDS[GPU].upload(data)
