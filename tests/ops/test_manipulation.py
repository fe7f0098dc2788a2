"""Creating, casting, reshaping, joining and padding, with fixed and with symbolic sizes."""

import itertools

import numpy as np
import pytest

import fusile as fx
from tests.ops.checks import (
    BFLOAT16,
    NUMBERS,
    assert_same,
    check_cases,
    check_results,
    in_both,
    sample,
)


def windows(xp, *arguments):
    return (fx if xp is fx else np.lib.stride_tricks).sliding_window_view(*arguments)


SHAPES = in_both(
    reshape=lambda xp, x: xp.reshape(x.T, (-1, 2)),
    by_columns=lambda xp, x: x.reshape(2, -1, order="F"),
    transpose=lambda xp, x: xp.transpose(x[None], (2, 0, 1)),
    moveaxis=lambda xp, x: xp.moveaxis(xp.expand_dims(x, (0, -1)), (0, 1), (2, 0)),
    squeeze=lambda xp, x: xp.squeeze(x[:, None, :1], (1, 2)),
    broadcast=lambda xp, x: xp.broadcast_to(x[:, :1], (2, *x.shape)),
    flip=lambda xp, x: xp.flip(x),
    roll=lambda xp, x: xp.roll(x, (1, -6), axis=(0, 1)),
    roll_flat=lambda xp, x: xp.roll(x, -2),
    tile=lambda xp, x: xp.tile(x, (2, 2, 3)),
    repeat=lambda xp, x: xp.repeat(x, 2, axis=0),
    repeat_each=lambda xp, x: xp.repeat(x, xp.asarray([2, 0, 1, 3]), axis=1),
    concat=lambda xp, x: xp.concat([x[::-1], x[:0], x[::2]]),
    concat_flat=lambda xp, x: xp.concat([x, x[:, 0]], axis=None),
    stack=lambda xp, x: xp.stack(xp.unstack(x, axis=1)[::-1], axis=-1),
    windows=lambda xp, x: windows(xp, x, 3, 1),
    tril=lambda xp, x: xp.tril(x, -1) + xp.triu(x, 2),
)
CREATION = in_both(
    arange=lambda xp, x: xp.arange(x.shape[0]),
    down=lambda xp, x: xp.arange(2 * x.shape[0], -1, -3, dtype=xp.float32),
    linspace=lambda xp, x: xp.linspace(-1, 2, x.shape[0]),
    open_ended=lambda xp, x: xp.linspace(0, 1, x.shape[0], endpoint=False, dtype=xp.float32),
    eye=lambda xp, x: xp.eye(x.shape[0], 3, k=-1),
    full=lambda xp, x: xp.full((x.shape[0], 2), x.shape[0] + 1),
    like=lambda xp, x: xp.full_like(x, x.sum()) + xp.ones_like(x) + xp.zeros_like(x, dtype=int),
    grid=lambda xp, x: xp.stack(xp.meshgrid(x[:, 0], xp.arange(2))),
)
PADDING = in_both(
    **{
        f"{mode} {width}": lambda xp, x, mode=mode, width=width: xp.pad(x, width, mode)
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
        for width in (((1, 2), (0, 1)), 9)
    },
    values=lambda xp, x: xp.pad(x, (1, 2), constant_values=((3, 4), (5, 6))),
    mean=lambda xp, x: xp.pad(x, 1, "mean"),
)


@pytest.mark.parametrize("cases", [SHAPES, CREATION, PADDING], ids=["shapes", "creation", "pad"])
def test_one_trace_serves_every_size(backend, cases):
    jitted = check_cases(cases, sample((5, 4), "int32"))
    jitted(sample((6, 4), "int32"))
    traces = fx.stats().traces
    for rows in (3, 4, 7, 8):
        x = sample((rows, 4), "int32")
        check_results(cases, jitted(x), [x])
    assert fx.stats().traces == traces


@pytest.mark.parametrize("cases", [SHAPES, CREATION, PADDING], ids=["shapes", "creation", "pad"])
def test_sizes_without_an_example(cases):
    with fx.use_backend("numpy"):
        for label, (ours, theirs) in cases.items():
            graph = fx.capture(ours, fx.Spec(("n", 4), fx.int32))
            for rows in (1, 2, 11) if cases is PADDING else (0, 1, 2, 11):
                x = sample((rows, 4), "int32")
                assert_same(graph(x), theirs(x), (label, rows))


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_every_dtype(backend, dtype):
    cases = in_both(
        full=lambda xp, x: xp.full((2, 9), 3, dtype=dtype),
        joined=lambda xp, x: xp.concat([x.T[::-1], xp.zeros((1, 3), dtype=dtype)]).reshape(-1),
        stacked=lambda xp, x: xp.stack([x[0], x[2, ::-1]], axis=1)[[0, -1]],
        stretched=lambda xp, x: xp.broadcast_to(x[0, 0], (3, 2)),
    )
    if dtype.kind != "b":
        cases["arange"] = lambda x: fx.arange(1, 20, 2, dtype), lambda x: np.arange(1, 20, 2, dtype)
    check_cases(cases, sample((3, 9), dtype, special=True))
    assert (fx.empty((2, 0), dtype).shape, fx.empty(3, dtype).dtype) == ((2, 0), dtype)


