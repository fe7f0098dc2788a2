"""Keeping float32 weights in 16 bits, where that loses nothing.

Most language models are trained in bfloat16 or float16, so their float32 exports are half zeros.
A product of few rows takes as long as reading its weights, and gives the same bits either way.
"""

from __future__ import annotations

import ctypes

import numpy as np

from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.conversions import UPPER_HALF, convert, has_float16, widened
from fusile.backends.cpu.target import Target, host_target
from fusile.backends.cpu.templates.parameters import routine
from fusile.ir import DType, dtypes
from fusile.runtime import buffers

_SAMPLE = 64


def widen_module(target: Target, stored: DType) -> Module:
    """``routine(destination, source, count)`` for whole vectors."""
    module, lanes = Module(target), target.lanes(dtypes.float32)
    function = module.function("routine", [dtypes.float32], [stored], dtypes.int64)
    destination, source, count = function.arguments
    with function.loop(0, count, lanes) as index:
        (destination + index).store(widened((source + index).load(lanes)))
    return module


def narrow_module(target: Target, stored: DType) -> Module:
    """The reverse of :func:`widen_module`. It returns whether any bit was lost."""
    module, lanes, word = Module(target), target.lanes(dtypes.float32), dtypes.int64
    function = module.function("routine", [stored], [dtypes.uint32], word, returns=word)
    destination, source, count = function.arguments
    lost = function.variable(function.constant(0, dtypes.uint32, lanes))
    with function.loop(0, count, lanes) as index:
        bits = (source + index).load(lanes)
        if stored == UPPER_HALF:
            narrow = (bits >> 16).to(stored)
        else:
            narrow = convert(bits.bits_as(dtypes.float32), stored)
        (destination + index).store(narrow)
        lost.value |= widened(narrow).bits_as(dtypes.uint32) ^ bits
    function.finish((lost.value != 0).any().to(word))
    return module


def narrowed(panels: np.ndarray) -> np.ndarray:
    """Dense float32 vectors in 16 bits if all of them fit, or else as they are."""
    sample = panels.reshape(-1)[:: panels.size // _SAMPLE | 1]
    with np.errstate(all="ignore"):
        fits = {
            UPPER_HALF: not (sample.view(np.uint32) & 0xFFFF).any(),
            dtypes.float16: has_float16(host_target())
            and sample.astype(np.float16).astype(np.float32).tobytes() == sample.tobytes(),
        }
    for stored in filter(fits.get, fits):
        narrow = buffers.allocate_lasting(panels.shape, stored)
        loses = routine(narrow_module, stored).function("routine", 3, ctypes.c_int64)
        if not loses(narrow.ctypes.data, panels.ctypes.data, panels.size):
            return narrow
    return panels


def restored(panels: np.ndarray) -> np.ndarray:
    """The values that :func:`narrowed` was given."""
    if panels.dtype == UPPER_HALF:
        return (panels.astype(np.uint32) << 16).view(np.float32)
    return panels
