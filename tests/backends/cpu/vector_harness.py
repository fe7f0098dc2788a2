"""Runs functions on vectors over NumPy arrays, without the rest of the compiler."""

import ml_dtypes
import numpy as np

from fusile.backends.cpu import elementwise, machine  # noqa: F401
from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.target import LEVELS, host_target, target_named
from fusile.ir import dtypes
from fusile.ir.primitive import PRIMITIVES
from fusile.runtime import dispatch


def runnable_targets():
    """The host, and the lower levels whose code differs, by name."""
    host = host_target()
    lower = [name for name in ("x86-64", "x86-64-v3") if host.features.issuperset(LEVELS[name])]
    return {name: target_named(name) for name in lower} | {host.level: host}


def emitter(name):
    """The function that generates a primitive's code."""
    return dispatch.table.rules["cpu", PRIMITIVES[name]][-1].function.emit


def build(emit, operand_dtypes, target, lanes):
    """A module that applies ``emit`` in a loop, and the dtypes of its results.

    ``emit`` returns a list of vectors. Its kernel takes a table of addresses and a count.
    """
    module = Module(target)
    function = module.function("kernel", [dtypes.int64], dtypes.int64)
    table, count = function.arguments

    def array(position, dtype):
        return function.pointer((table + position).load(), dtype)

    with function.loop(0, count, lanes) as index:
        operands = [(array(i, kind) + index).load(lanes) for i, kind in enumerate(operand_dtypes)]
        results = emit(*operands)
        for i, result in enumerate(results, len(operands)):
            (array(i, result.dtype) + index).store(result.splat(lanes))
    return module, [result.dtype for result in results]


def run(emit, *arrays, target, lanes=16):
    """The results of ``emit`` for one-dimensional arrays of one length."""
    module, result_dtypes = build(emit, [x.dtype for x in arrays], target, lanes)
    size = len(arrays[0])
    padded = -(-size // lanes) * lanes
    results = [np.empty(padded, dtype) for dtype in result_dtypes]
    buffers = [np.resize(x, padded) for x in arrays] + results
    table = np.array([x.ctypes.data for x in buffers], np.int64)
    machine.load(module.listing()).function("kernel", 2)(table.ctypes.data, padded)
    return [x[:size] for x in results]


def special_values(dtype):
    """The edges of a dtype, and a few ordinary numbers."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        edges = [info.min, info.min + 1, info.max, info.max - 1, info.max // 2 + 1, info.max // 3]
        small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100]
        return np.array(edges + small + [-x for x in small if info.min], dtype)

    info = ml_dtypes.finfo(dtype)
    whole = 2.0**info.nmant
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7.25]
    sizes += [1000, whole - 0.5, whole + 1, 2 * whole, info.max, np.inf, np.nan]
    positive = np.array(sizes, np.float64).astype(dtype)
    return np.concatenate([positive, -positive])


def pairs(values):
    """Every pair of the values, as two arrays."""
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_same(actual, expected, label, *operands):
    """Equal in dtype and value, with the signs of zeros; any NaN is as good as another."""
    assert actual.dtype == expected.dtype, label
    kind = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        both_nan = (actual != actual) & (expected != expected)
    wrong = (actual.view(kind) != expected.view(kind)) & ~both_nan
    assert not wrong.any(), (label, *(x[wrong][:4] for x in (*operands, actual, expected)))
