"""Elementwise code is generated for every target, and needs nothing but the C library."""

import importlib
import struct

import pytest

from fusile.backends.cpu import machine
from fusile.backends.cpu.conversions import convert
from fusile.backends.cpu.target import target_named
from fusile.ir import Primitive, Spec, dtypes
from tests.backends.cpu.vector_harness import build, emitter

C_LIBRARY = {"sin", "cos", "tan", "fmod"}
HALVES = [dtypes.float16, dtypes.bfloat16()]
OTHERS = [dtypes.bool_, dtypes.int32, dtypes.uint64]
DEFINITIONS = vars(importlib.import_module("fusile.ir.primitives.elementwise"))


def undefined_symbols(image):
    """The names that a 64-bit ELF object leaves to the linker."""
    (start,), (count,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<H", image, 60)
    sections = [struct.unpack_from("<4xI16xQQI", image, start + 64 * i) for i in range(count)]
    _, offset, size, link = next(section for section in sections if section[0] == 2)
    names = image[sections[link][1] :]
    symbols = struct.iter_unpack("<I2xH16x", image[offset : offset + size])
    return {names[at:].split(b"\0")[0].decode() for at, home in symbols if at and not home}


def every_primitive(x, y):
    """The result of each elementwise primitive that is defined for this dtype."""
    results, spec = [], Spec((), x.dtype)
    for name, primitive in DEFINITIONS.items():
        if not isinstance(primitive, Primitive) or name == "make_complex":
            continue
        for arity in (1, 2):
            try:
                primitive.type_rule(*[spec] * arity)
            except (TypeError, ValueError):
                continue
            results.append(emitter(name)(*(x, y)[:arity]))
    return results


@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3", "x86-64-v4", "aarch64"])
@pytest.mark.parametrize("scalar", [True, False], ids=["scalar", "vector"])
def test_only_the_c_library_is_left_to_link(level, scalar):
    target, needed = target_named(level), set()
    everything = [*OTHERS, *HALVES, dtypes.float32, dtypes.float64]

    def emit(x, y):
        casts = [convert(x, dtype) for dtype in everything]
        return casts if x.dtype in HALVES else casts + every_primitive(x, y)

    for dtype in everything:
        module, _ = build(emit, [dtype] * 2, target, 1 if scalar else target.lanes(dtypes.float32))
        needed |= undefined_symbols(machine.object_code(module))
    assert needed == C_LIBRARY
