"""Packing bits into bytes, and unpacking them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fusile import ops as xp
from fusile.ir import dtypes
from fusile.lazy.array import Array
from fusile.ops.numpy.registry import along, implements, only_default, part
from fusile.ops.operands import as_array, cast
from fusile.ops.padding import pad


def _shifts(bitorder: str, trailing_axes: int) -> Array:
    """The place in a byte of each of eight bits, along an axis that so many others follow."""
    only_default(bitorder=(bitorder, "big", "little"))
    places = np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]
    return as_array(places.reshape(8, *[1] * trailing_axes).copy())


def _with_zeros(x: Array, axis: int, count: Any) -> Array:
    return pad(x, [(0, count if other == axis else 0) for other in range(x.ndim)])


@implements(np.packbits)
def _packbits(a: Array, /, axis: Any = None, bitorder: str = "big") -> Array:
    if a.dtype.kind not in "biu":
        raise TypeError(f"packbits takes bools or integers, not {a.dtype}; compare them first")
    a, axis = along(xp.reshape(a, (1,)) if not a.ndim else a, axis)
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    count = (length + 7) // 8
    bits = _with_zeros(cast(a != 0, dtypes.uint8), axis, 8 * count - length)
    bits = xp.reshape(bits, (*before, count, 8, *after))
    weights = 1 << _shifts(bitorder, len(after))
    return xp.sum(bits * weights, axis=axis + 1, dtype=dtypes.uint8)


@implements(np.unpackbits)
def _unpackbits(a: Array, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Array:
    if a.dtype != dtypes.uint8:
        raise TypeError(f"unpackbits takes uint8, not {a.dtype}; view or convert the array first")
    a, axis = along(xp.reshape(a, (1,)) if not a.ndim else a, axis)
    before, length, after = a.shape[:axis], 8 * a.shape[axis], a.shape[axis + 1 :]
    masks = 1 << _shifts(bitorder, len(after))
    bits = cast(xp.expand_dims(a, axis=axis + 1) & masks != 0, dtypes.uint8)
    bits = xp.reshape(bits, (*before, length, *after))
    if count is None:
        return bits
    if (count := operator.index(count)) < -length:
        raise ValueError(f"unpackbits: a count of {count} drops more than the {length} bits")
    return _with_zeros(bits, axis, count - length) if count > length else part(bits, axis, 0, count)
