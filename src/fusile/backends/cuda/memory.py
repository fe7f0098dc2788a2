"""Arrays in the GPU's memory, and the pool that lends it.

Asking the driver takes long and waits for the GPU, so blocks are kept when their arrays die. Of
equal blocks the lowest is lent first. A loop thus soon meets the same addresses each time, which
its CUDA graphs rely on.
"""

from __future__ import annotations

import gc
import heapq
import math
from typing import Any

import numpy as np

from fusile.backends.cuda.driver import Gpu, gpu
from fusile.ir import DType
from fusile.runtime import buffers, devices
from fusile.runtime.devices import DeviceArray

ALIGNMENT = 256
_ALWAYS_KEPT = 1 << 28
# The capacity and the address of each block whose array has died.
_returned: list[tuple[int, int]] = []


class CudaArray(DeviceArray):
    """A dense array at an ``address``. Without a ``base`` it has a block of the pool to itself."""

    __slots__ = ("__weakref__", "address", "capacity")

    def __init__(
        self, address: int, shape: tuple[int, ...], dtype: DType, base: Any, capacity: int = 0
    ) -> None:
        self.address, self.shape, self.dtype, self.base = address, shape, dtype, base
        self.capacity, self.nbytes = capacity, math.prod(shape) * dtype.itemsize

    def __del__(self, give_back: Any = _returned.append) -> None:
        if self.capacity:
            give_back((self.capacity, self.address))

    def row(self, number: int) -> CudaArray:
        """A view of one place along the first axis."""
        address = self.address + number * (self.nbytes // self.shape[0])
        return CudaArray(address, self.shape[1:], self.dtype, self)

    def to_host(self) -> np.ndarray:
        array = buffers.allocate(self.shape, self.dtype)
        if self.nbytes:
            with gpu() as device:
                device.download(array, self.address)
        return array

    def copy(self) -> CudaArray:
        result = allocate(self.shape, self.dtype)
        result.assign(self)
        return result

    def assign(self, source: CudaArray | np.ndarray) -> None:
        assert source.nbytes == self.nbytes
        with gpu() as device:
            if self.nbytes and isinstance(source, CudaArray):
                device.copy(self.address, source.address, self.nbytes)
            elif self.nbytes:
                device.upload(self.address, buffers.dense(np.asarray(source)))

    def overlaps(self, other: CudaArray) -> bool:
        return -other.nbytes < other.address - self.address < self.nbytes

    def wait(self) -> None:
        with gpu() as device:
            device.synchronize()

    def export(self, stream: Any, max_version: Any, writable: bool) -> Any:
        from fusile.backends.cuda.dlpack import capsule_of

        return capsule_of(self, stream, max_version, writable)


class _Pool:
    """Used only inside a ``with`` block on the GPU."""

    def __init__(self) -> None:
        self.shelves: dict[int, list[int]] = {}
        self.live = self.most_live = self.idle = 0

    def shelve_returned(self) -> None:
        while _returned:
            capacity, address = _returned.pop()
            heapq.heappush(self.shelves.setdefault(capacity, []), address)
            self.live, self.idle = self.live - capacity, self.idle + capacity

    def take(self, device: Gpu, capacity: int) -> int:
        self.shelve_returned()
        if shelf := self.shelves.get(capacity):
            address, self.idle = heapq.heappop(shelf), self.idle - capacity
        else:
            # Sizes that keep changing must not pile up idle blocks beyond what the program uses.
            self.trim(device, max(self.most_live, _ALWAYS_KEPT))
            device.make_room = lambda: self.free_all_idle(device)
            address = device.allocate(capacity)
        self.live += capacity
        self.most_live = max(self.most_live, self.live)
        if 4 * self.idle > device.memory_bytes:  # Other libraries may want the GPU too.
            self.trim(device, device.memory_bytes // 4)
        return address

    def trim(self, device: Gpu, limit: int) -> None:
        """Free idle blocks, the largest first, until they take at most so many bytes."""
        for capacity in sorted(self.shelves, reverse=True) if self.idle > limit else ():
            while self.shelves[capacity] and self.idle > limit:
                self.idle -= capacity
                device.free(self.shelves[capacity].pop())

    def free_all_idle(self, device: Gpu) -> None:
        gc.collect()
        self.shelve_returned()
        self.trim(device, 0)


_pool = _Pool()
devices.state.live_bytes = lambda: _pool.live - sum(capacity for capacity, _ in _returned)


def allocate(shape: tuple[int, ...], dtype: DType) -> CudaArray:
    """An uninitialised array. Each power of two has eight capacities, which near sizes share."""
    size = math.prod(shape) * dtype.itemsize
    grain = min(max(1 << max(size.bit_length() - 4, 0), ALIGNMENT), 1 << 27)
    capacity = max(-(-size // grain), 1) * grain
    with gpu() as device:
        try:
            if capacity > device.memory_bytes:
                raise MemoryError
            return CudaArray(_pool.take(device, capacity), shape, dtype, None, capacity)
        except MemoryError:
            raise MemoryError(
                f"cannot allocate {size / 2**30:,.2f} GiB on the GPU, which has "
                f"{device.memory_bytes / 2**30:,.1f} GiB, of which fusile's arrays take "
                f"{_pool.live / 2**30:,.2f}; free some arrays, or work in smaller pieces"
            ) from None


def upload(array: np.ndarray) -> CudaArray:
    """A copy of a NumPy array."""
    result = allocate(array.shape, array.dtype)
    result.assign(array)
    return result
