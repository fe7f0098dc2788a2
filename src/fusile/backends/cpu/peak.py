"""Measuring what this machine can do at best, to judge kernels against."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.threads import get_num_threads
from fusile.backends.cpu.vectors import multiply_add
from fusile.ir import dtypes

# Enough independent chains to hide the latency of an FMA on two ports.
_CHAINS = 12
# Some processors decode a short loop anew in each turn, if its branch happens to lie badly.
_UNROLLED = 4


def _best_seconds(module: Module, calls: list[tuple[int, int]], tries: int = 8) -> float:
    """The shortest time in which a thread for each call runs the module's function."""
    function = machine.load(module.listing(), counts=False).function("measure", 2)
    best = float("inf")
    with ThreadPoolExecutor(len(calls)) as threads:
        for _ in range(tries):
            start = time.perf_counter()
            list(threads.map(lambda arguments: function(*arguments), calls))
            best = min(best, time.perf_counter() - start)
    return best


def measure_fma_peak(dtype: Any, tries: int = 8) -> float:
    """Floating-point operations a second on all threads, from a loop of nothing but FMAs."""
    dtype, module, steps = np.dtype(dtype), Module(host_target()), 10_000_000
    lanes, function = module.target.lanes(dtype), module.function("measure", [dtype], dtypes.int64)
    data, count = function.arguments
    factor = data.load(lanes)
    sums = [function.variable((data + chain).load(lanes)) for chain in range(_CHAINS)]
    with function.loop(0, count, _UNROLLED):
        for total in sums * _UNROLLED:
            total.value = multiply_add(factor, factor, total.value)
    for chain, total in enumerate(sums):
        (data + chain * lanes).store(total.value)
    rooms = [np.zeros(_CHAINS * lanes, dtype) for _ in range(get_num_threads())]
    seconds = _best_seconds(module, [(room.ctypes.data, steps) for room in rooms], tries)
    return 2 * lanes * _CHAINS * steps * len(rooms) / seconds


def measure_bandwidth() -> float:
    """Bytes a second that all threads read from main memory, each from four places at once."""
    module, streams = Module(host_target()), 4
    lanes, function = (
        module.target.lanes(dtypes.int64),
        module.function("measure", [dtypes.int64], dtypes.int64),
    )
    data, count = function.arguments
    total = function.variable(data.load(lanes))
    with function.loop(0, count, lanes) as index:
        for stream in range(streams):
            total.value |= (data + index + count * stream).load(lanes)
    data.store(total.value)
    parts = np.ones((get_num_threads(), (1 << 26) // get_num_threads() // 64 * 64), np.int64)
    return parts.nbytes / _best_seconds(
        module, [(part.ctypes.data, len(part) // streams) for part in parts]
    )
