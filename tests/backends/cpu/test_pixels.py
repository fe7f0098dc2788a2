"""Rows of pixels that end within a vector, read forward and backward."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.accesses import Position
from fusile.backends.cpu.memory import Pointer
from fusile.backends.cpu.target import host_target
from tests.compiling import compare, forget_kernels

generator = np.random.default_rng(0)
FUNCTIONS = {
    "mirrored": lambda a: np.maximum(a[:, ::-1], a[:1]),
    "channels_reversed": lambda a: a[:, 1:, ::-1].astype(np.float32),
    "brightest": lambda a: a[:, :0:-1].max(axis=-1),
    "one_channel": lambda a: a[:, :-1, 0] > a[:, :0:-1, -1],
    "padded": lambda a: np.pad(a[:, ::-1], [(1, 1), (0, 0), (0, 0)]),
}


def images(shape, dtype):
    return generator.integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int16", "float16", "float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_fixed_and_open_widths(name, dtype):
    function = FUNCTIONS[name]
    for channels, fixed in [(2, 50), (3, 28), (4, 19)]:
        jitted = fx.jit(function)
        # Enough rows that some cross from one page into the next.
        for width in (fixed, 2, 17, 33, 64, 101):
            compare(function, images((150, width, channels), dtype), jitted=jitted)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_the_end_of_a_row_is_not_moved_a_lane_at_a_time(dtype, monkeypatch):
    monkeypatch.setattr(Pointer, "gather", None)
    monkeypatch.setattr(Position, "_store_by_lane", None)
    forget_kernels()
    function = FUNCTIONS["mirrored"]
    jitted = fx.jit(function)
    for width in (28, 29, 30):
        compare(function, images((40, width, 3), dtype), jitted=jitted)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("width", [33, 50, 63, 100])
def test_a_reversed_row_of_fixed_length(width, dtype):
    def function(a):
        return a[:, ::-1] + 1

    compare(function, images((200, width), dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize(
    "function",
    [lambda a: np.maximum(a[:, 1::2], a[:, :-1:2]), lambda a: a[:, ::-2, 1] + 1],
    ids=["pooled", "backward"],
)
def test_every_second_pixel(function, dtype):
    for channels, fixed in [(3, 32), (4, 51)]:
        jitted = fx.jit(function)
        for width in (fixed, 3, 70, 131):
            compare(function, images((150, width, channels), dtype), jitted=jitted)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("mode", ["reflect", "symmetric", "wrap", "edge"])
def test_borders_of_a_few_pixels(mode, dtype):
    def function(a):
        return np.pad(a, [(0, 0), (2, 2), (2, 1), (0, 0)], mode=mode)

    jitted = fx.jit(function)
    for shape in [(20, 32, 32, 3), (3, 45, 70, 3), (2, 5, 4, 3)]:
        compare(function, images(shape, dtype), jitted=jitted)


TURNS = {
    "transposed": lambda a: a.transpose(1, 0, 2),
    "left": lambda a: np.rot90(a),
    "right_and_cropped": lambda a: np.rot90(a[1:, 2:], 3).astype(np.float32),
    "beside_another": lambda a: np.maximum(a[:9, :9], a[:9, :9].transpose(1, 0, 2)),
    "every_second_row": lambda a: a[::2].transpose(1, 0, 2),
}


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [(2, "uint8"), (3, "uint8"), (4, "bool"), (3, "float16"), (4, "int16"), (2, "float32")],
)
@pytest.mark.parametrize("name", TURNS)
def test_turned_images_are_copied_a_pixel_at_a_time(name, channels, dtype):
    jitted = fx.jit(TURNS[name])
    with fx.profile() as report:
        jitted(first := images((530, 70, channels), dtype))
    [kernel] = report.kernels
    assert f"@transpose{first[0, 0].nbytes}(" in kernel.llvm_ir()
    for size in [(530, 70), (9, 9), (17, 131), (64, 16), (33, 10)]:
        compare(TURNS[name], images((*size, channels), dtype), jitted=jitted)


def test_turned_images_whose_channels_are_treated_apart():
    def function(a):
        return (
            np.rot90(a) * np.array([1, 2, 3], "uint8"),
            np.rot90(a[..., ::-1]),
            np.rot90(a[..., :2]),
        )

    compare(function, images((70, 90, 3), "uint8"))


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("planes", [8, 11, 15])
def test_a_few_planes_are_interleaved_without_a_copy(planes, dtype):
    def function(a):
        return a.mT + 1

    jitted = fx.jit(function)
    with fx.profile() as report:
        jitted(images((3, planes, 300), dtype))
    is_few = planes * np.dtype(dtype).itemsize < host_target().vector_bytes
    assert ("@transpose" not in report.kernels[0].llvm_ir()) == is_few
    for length in (300, 129, 5):
        compare(function, images((3, planes, length), dtype), jitted=jitted)


BLOCKS = {
    "cropped": lambda a, k: a[:, : a.shape[1] // k * k].reshape(len(a), -1, k).max(-1),
    "padded": lambda a, k: np.pad(a, [(0, 0), (k, 0)])[:, 1::k] + 1,
    "padded_backward": lambda a, k: np.pad(a, [(0, 0), (1, k)], constant_values=7)[:, ::-k] + 1,
}


@pytest.mark.skipif(host_target().vector_bytes < 64, reason="narrower vectors may pick columns")
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("width", [3, 6, 8])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_few_blocks_in_each_row_are_not_gathered(name, width, dtype, monkeypatch):
    monkeypatch.setattr(Pointer, "gather", None)
    forget_kernels()
    for length in (12 * width + 1, 23 * width - 1):
        compare(lambda a: BLOCKS[name](a, width), images((150, length), dtype))
