"""DLPack capsules for the GPU's memory.

NumPy writes and reads them, and keeps their memory alive. It is told that the memory is the CPU's,
and never touches it: only the capsule's device, and a dtype that NumPy lacks, are changed here.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fusile.backends.cuda.driver import gpu
from fusile.backends.cuda.memory import CudaArray, allocate
from fusile.ir import dtypes
from fusile.runtime.devices import DLPACK_TYPES, GPU, HOST

_UNSIGNED, _BFLOAT = 1, 4
# What DLPack calls the default stream.
_DEFAULT_STREAM = 1
# A versioned capsule has so many bytes before its tensor.
_HEADER_BYTES = 32
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of DLPack's ``DLTensor``."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_number", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    return _Tensor.from_address(_pointer_of(capsule, name) + _HEADER_BYTES * (b"versioned" in name))


class _Loan:
    """Stands between memory and its user, and so tells when that has let go."""

    def __init__(self, lender: Any) -> None:
        # Either side may still have work under way, in a stream that the other does not wait for.
        gpu().after_death(self, lambda: lender)


def capsule_of(array: CudaArray, stream: Any, max_version: Any, writable: bool) -> Any:
    """A capsule on an array, whose contents are ready for work in the consumer's stream."""
    if stream not in (None, _DEFAULT_STREAM):
        array.wait()
    is_bfloat16 = dtypes.is_bfloat16(array.dtype)
    loan: Any = _Loan(array)
    loan.__array_interface__ = {
        "version": 3,
        "data": (array.address, not (writable and array.flags.writeable)),
        "shape": array.shape,
        "typestr": (dtypes.uint16 if is_bfloat16 else array.dtype).str,
    }
    capsule = np.asarray(loan).__dlpack__(max_version=max_version)
    tensor = _tensor_in(capsule)
    tensor.device_type = DLPACK_TYPES[GPU]
    if is_bfloat16:
        tensor.type_code = _BFLOAT
    return capsule


class _ReadOnly(CudaArray):
    __slots__ = ()
    flags = SimpleNamespace(**{**vars(CudaArray.flags), "writeable": False})


def borrow(producer: Any) -> tuple[CudaArray, tuple[Any, Any, int] | None]:
    """Another library's memory as an array, and None.

    If it is not in row-major order, the array is all the memory that it spans. With that come its
    shape, its strides, and the place of its first element.
    """
    try:
        capsule = producer.__dlpack__(stream=_DEFAULT_STREAM, max_version=(1, 0))
    except TypeError:
        capsule = producer.__dlpack__(stream=_DEFAULT_STREAM)
    tensor = _tensor_in(capsule)
    device_type, type_code = tensor.device_type, tensor.type_code
    is_versioned = b"versioned" in _name_of(capsule)
    tensor.device_type = DLPACK_TYPES[HOST]
    tensor.type_code = _UNSIGNED if type_code == _BFLOAT else type_code
    try:
        shown = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    finally:
        tensor.device_type, tensor.type_code = device_type, type_code
    dtype = dtypes.bfloat16() if type_code == _BFLOAT else dtypes.as_dtype(shown.dtype)
    if not shown.size:
        return allocate(shown.shape, dtype), None
    # NumPy takes all memory from an old capsule to be read-only.
    kind = CudaArray if shown.flags.writeable or not is_versioned else _ReadOnly
    if shown.flags.c_contiguous:
        return kind(shown.ctypes.data, shown.shape, dtype, _Loan(shown)), None
    start, end = byte_bounds(shown)
    strides = [stride // dtype.itemsize for stride in shown.strides]
    layout = shown.shape, strides, (shown.ctypes.data - start) // dtype.itemsize
    return kind(start, ((end - start) // dtype.itemsize,), dtype, _Loan(shown)), layout
