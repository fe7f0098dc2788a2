"""Losses against SciPy and their formulas."""

import numpy as np
import pytest
from scipy import special

import fusile as fx
from fusile import nn

LOGITS = np.random.default_rng(0).normal(0, 3, (5, 4))
LABELS = np.array([3, 0, 0, 2, 1])
SURPRISE = -special.log_softmax(LOGITS, 1)


def test_cross_entropy_and_its_gradient(backend):
    loss, gradient = fx.jit(fx.value_and_grad(nn.cross_entropy))(LOGITS, LABELS)
    np.testing.assert_allclose(loss, SURPRISE[range(5), LABELS].mean())
    np.testing.assert_allclose(gradient, (np.exp(-SURPRISE) - np.eye(4)[LABELS]) / 5)


def test_cross_entropy_options():
    weight, labels = np.array([1, 2, 3, 4.0]), np.array([3, 0, 0, 2, -100])
    shares = 0.9 * np.eye(4)[LABELS] + 0.1 / 4
    each = (shares * SURPRISE * weight).sum(1)
    actual = nn.cross_entropy(LOGITS, labels, weight, label_smoothing=0.1)
    np.testing.assert_allclose(actual, each[:4].sum() / weight[labels[:4]].sum())
    np.testing.assert_allclose(nn.cross_entropy(LOGITS, shares, weight, reduction="none"), each)
    sequence = nn.cross_entropy(LOGITS[None], LABELS[None], axis=-1, reduction="sum")
    np.testing.assert_allclose(sequence, SURPRISE[range(5), LABELS].sum())
    assert nn.cross_entropy(LOGITS, np.full(5, -100)) == 0
    assert nn.cross_entropy([[0, -np.inf]], [[1.0, 0.0]]) == 0


def test_elementwise_losses():
    targets = special.expit(LOGITS[::-1])
    error = LOGITS - targets
    np.testing.assert_allclose(nn.mse_loss(LOGITS, targets), (error**2).mean())
    np.testing.assert_allclose(nn.l1_loss(LOGITS, targets, "sum"), abs(error).sum())
    np.testing.assert_allclose(nn.huber_loss(LOGITS, targets, "none", 2), special.huber(2, error))
    truth = -targets * special.log_expit(LOGITS) - (1 - targets) * special.log_expit(-LOGITS)
    np.testing.assert_allclose(nn.binary_cross_entropy_with_logits(LOGITS, targets), truth.mean())
    assert fx.grad(nn.binary_cross_entropy_with_logits)(fx.zeros(()), True) == -0.5


def test_mistakes(backend):
    for label in (4, -1):
        with pytest.raises(IndexError):
            fx.jit(nn.cross_entropy)(LOGITS, np.full(5, label))
    with pytest.raises(ValueError, match="must be integers"):
        nn.cross_entropy(LOGITS, LABELS.astype(float))
    with pytest.raises(ValueError, match="one shape"):
        nn.mse_loss(LOGITS[:, :1], LOGITS[:, 0])
    with pytest.raises(ValueError, match="reduction"):
        nn.mse_loss(LOGITS, LOGITS, "average")
