"""Making arrays from other objects, with a copy or without."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.dims import SymbolicFloat, SymbolicInt
from fusile.ir import DType, dtypes, primitives
from fusile.lazy.array import Array, from_numpy, view, wrap
from fusile.lazy.values import Borrowed, leaf
from fusile.ops.arguments import check_device
from fusile.ops.data_types import cast_copy, copy_of
from fusile.ops.operands import (
    WEAK,
    _holds_traced,
    as_array,
    cast,
    checked_numpy,
    extents,
    scalar_array,
)
from fusile.runtime import buffers

__all__ = ["asarray", "from_dlpack"]


def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """An array from a number, nested lists, a NumPy array or anything that NumPy can read.

    Outside data is copied, so that later changes to it cannot reach pending work. With
    ``copy=False`` its memory is shared instead. A fusile array is only copied where needed.

    >>> asarray([1, 2, 3], dtype="float32")
    Array([1., 2., 3.], dtype=float32)
    """
    check_device("asarray", device)
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if type(obj) is Array:
        if dtype is None or dtype == obj.dtype:
            return copy_of(obj) if copy or (obj._scalar and copy is None) else obj
        if copy is False:
            raise _needs_copy(f"casting {obj._spec} to {dtypes.name(dtype)}")
        return cast_copy(obj, dtype)
    if copy is False:
        return _sharing(obj, dtype)
    return as_array(obj) if dtype is None else _converted(obj, dtype)


def _converted(obj: Any, dtype: DType) -> Array:
    if dtype == dtypes.extent:
        return from_numpy(extents(obj))
    if type(obj) in (SymbolicInt, SymbolicFloat) or (type(obj) in WEAK and dtype.kind != "T"):
        return scalar_array(obj, dtype)
    is_sequence = isinstance(obj, list | tuple)
    if dtypes.is_bfloat16(dtype) or (is_sequence and _holds_traced(obj)):
        return cast(as_array(obj), dtype)
    with np.errstate(all="ignore"):
        if is_sequence:
            # Straight to the dtype: by way of the default one, large integers would lose digits.
            return from_numpy(np.array(obj, dtype, order="C"))
        data = checked_numpy(obj)
        if dtypes.is_bfloat16(dtypes.as_dtype(data.dtype)):
            return cast(as_array(data), dtype)
        return from_numpy(buffers.copy_of(data, dtype))


def _needs_copy(reason: str) -> ValueError:
    return ValueError(f"asarray: {reason} needs a copy, so copy=False cannot be honoured")


def _sharing(obj: Any, dtype: DType | None) -> Array:
    if type(obj) in WEAK or isinstance(obj, list | tuple | str | np.generic):
        raise _needs_copy(f"reading a {type(obj).__name__}")
    data = checked_numpy(obj if isinstance(obj, np.ndarray) else np.asarray(obj, copy=False))
    wanted = dtypes.as_dtype(data.dtype) if dtype is None else dtype
    if data.dtype != wanted:
        raise _needs_copy(f"converting {data.dtype} to {dtypes.name(wanted)}")
    array = wrap(leaf(data, Borrowed))
    array._shared = data
    return array


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """An array on the memory of another library's. It is shared unless ``copy`` is true."""
    check_device("from_dlpack", device)
    if type(x) is Array:
        return copy_of(x) if copy else view(x, primitives.reshape, shape=x._spec.shape)
    data = np.from_dlpack(x, copy=False) if copy is False else np.from_dlpack(x)
    return as_array(data) if copy else _sharing(data, None)
