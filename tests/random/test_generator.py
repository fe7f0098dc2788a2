"""The distributions against SciPy's, and the generator under transforms."""

import pickle

import numpy as np
import pytest
from scipy import stats

import fusile as fx
from fusile.random import default_rng

COUNT = 20_000


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_continuous_distributions(backend, dtype):
    rng = default_rng(1)
    for sample, truth in [
        (rng.uniform(-2, 3, COUNT, dtype), stats.uniform(-2, 5)),
        (rng.normal(1, 2, COUNT, dtype), stats.norm(1, 2)),
        (rng.exponential(3, COUNT, dtype), stats.expon(0, 3)),
    ]:
        sample = np.asarray(sample)
        assert sample.dtype == dtype
        assert stats.kstest(sample, truth.cdf).pvalue > 1e-3
        assert abs(np.corrcoef(sample[1:], sample[:-1])[0, 1]) < 0.03


P = np.array([0.1, 0.0, 0.6, 0.3])


@pytest.mark.parametrize(
    ("draw", "shares"),
    [
        (lambda rng: rng.integers(-2, 3, COUNT, np.int8) + 2, [0.2] * 5),
        (lambda rng: rng.integers(3, size=COUNT, endpoint=True), [0.25] * 4),
        (lambda rng: rng.integers(0, 3 << 62, COUNT, np.uint64) >> 62, [1 / 3] * 3),
        (lambda rng: rng.integers(0, 2**64, COUNT, np.uint64) >> 63, [0.5] * 2),
        (lambda rng: rng.integers(np.full(COUNT, -1), 1) + 1, [0.5] * 2),
        (lambda rng: rng.uniform(0, 4, COUNT, np.int32), [0.25] * 4),
        (lambda rng: rng.bernoulli(0.3, COUNT, np.int32), [0.7, 0.3]),
        (lambda rng: rng.normal(1, 0.5, COUNT, np.int32).clip(0, 2), [0.1587, 0.6826, 0.1587]),
        (lambda rng: rng.categorical(fx.log(P), COUNT), P),
        (lambda rng: rng.choice(4, COUNT, p=P), P),
        (lambda rng: rng.choice([1, 0], COUNT), [0.5] * 2),
    ],
)
def test_discrete_distributions(backend, draw, shares):
    sample = np.asarray(draw(default_rng(2)))
    assert sample.dtype.kind in "iu"
    np.testing.assert_allclose(np.bincount(sample.astype(int)) / COUNT, shares, atol=0.012)


def test_certain_outcomes():
    rng = default_rng(0)
    assert rng.bernoulli(1.0, 100).all() and not rng.bernoulli(0.0, 100).any()
    assert rng.normal([1, 2], 0).tolist() == [1, 2]
    assert rng.random().shape == () and rng.random((0, 3)).shape == (0, 3)
    assert sorted(rng.choice(4, 3, replace=False, p=P).tolist()) == [0, 2, 3]
    assert rng.choice(np.ones((2, 5)), (3, 4), axis=1).shape == (2, 3, 4)
    assert rng.choice(0, 0).shape == (0,)


def test_shuffles_keep_every_item():
    rng, ordered = default_rng(0), list(range(50))
    items, array, host = list(ordered), fx.arange(50), np.arange(50)
    for x in (items, array, host):
        rng.shuffle(x)
    for x in (items, array, host, rng.permutation(50), rng.choice(50, 50, replace=False)):
        x = np.asarray(x).tolist()
        assert x != ordered and sorted(x) == ordered


def test_streams():
    def first(rng):
        return rng.random(4).tolist()

    rng = default_rng(7)
    assert default_rng(rng) is rng and first(rng) == first(default_rng(7))
    assert first(pickle.loads(pickle.dumps(rng))) == first(rng)
    others = [rng, *rng.spawn(2), *map(default_rng, (8, [7, 1], 2**70, None, None))]
    assert len({tuple(first(other)) for other in others}) == len(others)


@pytest.mark.parametrize("passed", [False, True])
def test_it_advances_under_jit(backend, passed):
    rng, twin = default_rng(3), default_rng(3)
    compiled = fx.jit(lambda count, own=rng: own.random(count, fx.float32))
    before = fx.stats()
    for count in (5, 5, 9, 100_000):
        drawn = compiled(count, rng) if passed else compiled(count)
        with fx.use_backend("numpy"):
            np.testing.assert_array_equal(drawn, twin.random(count, fx.float32))
    assert fx.stats().traces - before.traces == 1
    assert fx.stats().fallbacks == before.fallbacks


def test_a_seed_is_a_run_time_value():
    compiled, before = fx.jit(lambda seed: default_rng(seed).random(3)), fx.stats()
    for seed in range(3):
        np.testing.assert_array_equal(compiled(seed), default_rng(seed).random(3))
    assert fx.stats().traces - before.traces == 1
    rows = fx.vmap(lambda seed: default_rng(seed).random(3))(fx.arange(2))
    assert rows.tolist() == [compiled(0).tolist(), compiled(1).tolist()]
    with pytest.raises(fx.TraceError, match="repeat its numbers"):
        fx.jit(lambda: default_rng().random(3))()


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
def test_a_gradient_sees_the_same_draw(backend, wrap):
    rng = default_rng(0)

    def total(x):
        y = x * (rng.random(x.shape) > 0.5)
        return y.sum(), y

    differentiate = wrap(fx.grad(total, has_aux=True))
    gradient, y = differentiate(fx.ones(5000))
    np.testing.assert_array_equal(gradient, y)
    assert (differentiate(fx.ones(5000))[0] != gradient).any()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng: default_rng(-1), "seed"),
        (lambda rng: rng.random(-1), "negative"),
        (lambda rng: rng.normal(scale=[1, -1]), "scale"),
        (lambda rng: rng.normal(np.zeros((2, 3)), size=3), "does not fit"),
        (lambda rng: rng.bernoulli(1.5), "between 0 and 1"),
        (lambda rng: rng.integers(3, 3), "empty"),
        (lambda rng: rng.integers(300, dtype=np.uint8), "uint8"),
        (lambda rng: rng.choice(3, 4, replace=False), "4 of 3"),
        (lambda rng: rng.choice(2, p=[0.5, 0.6]), "sum to 1"),
        (lambda rng: rng.choice(4, 4, replace=False, p=P), "too few"),
    ],
)
def test_bad_arguments(draw, message):
    with pytest.raises(ValueError, match=message):
        draw(default_rng(0))
