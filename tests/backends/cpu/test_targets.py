"""All kinds of code are generated for every target, and need only what we link them with."""

import collections
import re
import subprocess
import sys

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import emitting, machine
from fusile.backends.cpu.target import host_target, target_named
from fusile.backends.cpu.templates.tiles import Arithmetic, tile_module
from fusile.runtime.backend import current_backend
from tests.backends.cpu.test_elementwise_targets import undefined_symbols
from tests.processes import ROOT, run

# The C library's, Python's, and our own transposes.
LINKED = {
    *("sin", "cos", "tan", "fmod", "memcpy", "memset", "sched_yield"),
    *("PyThread_acquire_lock", "PyThread_release_lock"),
    *(f"transpose{width}" for width in (1, 2, 4, 8)),
}
_SAMPLE = "test_found or (float32 and not bfloat) or (bytes_sum and constant) or chain_of_conv"


def program(x, half, bytes_, at, images, filters):
    target = x * 1
    target[at] = x[at] // 3
    totals = x[0] * 1
    np.add.at(totals, bytes_[0], x[1])
    return (
        *(fx.softmax(x, axis=1), x.sum(axis=0), x.argmax(), fx.cumulative_sum(x, axis=1), target),
        *(x.T + x, fx.pad(half, 1) * 2, bytes_[:, ::2].max(axis=0), fx.tanh(x @ x.T + 1)),
        *(x[:2] @ x.T, half @ half, bytes_.astype("int32") @ bytes_.astype("int32")),
        *(fx.nn.attention(x, x, x, causal=True), fx.nn.conv(images, filters, padding=1)),
        *(images.mT + images, bytes_[:, :99].reshape(100, 33, 3)[:, ::-1] + 1),
        *(x[:, at], np.pad(x.T, 1), np.repeat(x, 2, 1)[:, 1:] + 1, totals),
        *(x[:, :21].argmax(1), np.rot90(bytes_[:, :99].copy().reshape(100, 33, 3))),
    )


def print_undefined_symbols(level):
    """Plan and compile for another processor, with a linker that only takes notes."""

    def load(listing, imports=None, counts=True):
        assert listing.target == target_named(level)
        print(*undefined_symbols(emitting.object_code(listing.text, listing.target)))
        return collections.namedtuple("Code", "entry")(1)

    for name, module in list(sys.modules.items()):
        if name.startswith("fusile") and hasattr(module, "host_target"):
            module.host_target = lambda: target_named(level)
    machine.load = load
    squares = [np.zeros((100, 100), dtype) for dtype in ("float32", "float16", "int8")]
    others = np.zeros(9, int), np.zeros((1, 8, 9, 9), "f4"), np.zeros((8, 8, 3, 3), "f4")
    current_backend().program(fx.capture(program, *squares, *others))


@pytest.mark.parametrize("level", ["x86-64-v4", "aarch64"])
def test_kernels_templates_and_the_runner_have_no_unresolved_symbols(level):
    call = f"print_undefined_symbols({level!r})"
    needed = set(run("tests.backends.cpu.test_targets", call).split())
    assert {"PyThread_acquire_lock", "transpose4"} <= needed <= LINKED


@pytest.mark.skipif(not host_target().is_x86, reason="needs an x86-64 processor")
@pytest.mark.parametrize(
    "chosen", [_SAMPLE, pytest.param("", marks=pytest.mark.slow)], ids=["some", "all"]
)
def test_the_kernel_tests_pass_at_the_baseline_level_with_the_other_tuning(chosen, monkeypatch):
    monkeypatch.setenv("FUSILE_TARGET", "x86-64")
    monkeypatch.setenv("FUSILE_CHECKING", "1")
    monkeypatch.setenv("FUSILE_TESTS_OTHER_VENDOR", "1")
    paths = ["tests/backends/cpu/templates", "tests/fuzz/test_found.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *paths]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]


def test_the_byte_tile_compiles_for_vnni_without_avx512():
    level = target_named("x86-64-v3")
    target = level._replace(features=level.features | {"avxvnni"})
    arithmetic = Arithmetic(*map(np.dtype, ("int32", "uint8", "int8")), 4)
    image = machine.object_code(tile_module(target, arithmetic, 6, 2))
    # The VEX encoding of vpdpbusd on 256 bits.
    assert len(re.findall(rb"\xc4[\x02\x22\x42\x62\x82\xa2\xc2\xe2].\x50", image, re.DOTALL)) >= 12
