"""The instructions of Intel's matrix unit (AMX).

It has eight registers of 16 rows of 16 words, which are named here by their numbers.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any

from fusile.backends.cpu.builder import Function
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.vectors import Vector
from fusile.ir import DType, dtypes

SIDE = 16
_PADDING = 10
# The palette, then the bytes in a row of each register, then the rows of each.
_SHAPES = (1, *[0] * 15, *[4 * SIDE, 0] * 8, *[0] * 16, *[SIDE] * 8, *[0] * 8)
# Linux's `arch_prctl` system call, its request for a kind of registers, and the unit's kind.
_REQUEST = (158, 0x1023, 18)


@functools.cache
def is_granted() -> bool:
    """Ask the system for the registers, for all threads and forks.

    Linux then refuses signal stacks too small to hold them, so this waits until they are needed.
    """
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(*map(ctypes.c_long, _REQUEST))


def configure(function: Function) -> None:
    """Make the registers usable on this thread."""
    function.call("llvm.x86.ldtilecfg", function.table(_SHAPES, dtypes.uint8))


def release(function: Function) -> None:
    """Give the registers up. Other libraries shape them otherwise, and the system saves them."""
    function.call("llvm.x86.tilerelease")


def _issue(function: Function, name: str, registers: list[int], *operands: Any) -> None:
    numbers = [function.constant(register, dtypes.int8) for register in registers]
    function.call(f"llvm.x86.{name}", *numbers, *operands)
    # While the core's other thread is busy, these instructions take 1.6 times as long if they
    # follow each other directly. Otherwise the padding costs nothing.
    function.effect(f'call void asm sideeffect "{"nop;" * _PADDING}", ""()')


def clear(function: Function, register: int) -> None:
    """Fill a register with zeros."""
    _issue(function, "tilezero", [register])


def load(register: int, source: Pointer) -> None:
    """Read a register's rows from consecutive cache lines."""
    _issue(source.function, "tileloadd64", [register], source, 4 * SIDE)


def store(register: int, target: Pointer, stride: Vector | int) -> None:
    """Write a register's rows so many words apart."""
    _issue(target.function, "tilestored64", [register], target, stride * 4)


def add_product(function: Function, total: DType, sums: int, left: int, right: int) -> None:
    """Add a matrix product, in which two words multiply as short vectors do in a dot product.

    For float32 sums a word holds two bfloat16. For int32 it holds four bytes, unsigned on the left.
    """
    _issue(function, "tdpbf16ps" if total.kind == "f" else "tdpbusd", [sums, left, right])
