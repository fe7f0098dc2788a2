"""Making arrays from other objects, with a copy or without."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusile.dims import SymbolicFloat, SymbolicInt
from fusile.ir import DType, dtypes
from fusile.lazy.array import Array, from_numpy, wrap
from fusile.lazy.values import Borrowed, context, leaf
from fusile.ops.data_types import cast_copy, copy_of
from fusile.ops.devices import checked_device, placed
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
from fusile.runtime.devices import HOST

__all__ = ["asarray"]


def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """An array from a number, nested lists, a NumPy array or anything that NumPy can read.

    Outside data is copied, so that later changes to it cannot reach pending work. With
    ``copy=False`` its memory is shared instead. A fusile array is only copied where needed.
    ``device`` is ``"cpu"`` or ``"cuda"``; by default, a fusile array stays where it is.

    >>> asarray([1, 2, 3], dtype="float32")
    Array([1., 2., 3.], dtype=float32)
    """
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    if device is None:
        return _array_from(obj, dtype, copy)
    checked_device("asarray", device)
    moves = device != (obj.device if type(obj) is Array else HOST)
    if moves and copy is False and context.trace is None:
        raise _needs_copy(f"moving to {device!r}")
    return placed("asarray", _array_from(obj, dtype, copy), device)


def _array_from(obj: Any, dtype: DType | None, copy: bool | None) -> Array:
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
