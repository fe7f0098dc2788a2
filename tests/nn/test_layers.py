"""Layers, norms and activations against their formulas in NumPy."""

import numpy as np
import pytest
from scipy import signal, special

import fusile as fx
from fusile import nn

X = np.random.default_rng(0).normal(2, 3, (3, 4, 6)).astype(np.float32)


def close(actual, expected):
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)


def randomized(layer):
    """The layer's parameters, set to values that hide no mistake."""
    values = [
        np.random.default_rng(i).normal(size=x.shape) for i, x in enumerate(layer.parameters())
    ]
    for parameter, value in zip(layer.parameters(), values):
        parameter[...] = value
    return values


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def test_linear_embedding_and_flatten():
    linear, table = nn.Linear(6, 2), nn.Embedding(5, 3)
    assert 0 < abs(linear.weight).max() <= 6**-0.5
    weight, bias = randomized(linear)
    close(linear(X), X @ weight.T + bias)
    close(table([[4, 0]]), np.asarray(table.weight)[None, [4, 0]])
    close(nn.Flatten()(X), X.reshape(3, 24))
    gradient = fx.grad(lambda table: table([1, 1, 3]).sum())(table)
    assert gradient.weight[:, 0].tolist() == [0, 2, 0, 1, 0]


def test_spatial_layers():
    row, image = X[:1, :1], X[:1, None]
    for layer, x, truth in [
        (nn.Conv1d(1, 1, 3), row, lambda x, w: signal.correlate(x, w, "valid")),
        (nn.Conv2d(1, 1, 3, padding="same"), image, lambda x, w: signal.correlate(x, w, "same")),
        (nn.ConvTranspose2d(1, 1, (2, 3)), image, signal.convolve),
        (nn.ConvTranspose1d(1, 1, 2, stride=2), row, np.kron),
    ]:
        weight, bias = randomized(layer)
        close(layer(x), truth(x, weight) + bias)
    close(nn.MaxPool1d(2)(X), X.reshape(3, 4, 3, 2).max(-1))
    close(nn.AvgPool2d(2)(image), image.reshape(1, 1, 2, 2, 3, 2).mean((3, 5)))


def test_norms(backend):
    layers = nn.LayerNorm((4, 6)), nn.RMSNorm(6), nn.GroupNorm(2, 4)
    (weight, bias), (gain,), (scale, shift) = map(randomized, layers)
    layer, rms, group = fx.jit(lambda x: [norm(x) for norm in layers])(X)
    close(layer, standardized(X, (1, 2)) * weight + bias)
    close(rms, X / np.sqrt((X**2).mean(-1, keepdims=True) + 1e-6) * gain)
    groups = standardized(X.reshape(3, 2, 12), 2).reshape(X.shape)
    close(group, groups * scale[:, None] + shift[:, None])


def test_norms_of_halves_do_not_overflow():
    y = nn.LayerNorm(2)(np.float16([-300, 300]))
    assert y.dtype == np.float16 and y.tolist() == [-1, 1]


def test_batch_norm_tracks_statistics_under_jit(backend):
    norm, mean, variance = nn.BatchNorm(4), 0, 1
    compiled = fx.jit(lambda x: norm(x))
    for x in (X, X[:2] + 1, X[:1]):
        close(compiled(x), standardized(x, (0, 2)))
        mean, variance = (
            0.9 * mean + 0.1 * x.mean((0, 2)),
            0.9 * variance + 0.1 * x.var((0, 2), ddof=1),
        )
    norm.eval()
    close(compiled(X), (X - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5))
    assert norm.num_batches_tracked == 3 and len(norm.parameters()) == 2


@pytest.mark.parametrize(
    ("function", "truth"),
    [
        (nn.ReLU(), lambda x: np.maximum(x, 0)),
        (nn.LeakyReLU(0.2), lambda x: np.maximum(x, 0.2 * x)),
        (nn.GELU(), lambda x: x * special.ndtr(x)),
        (nn.GELU("tanh"), lambda x: x * special.expit(1.5957691216 * (x + 0.044715 * x**3))),
        (nn.SiLU(), lambda x: x * special.expit(x)),
        (nn.Sigmoid(), special.expit),
        (nn.Tanh(), np.tanh),
        (nn.elu, lambda x: np.maximum(x, np.expm1(np.minimum(x, 0)))),
        (nn.softplus, lambda x: np.logaddexp(x, 0)),
    ],
)
def test_activations(function, truth):
    x = np.array([-200, -2, -0.25, 0.5, 3, 200])
    close(function(x.astype(np.float32)), truth(x))
    slopes = fx.grad(lambda x: function(x).sum())(fx.asarray(x, dtype=fx.float32))
    close(slopes, (truth(x + 1e-6) - truth(x - 1e-6)) / 2e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(0, 3), "in_features must be a positive integer"),
        (lambda: nn.Linear(5, 3)(X), r"Linear takes \[..., 5\]"),
        (lambda: nn.Conv2d(4, 3, 1)(X), "height, width"),
        (lambda: nn.Conv1d(4, 3, 1, groups=2), "must divide"),
        (lambda: nn.LayerNorm(4)(X), r"takes \[..., 4\]"),
        (lambda: nn.BatchNorm(6)(X), r"takes \[batch, 6"),
        (lambda: nn.BatchNorm(4)(X[:1, :, 0]), "more than one value"),
        (lambda: nn.GroupNorm(3, 4), "must divide"),
        (lambda: nn.Dropout(2), "between 0 and 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
