"""``x.flat``: an array's elements in row-major order, whatever its layout."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile.lazy.array import Array, read, write
from fusile.ops.creation import arange
from fusile.ops.data_types import copy_of
from fusile.ops.manipulation import flattened, reshaped
from fusile.ops.operands import as_array


class Flat:
    """Reads and writes an array as if it were one row, as in ``x.flat[:: n + 1] += 1``."""

    __slots__ = ("base",)

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return len(flattened(self.base))

    def __iter__(self) -> Iterator[Array]:
        return iter(flattened(self.base))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(flattened(self.base), dtype, copy=copy)

    def __getitem__(self, key: Any) -> Array:
        return flattened(self.base)[key].copy()

    def __setitem__(self, key: Any, values: Any) -> None:
        row = copy_of(flattened(self.base))
        if isinstance(values, Array | np.ndarray | list | tuple) and not isinstance(key, int):
            values = _repeated_to_fill(as_array(values), row[key].shape)
        row[key] = values
        write(self.base, read(reshaped(row, self.base._spec.shape)))


def _repeated_to_fill(values: Array, shape: tuple[int, ...]) -> Array:
    if not values.ndim or values.shape == shape or values.size == 0:
        return values
    positions = arange(math.prod(shape)) % values.size
    return flattened(values)[positions].reshape(shape)
