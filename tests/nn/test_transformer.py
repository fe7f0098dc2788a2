"""Multi-head attention, rotary positions and the cache."""

import numpy as np
import pytest
from scipy.special import softmax

import fusile as fx
from fusile import nn

X = np.random.default_rng(0).normal(size=(2, 12, 16)).astype(np.float32)


def test_rotary_multiplies_by_a_phase():
    phases = np.exp(1j * np.arange(5000, 5012)[:, None] / 100 ** (np.arange(8) / 8))
    turned = (X[..., :8] + 1j * X[..., 8:]) * phases
    expected = np.concatenate([turned.real, turned.imag], -1)
    np.testing.assert_allclose(nn.rotary(X, 5000, base=100), expected, atol=1e-5)


def test_cross_attention():
    layer, context = nn.MultiheadAttention(16, 2, rng=0), X[:, :5] * 2

    def project(linear, x):
        return x @ np.asarray(linear.weight).T + np.asarray(linear.bias)

    parts = [(layer.q_proj, X), (layer.k_proj, context), (layer.v_proj, context)]
    heads = zip(*(np.split(project(*part), 2, -1) for part in parts))
    mixed = np.concatenate([softmax(q @ k.mT / 8**0.5, -1) @ v for q, k, v in heads], -1)
    np.testing.assert_allclose(layer(X, context), project(layer.o_proj, mixed), atol=1e-5)


@pytest.mark.parametrize("mode", ["lazy", "captured", "passed"])
def test_decoding_matches_the_whole_and_compiles_nothing(backend, mode):
    layer = nn.MultiheadAttention(16, 4, num_kv_heads=2, rotary_base=100.0, rng=0)
    cache = layer.new_cache(batch=2, capacity=12)

    def decode(x, position, own=cache):
        return layer(x, causal=True, cache=own, position=position)

    step = decode if mode == "lazy" else fx.jit(decode)
    extra = [cache] if mode == "passed" else []
    expected = np.asarray(layer(X, causal=True))
    for start, end in [(0, 3), *((i, i + 1) for i in range(3, 12))]:
        if start == 5:
            before = fx.stats()
        y = step(X[:, start:end].copy(), start, *extra)
        np.testing.assert_allclose(y, expected[:, start:end], atol=1e-5)
    assert (fx.stats().traces, fx.stats().compiles) == (before.traces, before.compiles)
    with pytest.raises(ValueError, match="capacity of 12"):
        step(X[:, :1], 12, *extra)


def test_mistakes():
    with pytest.raises(ValueError, match="must divide"):
        nn.MultiheadAttention(16, 3)
    layer = nn.MultiheadAttention(16, 2)
    with pytest.raises(TypeError, match="position="):
        layer(X, cache=layer.new_cache(2, 20))
    with pytest.raises(ValueError, match="this cache takes"):
        layer(X, cache=layer.new_cache(3, 20), position=0)
