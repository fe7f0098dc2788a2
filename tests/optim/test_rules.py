"""Optimizers against their update rules in NumPy, lazily and under jit."""

import gc
import sys

import numpy as np
import pytest

import fusile as fx
from fusile import nn, optim


def sgd(x, g, s, t):
    g = g + 0.1 * x
    s[0] = 0.9 * s[0] + g
    return x - 0.05 * (g + 0.9 * s[0])


def adam(x, g, s, t):
    s[:] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g**2
    return x - 0.05 * s[0] / (1 - 0.9**t) / (np.sqrt(s[1] / (1 - 0.999**t)) + 1e-8)


def rmsprop(x, g, s, t):
    s[0] = 0.99 * s[0] + 0.01 * g**2
    s[1] = 0.5 * s[1] + g / (np.sqrt(s[0]) + 1e-8)
    return x - 0.05 * s[1]


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
@pytest.mark.parametrize(
    ("kind", "options", "rule"),
    [
        (optim.SGD, {}, lambda x, g, s, t: x - 0.05 * g),
        (optim.SGD, {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True}, sgd),
        (optim.Adam, {"weight_decay": 0.1}, lambda x, g, s, t: adam(x, g + 0.1 * x, s, t)),
        (optim.AdamW, {"weight_decay": 0.1}, lambda x, g, s, t: adam(x * 0.995, g, s, t)),
        (optim.RMSProp, {"momentum": 0.5}, rmsprop),
    ],
)
def test_update_rules(wrap, kind, options, rule):
    expected, state = np.array([1.0, -2.0, 3.0]), [0, 0]
    parameters = {"x": fx.asarray(expected)}
    optimizer = kind(parameters, 0.05, **options)
    step = wrap(lambda: optimizer.step(parameters, {"x": fx.sin(parameters["x"])}))
    for count in range(1, 6):
        step()
        expected = rule(expected, np.sin(expected), state, count)
    np.testing.assert_allclose(parameters["x"], expected)


@pytest.mark.parametrize("passed", [(), ("model",), ("optimizer",), ("model", "optimizer")])
def test_a_changing_rate_compiles_nothing(backend, passed):
    x = fx.zeros(3)
    own = {"model": [x], "optimizer": optim.SGD([x])}

    @fx.jit
    def step(model=own["model"], optimizer=own["optimizer"]):
        optimizer.step(model, [fx.ones(3)])

    for count, rate in enumerate((1, 0.5, 0.25, 2.0)):
        own["optimizer"].lr = rate
        step(**{name: own[name] for name in passed})
        if count == 0:
            before = fx.stats()
    after = fx.stats()
    assert all(after[name] == before[name] for name in ("traces", "compiles", "fallbacks"))
    assert x.tolist() == [-3.75] * 3
    own["optimizer"].weight_decay = 0.5
    step(**{name: own[name] for name in passed})
    assert x.tolist() == [-2] * 3


def test_half_parameters_have_wide_state():
    x = fx.ones(2, dtype=fx.float16)
    optim.Adam(x, 0.5).step(x, fx.full(2, 1e-4, dtype=fx.float16))
    assert x.dtype == fx.float16 and x.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(("wrap", "steps"), [(fx.jit, 1000), (lambda f: f, 40)])
def test_memory_stays_flat(wrap, steps):
    model = nn.Sequential(nn.Linear(128, 128), nn.BatchNorm(128), nn.Dropout(), nn.Linear(128, 2))
    optimizer, x = optim.Adam(model), fx.random.default_rng(0).normal(0, 1, (64, 128), fx.float32)
    gradient = fx.grad(lambda model: nn.mse_loss(model(x), x[:, :2]))
    step = wrap(lambda: optimizer.step(model, gradient(model)))

    def usage_after(count):
        for _ in range(count):
            step()
        gc.collect()
        return fx.stats().live_bytes, sys.getallocatedblocks()

    early, late = usage_after(10), usage_after(steps)
    assert late[0] <= early[0] and late[1] - early[1] < 500


def test_mistakes():
    model = nn.Linear(2, 3)
    with pytest.raises(TypeError, match="pass the model first"):
        optim.Adam(0.01)
    with pytest.raises(TypeError, match="asarray"):
        optim.Adam([np.ones(2)])
    with pytest.raises(ValueError, match="negative"):
        optim.SGD(model, -1.0)
    with pytest.raises(ValueError, match="beta2"):
        optim.Adam(model, betas=(0.9, 1.0))
    with pytest.raises(ValueError, match="twice"):
        optim.SGD([model.bias, model.bias])
    with pytest.raises(ValueError, match="gradients for"):
        optim.SGD({"a": model.bias}).step({"a": model.bias}, {"b": model.bias})
    with pytest.raises(ValueError, match="1 gradients"):
        optim.SGD(model).step(model, [model.weight])
    with pytest.raises(ValueError, match="'weight' is"):
        optim.SGD(model).step(model, [model.bias, model.bias])
