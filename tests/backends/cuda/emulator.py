"""A stand-in for the GPU that runs the very text of the kernels on the CPU, through g++.

``FUSILE_TESTS_EMULATED_GPU=1`` turns it on. It shows wrong indexing, folds and plans on any
machine, and in checking mode accesses past a buffer. It says nothing about the driver, cuBLAS,
CUDA's math functions, races or speed.
"""

import ctypes
import functools
import hashlib
import math
import os
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np

from fusile.backends.cuda import cublas, driver, memory, nvrtc
from fusile.runtime import checking

HEADER = Path(__file__).with_name("emulator.h")
LIBRARY = Path(nvrtc.__file__).with_name("library")
FLAGS = "-std=c++17 -w -shared -fPIC -ffp-contract=off"
FLAGS += " -fsanitize=alignment -fsanitize-undefined-trap-on-error"
ENTRY = 'extern "C" void entry(long long** words) { call(kernel, words); }'


def built(text, *flags):
    """The path of a shared library, and whether it had to be compiled."""
    folder = Path(os.environ.get("FUSILE_CACHE_DIR") or tempfile.gettempdir(), "emulated")
    folder.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(repr((text, HEADER.read_text(), nvrtc.library())).encode())
    path = folder / f"{digest.hexdigest()}.so"
    if is_new := not path.exists():
        draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = [
            "g++",
            *FLAGS.split(),
            *flags,
            f"-I{LIBRARY}",
            "-include",
            HEADER,
            "-xc++",
            "-",
            "-o",
            draft,
        ]
        result = subprocess.run(command, input=text, text=True, capture_output=True)
        assert result.returncode == 0, result.stderr[:3000] + text
        draft.replace(path)
    return path, is_new


def image_of(text):
    path, is_new = built(f"{text}\n{ENTRY}", "-nostdlib", "-lgcc", "-lm")
    waits = any(word in text for word in ("team_", "__syncthreads", "#define KERNEL 0"))
    return (path, waits), is_new


def view(address, shape, dtype, strides):
    """NumPy's view of emulated memory. The strides are in elements."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    data = (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
    return np.ndarray(shape, dtype, data, strides=[stride * dtype.itemsize for stride in strides])


class EmulatedGpu(driver.Gpu):
    """Has the methods of the real one, on the process's own memory."""

    architecture, name, memory_bytes = "sm_90", "an emulated GPU", 1 << 33

    def __init__(self):
        self._lock, self._chores, self._depth = threading.RLock(), [], 0
        self._api, self._context, self._blocks, self._recorded = self, None, {}, None
        self._scheduler = ctypes.CDLL(built("", "-DSCHEDULER", "-O2")[0], ctypes.RTLD_GLOBAL)
        self._scheduler.launch.argtypes = [
            ctypes.c_void_p,
            *[ctypes.c_int] * 3,
            ctypes.c_void_p,
            ctypes.c_bool,
        ]

    def cuCtxPushCurrent(self, context=None):
        pass

    cuCtxPopCurrent = synchronize = cuCtxPushCurrent

    def _enqueue(self, work):
        assert self._depth, "the GPU is used outside a with block"
        work() if self._recorded is None else self._recorded.append(work)

    def allocate(self, size):
        if sum(x.size for x in self._blocks.values()) + size > self.memory_bytes:
            self.make_room()
        if sum(x.size for x in self._blocks.values()) + size > self.memory_bytes:
            raise MemoryError
        block = (
            checking.guarded((size,), np.dtype(np.uint8), "end")
            if size < 1 << 24
            else np.empty(size, np.uint8)
        )
        self._blocks[block.ctypes.data] = block
        return block.ctypes.data

    def free(self, address):
        del self._blocks[address]

    def upload(self, address, array):
        self.copy(address, array.ctypes.data, array.nbytes)

    def download(self, array, address):
        self.copy(array.ctypes.data, address, array.nbytes)

    def copy(self, target, source, size):
        self._enqueue(lambda: ctypes.memmove(target, source, size))

    def fill(self, address, byte, size, stream=0):
        self._enqueue(lambda: ctypes.memset(address, byte, size))

    def load(self, image):
        entry = ctypes.cast(ctypes.CDLL(image[0]).entry, ctypes.c_void_p)
        return functools.partial(self._launch, entry, image[1])

    def _launch(self, entry, waits, blocks, threads, teams, arguments, stream):
        assert blocks > 0 and threads * teams % 32 == 0 and threads * teams <= 1024
        self._enqueue(
            lambda: self._scheduler.launch(entry, blocks, threads, teams, arguments, waits)
        )

    def record(self, launch_all):
        return lambda: launch_all(0)

    def multiply(self, dtype, sizes, operands, addresses, stream):
        batch, rows, columns, depth = sizes
        arrays = []
        for x, address, shape in zip(
            operands, addresses, [(rows, depth), (depth, columns), (rows, columns)]
        ):
            assert x.pitch >= shape[not x.is_transposed] and x.batch_stride >= 0
            strides = (1, x.pitch) if x.is_transposed else (x.pitch, 1)
            start = address + x.offset * dtype.itemsize
            arrays.append(view(start, (batch, *shape), dtype, (x.batch_stride, *strides)))
        wide = np.float32 if dtype.itemsize == 2 else dtype
        with np.errstate(all="ignore"):
            arrays[2][...] = arrays[0].astype(wide) @ arrays[1].astype(wide)


def guarding(allocate):
    """In checking mode, each array has memory of its own with one edge against a guard page."""

    def guarded(shape, dtype):
        size = -(-math.prod(shape) * dtype.itemsize // 16) * 16
        if not checking.mode.edges or size > EmulatedGpu.memory_bytes:
            return allocate(shape, dtype)
        block = checking.guarded((max(size, 16),), np.dtype(np.uint8), checking.mode.edges[0])
        array = memory.CudaArray(block.ctypes.data, shape, dtype, None)
        weakref.finalize(array, lambda: block)
        return array

    return guarded


def install():
    """Put the stand-in in the place of the GPU, for the rest of the process."""
    driver._process.gpu = gpu = EmulatedGpu()
    driver.Gpu.__enter__ = _even_after_fork(driver.Gpu.__enter__)
    nvrtc._image, cublas.handle = image_of, lambda: gpu
    memory.allocate = guarding(memory.allocate)


def _even_after_fork(enter):
    def entered(self):
        driver._process.is_forked = False
        return enter(self)

    return entered
