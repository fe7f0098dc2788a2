"""Gathers that need no index array, that load whole rows, and that skip what they do not pick."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.target import host_target
from fusile.runtime.checking import checking

generator = np.random.default_rng(0)


def kernel_text(function, *arrays):
    """The IR of a function's kernels, once its result has been checked."""
    with fx.profile() as report:
        found = fx.jit(function)(*arrays)
    np.testing.assert_array_equal(found, function(*arrays), strict=True)
    assert report.kernels
    return "".join(kernel.llvm_ir() for kernel in report.kernels)


def checks_indices(text):
    return str(-(2**63)) in text  # What the report of a bad index starts from.


def written(x, key):
    x = x.copy()
    x[key] = x[key][::-1] + 1
    return x


KNOWN = {
    "columns": lambda x: x[:, [5, 0, 2]],
    "from the end": lambda x: x[:, np.array([-1, 3, -20, 3], np.int8)] + 1,
    "rows": lambda x: x[[7, 1, 1, 299, 30]],
    "sixteen, summed": lambda x: x[:, np.arange(16) * 7 % 19].sum(1),
    "pairs": lambda x: x[[4, 0, 9], [1, 19, 2]],
    "frames": lambda x: x.reshape(-1)[np.arange(50)[:, None] * 100 + np.arange(333)],
    "backward": lambda x: x[np.arange(299, 0, -3)],
    "one": lambda x: x[np.array([[3]])],
    "a write": lambda x: written(x, np.s_[:, [2, 9, 2]]),
}


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
@pytest.mark.parametrize("name", KNOWN)
def test_known_indices_are_not_checked_again(name, dtype):
    x = generator.integers(0, 200, (300, 20)).astype(dtype)
    assert not checks_indices(kernel_text(KNOWN[name], x))


def test_a_formula_of_ranges_is_known_and_an_argument_is_not():
    def frames(x):
        return fx.asarray(x)[fx.arange(50)[:, None] * 100 + fx.arange(333)]

    x = generator.random(6000)
    assert not checks_indices(kernel_text(frames, x))
    assert checks_indices(kernel_text(lambda x, index: x[index], x, np.arange(99)))


@pytest.mark.parametrize("index", [[0, 20], [-21, 3], np.arange(21), np.arange(-25, 0)])
def test_known_indices_out_of_range_fail(index):
    function = fx.jit(lambda x: x[:, index])
    function(np.ones((300, 30)))
    for function_ in (function, fx.jit(lambda x: x[:, index])):
        with pytest.raises(IndexError):
            function_(np.ones((300, 20)))


@pytest.mark.parametrize("edge", ["start", "end"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "bool"])
@pytest.mark.parametrize("width", [2, 3, 4, 7])
def test_gathered_rows_stay_inside_their_table(width, dtype, edge):
    table = generator.integers(0, 3, (9, width)).astype(dtype)
    rows = generator.integers(-9, 9, 333)
    with checking(edge):
        for function in (lambda t, i: t[i], lambda t, i: t[i][:, 1:].max(1) == t[i[::-1], 0]):
            np.testing.assert_array_equal(fx.jit(function)(table, rows), function(table, rows))
        with pytest.raises(IndexError):
            fx.jit(lambda t, i: t[i])(table[:0], rows)


def test_a_loss_does_not_store_its_log_softmax():
    def loss(x, labels):
        logs = x - np.log(np.exp(x).sum(1, keepdims=True))
        return -logs[np.arange(len(labels)), labels].mean()

    x, labels = generator.random((2000, 500)), generator.integers(0, 500, 2000)
    start, compiled = fx.stats(reset_peak=True).live_bytes, fx.jit(loss)
    np.testing.assert_allclose(compiled(x, labels), loss(x, labels))
    assert fx.stats().peak_bytes - start < x.nbytes // 10
    with pytest.raises(IndexError, match="500"):
        compiled(x, labels + 1)


def test_an_integer_power_fails_where_it_is_not_picked():
    exponents = np.r_[np.ones(999, int), -1]
    with pytest.raises(ValueError, match="negative integer powers"):
        fx.jit(lambda n, i: (2**n)[i])(exponents, np.arange(3))


LOOKUPS = {
    "curve": (lambda table, x: table[x], ()),
    "take": (lambda table, x: np.take(table, x.astype(np.int32)), ()),
    "palette": (lambda table, x: table[x], (3,)),
    "each channel": (lambda table, x: table[x, np.arange(3)], (3,)),
    "backward column": (lambda table, x: table[::-1, 5][x], (7,)),
    "padded": (lambda table, x: np.pad(table[x], 1), ()),
    "summed": (lambda table, x: table[x].sum(1), ()),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.bool_])
@pytest.mark.parametrize("name", LOOKUPS)
def test_bytes_are_looked_up_in_registers(name, dtype):
    function, row = LOOKUPS[name]
    for entries in (256, 21, 1000):
        table = generator.integers(0, 2 if dtype is np.bool_ else 256, (entries, *row)).astype(
            dtype
        )
        x = generator.integers(0, min(entries, 256), (701, 503, 3), np.uint8)
        text = kernel_text(function, table, x)
        assert ("vpermi2var" in text) == ("avx512vbmi" in host_target().features)
        lazy = function(fx.asarray(table), fx.asarray(x))
        np.testing.assert_array_equal(np.asarray(lazy), function(table, x), strict=True)


@pytest.mark.parametrize("entries", [0, 1, 200, 255])
def test_a_byte_beyond_its_table_is_reported(entries):
    x = np.zeros(1_000_003, np.uint8)
    x[-1] = entries
    for call in (fx.jit(lambda table, x: table[x]), lambda table, x: fx.asarray(table)[x]):
        with pytest.raises(IndexError):
            np.asarray(call(np.ones(entries, np.uint8), x))


def test_two_passes_share_a_costly_byte_index():
    def function(x, table, other):
        index = table[x]
        return other[index] - table[index].max(1, keepdims=True)

    tables = generator.integers(0, 256, (2, 256), np.uint8)
    kernel_text(function, generator.integers(0, 256, (1100, 1000), np.uint8), *tables)


def test_overlapping_windows_of_short_rows_load_each_row_once():
    def function(x):
        return np.lib.stride_tricks.sliding_window_view(x, 5, axis=0).min(1)

    text = kernel_text(function, generator.integers(-128, 128, (240, 16), np.int8))
    assert text.count("shufflevector") < 1000


@pytest.mark.parametrize("rows", [24, 3000])
def test_many_columns_under_different_guards_are_not_unrolled(rows):
    def function(x, shift):
        rolled = np.roll(x[:, 1:].astype(np.int8), shift, 1)
        return np.lib.stride_tricks.sliding_window_view(rolled, 5, axis=0).min(1)

    text = kernel_text(function, generator.uniform(-99, 99, (rows, 17)).astype(np.float32), 3)
    assert text.count("shufflevector") < 1000
