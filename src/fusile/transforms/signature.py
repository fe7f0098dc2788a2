"""What ``jit`` needs to know about each argument of a call."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fusile.ir import DType, dtypes
from fusile.lazy.array import Array
from fusile.lazy.concrete import stored_data
from fusile.ops.operands import checked_numpy
from fusile.runtime import buffers


class ArrayForm(NamedTuple):
    """An array argument, apart from its sizes and contents."""

    dtype: DType
    is_numpy: bool
    # Data whose axes lie in another order is passed as it lies, and transposed in the graph.
    axes: tuple[int, ...] | None = None
    # A NumPy scalar, which Python may branch on.
    is_scalar: bool = False


class Static:
    """An argument that is part of the traced program: equal ones share a trace."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, _static_key(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return type(other) is Static and self.key == other.key


class Same:
    """Something that transforms do not take apart. Only the very same object equals it."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and self.value is other.value


def _static_key(value: Any) -> Any:
    kind = type(value)
    if kind in (float, complex):
        return kind, repr(value)  # `==` equates the two zeros, and no NaN with itself.
    if kind in (tuple, list):
        return kind, tuple(map(_static_key, value))
    if kind is dict:
        return kind, tuple((key, _static_key(item)) for key, item in value.items())
    if kind is slice:
        return kind, _static_key((value.start, value.stop, value.step))
    if isinstance(value, set):
        return kind, frozenset(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"jit cannot take an argument of type {kind.__name__}, which is no array, number or "
            "container and cannot be hashed; pass its arrays in a tuple, dict or dataclass"
        ) from None
    return kind, value


_FORMS = {
    is_numpy: {dtype: ArrayForm(dtype, is_numpy) for dtype in dtypes.NUMBERS}
    for is_numpy in (False, True)
}


_NAMES = frozenset([str])


def describe(leaves: list[Any]) -> tuple[list[Any], list[Any], list[np.ndarray]]:
    """For each leaf its form and its sizes, and the dense data of those that are graph inputs.

    The form is an `ArrayForm`, ``int``, ``float`` or a `Static`. The sizes are the shape of the
    data as it is passed, an integer's value, or None.
    """
    forms: list[Any] = []
    sizes: list[Any] = []
    arrays = []
    for item in leaves:
        kind = type(item)
        if kind is np.ndarray or kind is Array:
            is_numpy = kind is np.ndarray
            data = item if is_numpy else stored_data(item)
            form = _FORMS[is_numpy].get(data.dtype)
            if form is None or not buffers.is_dense(data):
                form, data = _prepare(data, is_numpy)
        elif kind is float:
            form, data = float, np.array(item)  # type: ignore[assignment]
        elif kind is int and -(2**63) <= item < 2**63:
            forms.append(int)
            sizes.append(item)
            continue
        elif isinstance(item, np.ndarray | np.generic):
            form, data = _prepare(item, True)
        else:
            forms.append(item if kind is Static else Static(item))
            sizes.append(None)
            continue
        forms.append(form)
        sizes.append(data.shape)
        arrays.append(data)
    return forms, sizes, arrays


def describe_quickly(items: Any, key: list[Any], arrays: list[Any]) -> bool:
    """Extend a key and the data with these items. False if one is no evaluated array or float.

    It looks into plain tuples, lists and dicts. It checks nothing else, so a key must be stored
    only when `describe` has found the very same data.
    """
    for item in items:
        kind = type(item)
        if kind is Array:
            if item._base is not None or (data := item._value.data) is None:
                return False
            key += (item._scalar, data.shape, data.dtype, data.flags.num)
        elif kind is np.ndarray:
            key += (kind, item.shape, item.dtype, item.flags.num)
            data = item
        elif kind is float:
            key.append(kind)
            data = np.array(item)
        elif kind is tuple or kind is list or (kind is dict and _NAMES.issuperset(map(type, item))):
            key += (kind, tuple(item) if kind is dict else len(item))
            members = map(item.get, sorted(item)) if kind is dict else item
            if not describe_quickly(members, key, arrays):
                return False
            continue
        else:
            return False
        arrays.append(data)
    return True


def _prepare(item: Any, is_numpy: bool) -> tuple[ArrayForm, np.ndarray]:
    data = checked_numpy(item) if is_numpy else item
    form = ArrayForm(dtypes.as_dtype(data.dtype), is_numpy, None, isinstance(item, np.generic))
    if data.dtype != form.dtype:
        return form, buffers.copy_of(data, form.dtype)
    if buffers.is_dense(data):
        return form, data
    axes = tuple(sorted(range(data.ndim), key=lambda axis: -data.strides[axis]))
    if buffers.is_dense(lying := data.transpose(axes)):
        return form._replace(axes=axes), lying
    return form, buffers.copy_of(data)
