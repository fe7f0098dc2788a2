"""The attention kernel against float64, and the forms that lead to it."""

import numpy as np
import pytest

import fusile as fx

generator = np.random.default_rng(0)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def operands(queries, keys, size, value_size, dtype=np.float32, heads=(3, 3)):
    shapes = [
        (2, heads[0], queries, size),
        (2, heads[1], keys, size),
        (2, heads[1], keys, value_size),
    ]
    return [generator.standard_normal(shape).astype(dtype) for shape in shapes]


def exact(q, k, v, allowed):
    q, k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], axis=1) for x in (q, k, v))
    with np.errstate(invalid="ignore"):
        return (
            np.nan_to_num(softmax(np.where(allowed, q @ k.mT / np.sqrt(q.shape[-1]), -np.inf))) @ v
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("heads", [(3, 3), (4, 2)])
def test_masked_causal_attention(heads, dtype):
    function = fx.jit(lambda q, k, v, mask: fx.nn.attention(q, k, v, mask, causal=True))
    sizes = [
        (20, 21, 22, 23),
        (25, 26, 27, 28),
        (1, 700, 64, 64),
        (3, 257, 17, 80),
        (4, 256, 16, 5),
    ]
    for queries, keys, *widths in [
        *sizes,
        (49, 31, 64, 65),
        (550, 513, 8, 16),
        (7, 1, 32, 32),
        (0, 5, 8, 8),
    ]:
        q, k, v = operands(queries, keys, *widths, dtype, heads)
        mask = generator.random((queries, keys)) < 0.7
        mask[1::5] = False
        mask[::2, :300] &= keys <= 300
        assert "attention kernel" in fx.explain(function, q, k, v, mask)
        expected = exact(q, k, v, mask & np.tri(queries, keys, keys - queries, dtype=bool))
        np.testing.assert_allclose(
            function(q, k, v, mask), expected, atol=200 * np.finfo(dtype).eps
        )


def guarded(weights):
    return np.where(np.isnan(weights), 0, weights)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v, bias: softmax(q @ k.mT + bias) @ v,
        lambda q, k, v, bias: guarded(softmax(q @ k.mT / 3 + bias)) @ v,
        lambda q, k, v, bias: softmax(5 * np.tanh(q @ k.mT / 5) + bias) @ v,
    ],
)
def test_written_out_forms_keep_their_special_values(function):
    bias = generator.standard_normal((30, 300)).astype(np.float32) * 30
    bias[1], bias[2, 290], bias[3, 5], bias[4, :280] = -np.inf, np.nan, np.inf, -np.inf
    arguments = (*operands(30, 300, 16, 16), bias)
    assert fx.explain(function, *arguments).startswith("1 kernel, 0 fallbacks\n  1. attention")
    with np.errstate(invalid="ignore"):
        expected = function(*(x.astype(np.float64) for x in arguments))
    np.testing.assert_allclose(fx.jit(function)(*arguments), expected, atol=1e-4)


def test_weights_that_are_needed_elsewhere_are_built():
    def function(q, k, v):
        weights = softmax(q @ k.mT)
        return weights @ v, weights

    arguments = operands(30, 40, 16, 16)
    assert "attention" not in fx.explain(function, *arguments)
    for result, expected in zip(fx.jit(function)(*arguments), function(*arguments)):
        np.testing.assert_allclose(result, expected, atol=1e-4)


def test_long_sequences_need_little_memory():
    q, k, v = (generator.standard_normal((1, 8, 8192, 64), np.float32) for _ in range(3))
    start = fx.stats(reset_peak=True).live_bytes
    result = fx.jit(fx.nn.attention)(q, k, v)
    assert fx.stats().peak_bytes - start - result.nbytes < 50e6
    np.testing.assert_allclose(result[:, :, -3:], exact(q[:, :, -3:], k, v, True), atol=1e-5)


MASKINGS = {
    "chosen": lambda scores, allowed: np.where(allowed, scores, -np.inf),
    "chosen finite": lambda scores, allowed: np.where(~allowed, -1e9, np.tanh(scores) * 3),
    "added": lambda scores, allowed: scores + np.where(allowed, 0, -1e30).astype(scores.dtype),
    "drops NaN": lambda scores, allowed: np.where(allowed & (scores > -50), scores, -1e9),
}


def band(queries, keys, behind):
    return np.tri(queries, keys, dtype=bool) & ~np.tri(queries, keys, -behind, dtype=bool)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("masking", MASKINGS)
def test_skipping_masked_keys_changes_nothing(masking, dtype):
    def function(q, k, v, allowed):
        return softmax(MASKINGS[masking](q @ k.mT / 4, allowed)) @ v

    jitted = fx.jit(function)
    lone = band(70, 600, 1)
    lone[37, 599] = True
    for allowed in (band(600, 600, 600), band(700, 777, 40), lone, lone[:, ::-1].copy()):
        q, k, v = (x[:1, :1] for x in operands(*allowed.shape, 16, 20, dtype))
        assert "attention kernel" in fx.explain(jitted, q, k, v, allowed)
        fx.set_num_threads(2)
        result = jitted(q, k, v, allowed)
        expected = function(*(x.astype(np.float64) for x in (q, k, v)), allowed)
        np.testing.assert_allclose(result, expected, atol=100 * np.finfo(dtype).eps)
        fx.set_num_threads(5)
        assert jitted(q, k, v, allowed).tobytes() == result.tobytes()


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize(("operand", "value"), [(1, np.nan), (2, np.inf), (2, np.nan)])
def test_what_is_not_finite_behind_a_mask_spreads_as_in_numpy(masking, operand, value):
    def function(q, k, v, allowed):
        return softmax(MASKINGS[masking](q @ k.mT / 4, allowed)) @ v

    arrays = [*operands(100, 600, 16, 20), band(100, 600, 100)]
    arrays[operand][0, 0, 500, 3] = value
    with np.errstate(invalid="ignore"):
        expected = function(*arrays)
    np.testing.assert_allclose(compiled_attention(function, *arrays), expected, atol=1e-5)


def compiled_attention(function, *arrays):
    assert "attention kernel" in fx.explain(function, *arrays)
    return fx.jit(function)(*arrays)
