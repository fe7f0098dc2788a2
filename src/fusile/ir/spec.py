"""The type of an array in the IR, and constant arrays."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fusile.dims import Dim, Shape, Size, as_size, dim, product
from fusile.ir import dtypes
from fusile.ir.dtypes import DType


class Spec:
    """A shape and a dtype. An axis is an integer, a name, or an expression in `fusile.dim`.

    >>> Spec(("n", 256), "float32")
    float32[n, 256]
    """

    __slots__ = ("dtype", "shape")
    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[Any], dtype: Any) -> None:
        if isinstance(shape, str | int):
            shape = (shape,)
        self.shape = tuple(as_size(dim(size) if isinstance(size, str) else size) for size in shape)
        if any(type(size) is int and size < 0 for size in self.shape):
            raise ValueError(f"the shape {self.shape} has a negative size; name it, as in ('n', 3)")
        self.dtype = dtypes.as_dtype(dtype)

    def __eq__(self, other: object) -> bool:
        return type(other) is Spec and self.shape == other.shape and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"{dtypes.name(self.dtype)}[{', '.join(map(str, self.shape))}]"

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Size:
        """The number of elements."""
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        """Whether every size is a plain integer."""
        return Dim not in map(type, self.shape)


def make_spec(shape: Shape, dtype: DType) -> Spec:
    """A `Spec` from parts that are already in canonical form."""
    spec = object.__new__(Spec)
    spec.shape, spec.dtype = shape, dtype
    return spec


class Literal:
    """A constant array that compares by dtype, shape and bits. Nothing may write to it."""

    __slots__ = ("__weakref__", "_array", "_hash", "_key", "_rebuild", "dtype", "shape")

    def __init__(self, array: np.ndarray) -> None:
        self._array: np.ndarray | None = array
        self.shape, self.dtype = array.shape, array.dtype
        self._key: tuple[Any, ...] | None = None
        self._hash: int | None = None

    @property
    def array(self) -> np.ndarray:
        """The data."""
        if (array := self._array) is None:
            array = self._array = self._rebuild()
        return array

    def release(self, rebuild: Callable[[], np.ndarray]) -> None:
        """Let go of the data, which exists in another form too, until it is asked for again."""
        if (array := self._array) is not None:
            hash(self)
            old = weakref.ref(array)
            self._rebuild = lambda: rebuild() if (kept := old()) is None else kept
            self._array = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Literal, (self.array,)

    @property
    def key(self) -> tuple[Any, ...]:
        """What identifies the constant, the same in every process."""
        if self._key is None:
            array = self.array
            if array.dtype.kind in "OT":
                content = repr(array.tolist()).encode()
            elif array.size <= 16:
                content = array.tobytes()
            else:
                content = hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).digest()
            self._key = (dtypes.name(array.dtype), array.shape, content)
        return self._key

    def __eq__(self, other: object) -> bool:
        return type(other) is Literal and (
            self is other or self.array is other.array or self.key == other.key
        )

    def __hash__(self) -> int:
        # A sample, so that hashing a model's weights does not read them all.
        if self._hash is None:
            array = self.array
            is_small = array.size <= 16 or array.dtype.kind in "OT"
            sample = self.key if is_small else array.flat[:: array.size // 8].tobytes()
            self._hash = hash((array.shape, sample))
        return self._hash

    def __repr__(self) -> str:
        if self.array.size > 8:
            return "[...]"
        return repr(self.array.tolist())