@pytest.mark.parametrize("source", NUMBERS, ids=str)
def test_astype(backend, source):
    # Only values that every dtype holds: a float out of range has no defined integer.
    x = np.abs(sample(19, source)).astype(source)
    targets = [t for t in NUMBERS if source.kind != "c" or t != BFLOAT16]
    check_cases({target: [lambda x, t=target: x.astype(t)] * 2 for target in targets}, x, ulps=0)


def test_ranges():
    for arguments in [(0,), (5, 2), (0.5, 3), (1, 2, 0.1), (3, -1, -0.75), (np.int32(4),)]:
        assert np.array_equal(fx.arange(*arguments), np.arange(*arguments))
    assert fx.arange(2**64 - 3, 2**64 - 1, dtype=fx.uint64).tolist() == [2**64 - 3, 2**64 - 2]
    for arguments, num in itertools.product([(0.1, 0.7), (1j, 2), ([0, 1], [3, 7])], (0, 1, 7)):
        assert_same(fx.linspace(*arguments, num), np.linspace(*arguments, num), ulps=0)
    assert_same(fx.linspace(-3, 4, 6, dtype=int), np.linspace(-3, 4, 6, dtype=int))


@pytest.mark.parametrize(
    "derive",
    [
        lambda xp, x: x.reshape(-1),
        lambda xp, x: x.T.reshape(-1),
        lambda xp, x: x[1:].ravel(),
        lambda xp, x: x[:, 0].ravel(),
        lambda xp, x: x.flatten(),
        lambda xp, x: x.real.T[::2],
        lambda xp, x: x[1:].imag.reshape(-1),
        lambda xp, x: xp.flip(x, axis=0)[0],
        lambda xp, x: xp.unstack(x, axis=1)[2],
        lambda xp, x: xp.roll(x, 0),
        lambda xp, x: xp.tile(x, 1),
        lambda xp, x: xp.concat([x]),
        lambda xp, x: xp.astype(x, x.dtype),
        lambda xp, x: xp.asarray(x),
        lambda xp, x: +x,
    ],
)
def test_writes_go_through_exactly_where_numpy_has_a_view(derive):
    def run(xp):
        x = xp.asarray(sample((3, 4), "complex128"))
        derived = derive(xp, x)
        derived *= 2
        x += 1
        return x, derived

    for ours, theirs in zip(run(fx), run(np)):
        assert_same(ours, theirs)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.reshape(4, -1), r"reshape of float64\[2, 3\].*\(4, -1\)"),
        (lambda x: x.reshape(-1, -1), "only one size"),
        (lambda x: fx.reshape(x.T, -1, copy=False), "needs a copy"),
        (lambda x: fx.broadcast_to(x, (3, 3)), r"broadcast_to of float64\[2, 3\]"),
        (lambda x: fx.concat([x, x.T]), r"concat of float64\[2, 3\] and float64\[3, 2\]"),
        (lambda x: fx.concat([x, x[0]], axis=1), r"concat of float64\[2, 3\] and float64\[3\]"),
        (lambda x: fx.stack([x, x[0]]), "stack.*one shape"),
        (lambda x: fx.stack([]), "at least one array"),
        (lambda x: x.squeeze(0), "axis 0 has size 2"),
        (lambda x: x.transpose(0), "each of its axes once"),
        (lambda x: x.repeat([1, -1], 0), "negative"),
        (lambda x: fx.pad(x, -1), "negative"),
        (lambda x: fx.pad(x, 1, "mirror"), "the mode 'mirror'"),
        (lambda x: fx.pad(x[:0], 1, "edge"), "axis 0 is empty"),
        (lambda x: fx.sliding_window_view(x, 4, 1), "larger than axis 1"),
        (lambda x: fx.zeros((2, -1)), "negative size"),
        (lambda x: fx.zeros(2, device="cuda"), "only device"),
        (lambda x: fx.broadcast_to(x, (2, 2, 3)).fill(0), "read-only"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(fx.ones((2, 3)))
