"""The GPU, through NVIDIA's bindings to its driver.

All work goes into the default stream, in order. Memory can therefore be lent again as soon as the
work that uses it has been launched.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.ir.extras import require
from fusile.runtime.collector import no_collections
from fusile.runtime.devices import NoDeviceError
from fusile.runtime.locks import after_fork, fork_safe_lock

DEFAULT_STREAM = 0
_REMEDY = "Use an NVIDIA GPU with a driver for CUDA 13, or stay on the CPU."


class Gpu:
    """The first visible GPU. Its methods may be called only inside a ``with`` block on it.

    The block makes its context current, and keeps other threads from launching meanwhile.
    """

    def __init__(self) -> None:
        try:
            self._api = require("cuda.bindings.driver", "cuda")
        except ModuleNotFoundError as error:
            raise NoDeviceError(
                "the GPU needs NVIDIA's Python bindings; install them with: "
                "pip install 'fusile[cuda]'"
            ) from error
        # Called when memory runs out, to free what is idle.
        self.make_room: Callable[[], None] = lambda: None
        self._lock, self._depth = threading.RLock(), 0
        self._chores: list[Callable[[], object]] = []
        try:
            self._call("cuInit", 0)
            device = self._call("cuDeviceGet", 0)
            self._context = self._call("cuDevicePrimaryCtxRetain", device)
        except (RuntimeError, OSError) as error:
            raise NoDeviceError(f"no GPU can be used ({str(error)[:200]}). {_REMEDY}") from None
        kinds = self._api.CUdevice_attribute
        major, minor = (
            self._call("cuDeviceGetAttribute", getattr(kinds, name), device)
            for name in (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{x}" for x in ("MAJOR", "MINOR"))
        )
        self.architecture = f"sm_{major}{minor}"
        self.name = self._call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
        self.memory_bytes: int = self._call("cuDeviceTotalMem", device)
        with self:
            flags = self._api.CUstream_flags.CU_STREAM_NON_BLOCKING
            self._recording_stream = self._call("cuStreamCreate", int(flags))

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._api, name)(*arguments)
        if status == self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            self.make_room()
            status, *results = getattr(self._api, name)(*arguments)
        if status == self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(
                "the GPU is out of memory; free some arrays, or work in smaller pieces"
            )
        if status:
            raise RuntimeError(f"{name} failed with {status.name}")
        return results[0] if results else None

    def __enter__(self) -> Gpu:
        if _process.is_forked:
            raise NoDeviceError(
                "the GPU cannot be used in a process that was forked after its first use; "
                "start processes with multiprocessing's 'spawn' method"
            )
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            self._api.cuCtxPushCurrent(self._context)
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            while self._depth == 1 and self._chores:
                self.synchronize()
                self._chores.pop()()
        finally:
            self._depth -= 1
            if not self._depth:
                self._api.cuCtxPopCurrent()
            self._lock.release()

    def after_death(self, owner: Any, chore: Callable[[], object]) -> None:
        """Do a chore once ``owner`` is dead and the GPU has finished all that might involve it."""
        weakref.finalize(owner, self._do_soon, chore).atexit = False

    def _do_soon(self, chore: Callable[[], object]) -> None:
        # A finalizer runs at any moment, so it must neither wait for a lock nor disturb a launch.
        self._chores.append(chore)
        if not _process.is_forked and self._lock.acquire(blocking=False):
            try:
                with self:
                    pass
            finally:
                self._lock.release()

    def allocate(self, size: int) -> int:
        """The address of new memory."""
        return int(self._call("cuMemAlloc", size))

    def free(self, address: int) -> None:
        """Give memory back to the driver, once the GPU is done with it."""
        self.synchronize()
        self._call("cuMemFree", address)

    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy a dense array to the GPU. The array may change as soon as this returns."""
        # The driver copies ordinary memory before it returns, but not another library's pinned one.
        self._call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, DEFAULT_STREAM)
        if array.base is not None:
            self.synchronize()

    def download(self, array: np.ndarray, address: int) -> None:
        """Fill a dense array from the GPU, after all earlier work."""
        self._call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        """Copy bytes within the GPU."""
        self._call("cuMemcpyDtoDAsync", target, source, size, DEFAULT_STREAM)

    def fill(self, address: int, byte: int, size: int, stream: int = DEFAULT_STREAM) -> None:
        """Set bytes."""
        self._call("cuMemsetD8Async", address, byte, size, stream)

    def synchronize(self) -> None:
        """Wait for all work on the GPU, that of other libraries too."""
        self._call("cuCtxSynchronize")

    def load(self, image: bytes) -> Callable[..., None]:
        """A compiled kernel, as ``launch(blocks, threads, teams, arguments, stream)``.

        ``arguments`` is the address of an array with the address of each.
        """
        module = self._call("cuModuleLoadData", image)
        function = self._call("cuModuleGetFunction", module, b"kernel")

        def launch(blocks: int, threads: int, teams: int, arguments: int, stream: int) -> None:
            self._call(
                "cuLaunchKernel", function, blocks, 1, 1, threads, teams, 1, 0, stream, arguments, 0
            )

        self.after_death(launch, lambda: self._call("cuModuleUnload", module))
        return launch

    @no_collections()
    def record(self, launch_all: Callable[[int], None]) -> Callable[[], None]:
        """A function that repeats, as one CUDA graph, what ``launch_all(stream)`` would launch."""
        stream, modes = self._recording_stream, self._api.CUstreamCaptureMode
        self._call("cuStreamBeginCapture", stream, modes.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            launch_all(int(stream))
        finally:
            graph = self._call("cuStreamEndCapture", stream)
        try:
            executable = self._call("cuGraphInstantiate", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

        def replay() -> None:
            self._call("cuGraphLaunch", executable, DEFAULT_STREAM)

        self.after_death(replay, lambda: self._call("cuGraphExecDestroy", executable))
        return replay


class _Process:
    gpu: Gpu | None = None
    is_forked = False


_process = _Process()
_opening = fork_safe_lock()


def gpu() -> Gpu:
    """The GPU. It is opened on the first call, which raises `NoDeviceError` if there is none."""
    if _process.gpu is None:
        with _opening:
            _process.gpu = _process.gpu or Gpu()
    return _process.gpu


@after_fork
def _note_fork() -> None:
    _process.is_forked = _process.gpu is not None
