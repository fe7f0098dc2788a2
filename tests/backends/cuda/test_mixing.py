"""Random writes, moves and calls on both devices and all backends, beside the same in NumPy."""

import contextlib
import random

import numpy as np
import pytest

import fusile as fx

pytestmark = pytest.mark.gpu
SIZE, PLACES = 4096, np.arange(0, 4096, 3)


def add_to(x, y):
    x += y


def add_to_a_half(x, y):
    x[::2] += y[1::2]


def add_at(x, y):
    np.add.at(x, PLACES, y[PLACES])


def replace(x, y):
    x[...] = y


def add_to_an_element(x, y):
    x[7] += y[9]


WRITES = [(f, fx.jit(f)) for f in (add_to, add_to_a_half, add_at, replace, add_to_an_element)]
RESULTS = [(f, fx.jit(f)) for f in (np.subtract, lambda x, y: x[::-1] * 3, lambda x, y: x.copy())]


def one_step(rng, ours, theirs, devices):
    first, second = rng.randrange(len(ours)), rng.randrange(len(ours))
    x, y, kind = ours[first], ours[second], rng.randrange(8)
    if kind < 3:
        plain, jitted = rng.choice(WRITES)
        rng.choice([plain, jitted])(x, y)
        plain(theirs[first], theirs[second])
    elif kind < 5:
        plain, jitted = rng.choice(RESULTS)
        ours[second] = rng.choice([plain, jitted])(x, y)
        theirs[second], devices[second] = plain(theirs[first], theirs[second]), ours[second].device
    elif kind == 5:
        devices[second] = rng.choice(["cpu", "cuda"])
        ours[second], theirs[second] = x.to_device(devices[second]).copy(), theirs[first].copy()
    elif kind == 6:
        fx.eval(x, y)
    else:
        np.testing.assert_array_equal(x, theirs[first])


@pytest.mark.parametrize("seed", [*range(11), 139])
def test_every_array_keeps_its_own_contents_and_device(seed):
    rng, devices = random.Random(seed), ["cpu", "cuda", "cuda", "cpu"]
    theirs = [np.arange(SIZE) * number for number in range(1, 5)]
    ours = [fx.asarray(x, device=device) for x, device in zip(theirs[:3], devices)]
    ours.append(fx.asarray(theirs[3].copy(), copy=False))
    for _ in range(60):
        name = rng.choice([None, None, None, "numpy", "cpu", "cuda"])
        with fx.use_backend(name) if name else contextlib.nullcontext():
            one_step(rng, ours, theirs, devices)
    assert [x.device for x in ours] == devices
    np.testing.assert_array_equal([np.asarray(x) for x in ours], theirs)
