"""Arrays whose memory is an accelerator's. The backend of the same name says how it is reached."""

from __future__ import annotations

import abc
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from fusile.ir import DType

HOST, GPU = "cpu", "cuda"
# The numbers that DLPack gives the devices.
DLPACK_TYPES = {HOST: 1, GPU: 2}


class NoDeviceError(RuntimeError, ValueError):
    """A device was asked for that this process cannot use."""


class _State:
    # Until a device is first asked for, nothing needs to look for arrays on it.
    in_use = False
    live_bytes: Callable[[], int] = staticmethod(lambda: 0)


state = _State()


class DeviceArray:
    """A dense array on a device, which stands wherever a value holds a NumPy array.

    As in NumPy, ``base`` is whatever else owns its memory. Work on it may still be under way.
    """

    __slots__ = ("base", "dtype", "nbytes", "shape")
    base: Any
    dtype: DType
    nbytes: int
    shape: tuple[int, ...]
    flags = SimpleNamespace(aligned=True, c_contiguous=True, carray=True, writeable=True, num=-1)

    @abc.abstractmethod
    def to_host(self) -> np.ndarray:
        """A copy in NumPy's memory."""

    @abc.abstractmethod
    def copy(self) -> Self:
        """A copy on the device."""

    @abc.abstractmethod
    def assign(self, source: Self | np.ndarray) -> None:
        """Overwrite the contents with those of an array of the same type."""

    @abc.abstractmethod
    def overlaps(self, other: Self) -> bool:
        """Whether the two share memory."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Return once the contents have been computed."""

    @abc.abstractmethod
    def export(self, stream: Any, max_version: Any, writable: bool) -> Any:
        """A DLPack capsule on this memory."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.to_host(), dtype)

    def __int__(self) -> int:
        return int(self.to_host())


def on_host(data: Any) -> Any:
    """The data itself, or a NumPy copy if it is on a device."""
    return data.to_host() if isinstance(data, DeviceArray) else data


def fits_a_device(dtype: DType) -> bool:
    """Whether the elements are plain bytes. Strings and extents stay on the host."""
    return dtype.kind not in "OT"
