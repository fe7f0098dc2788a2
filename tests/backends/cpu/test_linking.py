"""Putting compiled code into memory."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import machine
from tests.processes import run


def leave_one_page():
    """Reserve addresses until a lone page is free, 3 GiB above all others that are."""
    library = ctypes.CDLL(None)
    library.mmap.restype, library.mmap.argtypes = ctypes.c_size_t, [ctypes.c_size_t] * 6
    library.munmap.argtypes = [ctypes.c_size_t] * 2

    def reserve(size):
        return library.mmap(0, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

    page, floor = reserve(mmap.PAGESIZE), reserve(3 << 30)
    for size in (mmap.PAGESIZE << power for power in range(20, -1, -1)):
        while (address := reserve(size)) > floor:
            pass
        library.munmap(address, size)
    library.munmap(page, mmap.PAGESIZE)


def link_among_reservations():
    def link(code, source, original=machine.Code._link):
        if not isinstance(source, bytes):
            source.result()
        leave_one_page()
        original(code, source)

    machine.Code._link = link
    x = np.linspace(0, 1, 1000, dtype=np.float32)
    for function in (np.exp, np.tanh, np.log1p):
        np.testing.assert_allclose(fx.jit(function)(x), function(x), rtol=1e-6)
    assert fx.stats().launches == 3


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux hands out addresses")
def test_code_reaches_its_constants_among_gigabytes_of_arrays():
    run("tests.backends.cpu.test_linking", "link_among_reservations()")
