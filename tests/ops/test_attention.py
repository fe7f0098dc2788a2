"""Attention against float64 NumPy."""

import numpy as np
import pytest

import fusile as fx
from fusile import nn


def plain_attention(q, k, v, bias):
    k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3).astype(float) for x in (k, v))
    weights = np.exp(q.astype(float) @ k.mT / q.shape[-1] ** 0.5 + bias)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


def operands(length=5, keys=7, key_heads=2, dtype=np.float32):
    rng = np.random.default_rng(length)
    shapes = [(2, 4, length, 8), (2, key_heads, keys, 8), (2, key_heads, keys, 3)]
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("key_heads", [1, 2, 4])
def test_masks_and_grouped_heads(backend, key_heads):
    q, k, v = operands(key_heads=key_heads)
    allowed = np.random.default_rng(0).random((4, 5, 7)) < 0.6
    allowed[:, 2] = False
    bias = np.where(allowed[:1], np.arange(7) / 3, -np.inf)
    masked, biased = fx.jit(lambda *x: [nn.attention(*x[:3], mask) for mask in x[3:]])(
        q, k, v, allowed, bias
    )
    expected = plain_attention(q, k, v, np.where(allowed, 0, -np.inf))
    np.testing.assert_allclose(masked, expected, atol=1e-5)
    np.testing.assert_allclose(biased, plain_attention(q, k, v, bias), atol=1e-5)
    assert biased.dtype == np.float32 and not masked[:, :, 2].any()


def test_causal_is_aligned_to_the_last_key_for_all_sizes(backend):
    compiled, before = fx.jit(lambda *x: nn.attention(*x, causal=True)), fx.stats()
    for length, keys in [(5, 7), (3, 9), (1, 40), (6, 4)]:
        q, k, v = operands(length, keys)
        bias = np.where(np.tri(length, keys, keys - length), 0, -np.inf)
        np.testing.assert_allclose(compiled(q, k, v), plain_attention(q, k, v, bias), atol=1e-5)
    assert fx.stats().traces - before.traces == 2


def test_halves_do_not_overflow():
    q = np.full((1, 2, 64), 200, np.float16)
    y = nn.attention(q, q, q)
    assert y.dtype == np.float16
    np.testing.assert_array_equal(y, q)


def test_no_keys_give_zeros():
    np.testing.assert_array_equal(nn.attention(*operands(keys=0)), np.zeros((2, 4, 5, 3)))


def test_bad_arguments():
    q, k, v = operands()
    with pytest.raises(ValueError, match="must divide"):
        nn.attention(*operands(key_heads=3))
    with pytest.raises(ValueError, match="value_size"):
        nn.attention(q, v, k)
    with pytest.raises(ValueError, match="does not broadcast"):
        nn.attention(q, k, v, np.ones((5, 6), bool))
    with pytest.raises(TypeError, match="mask != 0"):
        nn.attention(q, k, v, np.ones((5, 7), int))
