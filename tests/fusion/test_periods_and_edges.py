"""Cropped repeats, padded strides and padded transposes need no gather."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import kernels, memory
from tests.compiling import compare, forget_kernels

generator = np.random.default_rng(0)


def doubled(x):
    return np.repeat(np.repeat(x, 2, 0), 2, 1)


def in_fours(x):
    return np.pad(x, ((0, 0), (0, -x.shape[1] % 4))).reshape(len(x), -1, 4)


PERIODS = {
    "a crop": lambda x: doubled(x)[:-1, :-1] + 1,
    "a shift": lambda x: doubled(x)[1:, 1:] + 1,
    "backward": lambda x: np.repeat(x, 3, 1)[:, -2::-1] + 1,
    "differences": lambda x: np.diff(np.repeat(x, 3, 1)),
    "long runs": lambda x: np.repeat(x, 32, 1)[:, :-5] + 1,
    "interleaved": lambda x: np.stack([x, x + 1], -1).reshape(len(x), -1)[:, :-1],
    "pixels": lambda x: doubled(x.reshape(len(x), -1, 3))[1:, 1:] + 1,
}
EDGES = {
    "padded blocks": lambda x: in_fours(x).max(-1),
    "a strided pad": lambda x: np.pad(x, 1)[::2, ::2] + 1,
    "a strided roll": lambda x: np.roll(x, 1, 1)[:, ::2] + 1,
    "a padded transpose": lambda x: np.pad(x.T, ((3, 70), (600, 1)), constant_values=7),
    "a transposed pad": lambda x: np.pad(x, 2).T + 1,
    "both backward": lambda x: np.pad(x.T[::-1], ((1, 2), (3, 4)))[:, ::-1] + 1,
    "rows backward": lambda x: np.pad(x.T, ((1, 2), (3, 4)))[::-1] + 1,
    "joined": lambda x: np.concatenate([x.T, x.T[::-1] + 1], 1) * 2,
    "a padded batch": lambda x: np.pad(x.reshape(2, -1, x.shape[1]).mT, 1),
}


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("name", PERIODS | EDGES)
def test_for_any_size(name, dtype):
    function = (PERIODS | EDGES)[name]
    jitted = fx.jit(function)
    for shape in [(530, 141), (530, 141), (2, 3), (70, 66), (70, 66), (8, 129)]:
        compare(function, generator.integers(0, 99, shape).astype(dtype), jitted=jitted)


@pytest.mark.parametrize("name", PERIODS | EDGES)
def test_rows_are_not_gathered(name, monkeypatch):
    gathered, original = [], memory.Pointer.gather
    monkeypatch.setattr(memory.Pointer, "gather", lambda *x: (gathered.append(x), original(*x))[1])
    written, write = [], kernels.kernel_module
    monkeypatch.setattr(
        kernels, "kernel_module", lambda *x: (write(*x), written.append(len(gathered)))[0]
    )
    forget_kernels()
    compare((PERIODS | EDGES)[name], generator.standard_normal((530, 141), np.float32))
    # A later kernel may gather the few columns that are left over.
    assert written[0] == 0


def test_in_place():
    def function(x, y):
        x = x.copy()
        x[:, 1:] += np.repeat(y, 2, 1)[:, :-1]
        return x

    compare(function, generator.random((300, 100)), generator.random((300, 50)))
