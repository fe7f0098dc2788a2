"""Losses that pick one class from each row, and their gradients, against formulas in NumPy."""

import numpy as np
import pytest
from scipy.special import log_softmax

import fusile as fx
from fusile import nn
from tests.compiling import run_compiled

generator = np.random.default_rng(0)


def problem(shape, axis):
    labels = generator.integers(0, shape[axis], np.delete(shape, axis))
    is_label = np.moveaxis(np.eye(shape[axis])[labels], -1, axis)
    return generator.standard_normal(shape).astype("float32"), labels, is_label


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((50, 3), 1), ((50, 10), 1), ((9, 21), 1), ((9, 300), 1), ((2, 21, 5, 7), 1), ((3, 4, 70), 2)],
)
def test_cross_entropy_and_its_gradient_at_any_size(shape, axis, smoothing):
    def loss(x, labels):
        return nn.cross_entropy(x, labels, axis=axis, label_smoothing=smoothing, reduction="sum")

    forward, backward = fx.jit(loss), fx.jit(fx.grad(loss))
    for sizes in (shape, [n + 2 for n in shape], [1] * len(shape)):
        x, labels, is_label = problem(sizes, axis)
        shares = (1 - smoothing) * is_label + smoothing / sizes[axis]
        logs = log_softmax(x.astype("float64"), axis)
        found = run_compiled(None, x, labels, jitted=forward)
        np.testing.assert_allclose(found, -(shares * logs).sum(), rtol=1e-5)
        found = run_compiled(None, x, labels, jitted=backward)
        np.testing.assert_allclose(found, np.exp(logs) - shares, atol=1e-6)


@pytest.mark.parametrize("transform", [lambda function: function, fx.grad])
def test_a_loss_stores_no_array_as_large_as_its_logits(transform):
    x, labels, _ = problem((512, 2000), 1)
    x, jitted = fx.asarray(x), fx.jit(transform(nn.cross_entropy))
    start = fx.stats(reset_peak=True).live_bytes
    with fx.profile() as profile:
        result = jitted(x, labels)
    assert "scatter" not in str(profile)
    assert fx.stats().peak_bytes - start - result.nbytes < x.nbytes / 2


PICKS = {
    "each_row": lambda x, at: x[np.arange(len(x)), at],
    "each_column": lambda x, at: x[at, np.arange(len(x))],
    "rows_backwards": lambda x, at: x[np.arange(len(x))[::-1], at],
    "some_rows": lambda x, at: x[np.arange(3), at[:3]],
    "two_in_a_row": lambda x, at: np.take_along_axis(x, np.stack([at, at], 1), 1),
}


@pytest.mark.parametrize("pick", PICKS.values(), ids=PICKS)
def test_negative_indices_and_picks_that_only_look_alike(pick):
    x, at = np.ones((12, 12), "float32"), generator.integers(-12, 12, 12)
    counts = np.bincount(pick(np.arange(144).reshape(12, 12), at).ravel(), minlength=144)
    gradient = fx.grad(lambda x, at: pick(x * 3, at).sum())
    np.testing.assert_array_equal(run_compiled(gradient, x, at), 3 * counts.reshape(12, 12))


def test_a_bad_label_fails_even_if_only_the_gradient_is_computed():
    gradient = fx.jit(fx.grad(lambda x, at: (x * 3)[np.arange(len(x)), at].sum()))
    with pytest.raises(IndexError, match=r"index 10 .* axis 1 with size 10"):
        gradient(np.ones((3, 10)), np.array([1, 10, 2]))
