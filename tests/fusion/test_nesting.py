"""Which reductions run inside the loops of another, and which are stored first."""

import numpy as np
import pytest

import fusile as fx
from tests.compiling import run_compiled

generator = np.random.default_rng(0)


def centered(x):
    return x - x.mean(-1, keepdims=True)


# Each function, its arguments' shapes, and the shape of its first reduction.
APART = {
    "pool and classify": (lambda x, w: x.mean(1) @ w, [(8, 49, 130), (130, 2)], [8, 130]),
    "pool and score": (lambda x, w: x.max(1) @ w, [(9, 40, 70), (70,)], [9, 70]),
    "matrix norms": (lambda x: abs(x).sum(1).max(1), [(50, 32, 33)], [50, 33]),
    "best column": (lambda x: x.max(0).argmax(), [(100, 900)], [900]),
    "nearest points": (
        lambda a, b: ((a[:, :, None] - b[:, None]) ** 2).sum(-1).min(1).mean(1),
        [(9, 60, 3), (9, 70, 3)],
        [9, 70],
    ),
    "centered columns": (lambda x: centered(x.max(1)), [(10, 30, 200)], [10, 200]),
    "centered rows": (lambda x: centered(x.sum(2)), [(10, 30, 200)], [10, 30]),
    "one centered row": (lambda x: centered(x.sum(1)), [(3000, 12)], [3000]),
    "merged axes": (
        lambda x, w: np.tensordot(x, w, (1, 0)).max(1),
        [(20, 17, 90), (17, 3)],
        [1800, 3],
    ),
}
TOGETHER = {
    "layer norm": (lambda x: centered(x) / x.std(-1, keepdims=True), [(40, 300)]),
    "rows of rows": (lambda x: x.sum(2).max(1), [(40, 30, 100)]),
    "columns of columns": (lambda x: x.sum(1).max(0), [(20, 30, 100)]),
    "three columns": (lambda x: x.mean(1).max(1), [(900, 40, 3)]),
    "centered points": (lambda x: centered(x.sum(2)), [(40, 100, 3)]),
}


def explained(function, shapes):
    arrays = [generator.random(shape) for shape in shapes]
    np.testing.assert_allclose(run_compiled(function, *arrays), function(*arrays), 1e-9, 1e-12)
    return [line for line in fx.explain(function, *arrays).splitlines() if " kernel -> " in line]


@pytest.mark.parametrize("name", APART)
def test_a_reduction_that_would_slow_a_pass_is_stored(name):
    function, shapes, stored = APART[name]
    first, *others = explained(function, shapes)
    assert f"-> float64{stored}" in first
    assert others
    assert first not in others


@pytest.mark.parametrize("name", TOGETHER)
def test_other_reductions_share_a_kernel(name):
    assert len(explained(*TOGETHER[name])) == 1
