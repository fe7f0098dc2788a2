"""What Python and other libraries ask of an array: numbers, text, iteration, copies and exports."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile.dims import TraceError
from fusile.ir import dtypes, primitives, topological_order
from fusile.lazy.array import Array, from_numpy, read, root_of
from fusile.lazy.concrete import stored_data, to_numpy, to_python
from fusile.lazy.values import context
from fusile.ops.arguments import finished
from fusile.ops.data_types import copy_of
from fusile.ops.inspection import API_VERSIONS
from fusile.runtime import buffers
from fusile.runtime.backend import current_backend


def _only_element(x: Array, purpose: str, drops_gradient: bool = False) -> Any:
    if x.size != 1:
        raise TypeError(
            f"only an array of one element can be converted to {purpose}, not {x._spec}"
        )
    return to_numpy(x, purpose, drops_gradient).item()


def to_bool(x: Array) -> bool:
    """``bool(x)``."""
    if x.size != 1:
        raise ValueError(f"the truth value of {x._spec} is ambiguous; use x.any() or x.all()")
    return bool(_only_element(x, "a bool"))


def to_int(x: Array) -> int:
    """``int(x)``."""
    return int(_only_element(x, "an int"))


def to_float(x: Array) -> float:
    """``float(x)``."""
    return float(_only_element(x, "a float", drops_gradient=True))


def to_complex(x: Array) -> complex:
    """``complex(x)``."""
    return complex(_only_element(x, "a complex", drops_gradient=True))


def to_index(x: Array) -> int:
    """``operator.index(x)``."""
    if x.ndim or x.dtype.kind not in "iuO":
        raise TypeError(f"only a 0-d integer array can be used as an integer, not {x._spec}")
    return operator.index(_only_element(x, "an int"))


def item(x: Array, *position: Any) -> Any:
    """``x.item()``."""
    if not position and x.size != 1:
        raise ValueError(f"item of {x._spec}: it needs an array of one element, or a position")
    return to_python(x, "a number", lambda data: data.item(*position))


def to_hash(x: Array) -> int:
    """``hash(x)``, which only what NumPy gives as a scalar has."""
    if not x._scalar:
        raise TypeError(f"a {x._spec} array can change, so it has no hash; use id(x) or x.item()")
    return hash(_only_element(x, "a hash"))


def length(x: Array) -> int:
    """``len(x)``."""
    if not x.ndim:
        raise TypeError(f"{x._spec} has no axis, so it has no len() and cannot be iterated over")
    return operator.index(x.shape[0])


def iterate(x: Array) -> Iterator[Array]:
    """``iter(x)``."""
    positions = range(length(x))
    if context.trace is not None and x.ndim == 1 and x.dtype.kind in "iu":
        sources = topological_order([read(x)], lambda value: value.inputs)
        if all(value.primitive is not primitives.input_ for value in sources):
            return _constants(x, root_of(x)._value, to_numpy(x))
    return map(x.__getitem__, positions)


def _constants(x: Array, value: Any, data: np.ndarray) -> Iterator[Array]:
    """The integers of ``for i in np.arange(n)``, as constants so that indexing gives views."""
    for position, number in enumerate(data):
        is_unchanged = root_of(x)._value is value
        yield finished(from_numpy(np.array(number))) if is_unchanged else x[position]


def _printable(x: Array) -> np.ndarray | None:
    """The contents, unless there are none yet. Printing never specialises a trace."""
    value = root_of(x)._value
    if context.trace is None:
        has_data = value.data is not None or current_backend().computes
        return to_numpy(x) if value.trace is None and has_data else None
    try:
        return to_numpy(x) if context.trace.differentiated else None
    except TraceError:
        return None


def to_repr(x: Array) -> str:
    """``repr(x)``: NumPy's, or the type of an array that is being traced."""
    data = _printable(x)
    if data is None:
        return f"Array({x._spec})"
    text = "Array" + np.array_repr(data).removeprefix("array")
    if x.dtype.kind in "OTV":
        text = text.rpartition("dtype=")[0] + f"dtype={dtypes.name(x.dtype)})"
    return text


def to_str(x: Array) -> str:
    """``str(x)``."""
    data = _printable(x)
    return f"Array({x._spec})" if data is None else str(data)


def to_format(x: Array, specification: str) -> str:
    """``format(x, specification)``."""
    if not specification:
        return to_str(x)
    if x.ndim:
        raise TypeError(f"the format {specification!r} needs a 0-d array, not {x._spec}")
    data = _printable(x)
    return f"Array({x._spec})" if data is None else format(data.item(), specification)


def to_array(x: Array, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    """``np.asarray(x)``: read-only and without a copy, unless one is asked for or needed."""
    return np.array(to_numpy(x, drops_gradient=True), dtype, copy=copy)


def to_dlpack(x: Array, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """``x.__dlpack__()``."""
    data = to_numpy(x, drops_gradient=True)
    if max_version is None or max_version[0] < 1:
        # These versions cannot mark memory as read-only, so it is only shared on request.
        if copy is False:
            data = stored_data(x) if context.trace is None else data
        else:
            copy = True
    if copy:
        data = data.copy()
    return data.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def duplicate(x: Array) -> Array:
    """``copy.copy(x)`` and ``copy.deepcopy(x)``."""
    result = copy_of(x)
    result._scalar = x._scalar
    return result


def to_pickle(x: Array) -> tuple[Any, ...]:
    """``x.__reduce__()``."""
    return from_pickle, (to_numpy(x), x._scalar)


def from_pickle(data: np.ndarray, is_scalar: bool) -> Array:
    """The array that `to_pickle` took apart."""
    result = from_numpy(buffers.copy_of(data, dtypes.as_dtype(data.dtype)))
    result._scalar = is_scalar
    return result


def namespace(x: Array, api_version: str | None) -> Any:
    """``x.__array_namespace__()``."""
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(f"the Array API version {api_version!r} is none of {API_VERSIONS}")
    return importlib.import_module("fusile")
