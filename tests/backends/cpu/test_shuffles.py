"""Shuffles of computed bytes, which LLVM must finish compiling."""

import numpy as np
import pytest

from fusile.backends.cpu import machine
from fusile.backends.cpu.builder import Module
from fusile.backends.cpu.target import target_named
from fusile.ir import dtypes
from tests.backends.cpu.vector_harness import runnable_targets
from tests.compiling import compare
from tests.processes import run

REPEATS = [(times, first) for times in (2, 3, 8) for first in (0, 16, 32)]


def repeated_sums(target):
    module = Module(target)
    for times, first in REPEATS:
        function = module.function(f"repeat{times}from{first}", *[[dtypes.uint8]] * 2)
        source, result = function.arguments
        total = source.load(64) + (source + 64).load(64)
        result.store(total.shuffle([first + lane // times for lane in range(64)]))
    return module


def compile_for_avx512():
    print(len(machine.object_code(repeated_sums(target_named("x86-64-v4")))))


def test_repeating_the_bytes_of_a_sum_compiles_for_avx512():
    assert int(run(__name__, "compile_for_avx512()", seconds=60)) > 0


@pytest.mark.parametrize("level", runnable_targets())
def test_the_bytes_of_a_sum_are_repeated(level):
    code = machine.load(repeated_sums(runnable_targets()[level]).listing())
    source, result = np.arange(128, dtype="uint8") * 3, np.zeros(64, "uint8")
    for times, first in REPEATS:
        code.function(f"repeat{times}from{first}", 2)(source.ctypes.data, result.ctypes.data)
        assert (result == (source[:64] + source[64:])[first:].repeat(times)[:64]).all()


def add_mirrored_matrices():
    for shape in [(256, 5, 4), (100, 11, 4)]:
        x = np.random.default_rng(0).integers(0, 256, shape, "uint8")
        compare(lambda a: (a + a[::-1])[..., ::-1], x)
    print("equal")


def test_a_sum_of_two_like_shuffles_compiles():
    assert run(__name__, "add_mirrored_matrices()", seconds=60) == "equal\n"
