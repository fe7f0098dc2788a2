"""Modules as containers: under jit and grad, passed and captured."""

import copy
import functools
import pickle

import numpy as np
import pytest

import fusile as fx
from fusile import nn


class Tied(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 2, bias=False, rng=0)
        self.rest = {"layers": [nn.Linear(2, 2, bias=False), self.first]}
        self.rest["layers"][0].weight = self.first.weight
        self.register_buffer("offset", np.float32([1, 2]))
        self.calls = fx.zeros((), dtype=fx.int64)

    def forward(self, x):
        self.calls += 1
        for layer in self.rest["layers"]:
            x = layer(x)
        return x + self.offset


def test_names_and_sharing():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["first.weight"]
    assert list(model.state_dict()) == ["first.weight", "offset", "calls"]
    assert "weight=float32[2, 2]" in repr(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.astype(fx.float64)):
        assert len(twin.parameters()) == 1
        np.testing.assert_array_equal(twin.first.weight, model.first.weight)
        twin.first.weight[...] = 0
        assert model.first.weight.any()
    assert model.astype(fx.float64).offset.dtype == fx.float64


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit])
def test_tied_gradients_add_up_and_state_changes(backend, wrap):
    model, x = Tied(), np.float32([[1, 2]])
    weight, ones = np.asarray(model.first.weight), np.ones((1, 2))
    differentiate, before = wrap(fx.grad(lambda model: model(x).sum())), fx.stats()
    for _ in range(3):
        gradients = differentiate(model)
    expected = ones.T @ (x @ weight.T) + (ones @ weight).T @ x
    np.testing.assert_allclose(gradients.first.weight, expected, rtol=1e-5)
    assert model.calls == 3
    assert fx.stats().traces - before.traces <= 1 and fx.stats().fallbacks == before.fallbacks


@pytest.mark.parametrize("passed", [False, True])
def test_jit_follows_the_mode(backend, passed):
    model, x = nn.Sequential(nn.Dropout(0.25, rng=0)), fx.ones(4000)
    compiled = fx.jit(lambda x, own=model: own(x))
    arguments = (x, model) if passed else (x,)
    first, second = np.asarray(compiled(*arguments)), np.asarray(compiled(*arguments))
    assert set(first) == {0, 4 / 3} and abs(first.mean() - 1) < 0.04 and (first != second).any()
    model.eval()
    np.testing.assert_array_equal(compiled(*arguments), x)
    model.train()
    assert not compiled(*arguments).all()


def test_stored_methods_and_rebound_buffers_follow_a_transform():
    class Indirect(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(3, 1)
            self.routes = [self.project, fx.jit(self.layer)]
            self.register_buffer("total", fx.zeros(3))

        def project(self, x):
            return self.layer(x)

        def forward(self, x):
            self.total = self.total + x
            return sum(route(x) for route in self.routes).sum()

    model = Indirect()
    assert fx.grad(lambda model: model(fx.ones(3)))(model).layer.bias == 2
    assert model.total.tolist() == [1, 1, 1] and "project" in repr(model)
    assert list(model.state_dict()) == ["layer.weight", "layer.bias", "total"]
    with pytest.raises(fx.TraceError, match="same shape"):
        fx.jit(model)(fx.ones((2, 3)))


def test_freezing():
    model = nn.Sequential(nn.Linear(2, 3).freeze(), fx.tanh, nn.Linear(3, 1))
    assert [name for name, _ in model.named_parameters()] == ["2.weight", "2.bias"]
    assert len(model.state_dict()) == 4 and len(model[:2]) == 2
    assert len(model.freeze(False).parameters()) == 4


def test_seeding():
    weights = []
    for seed in (1, 1, 2):
        nn.manual_seed(seed)
        weights.append(nn.Linear(4, 4).weight.tolist())
    assert weights[0] == weights[1] != weights[2]


def test_mistakes():
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(1)
    with pytest.raises(TypeError, match="takes layers"):
        nn.Sequential(nn.ReLU)


@pytest.mark.parametrize(
    "make",
    [
        lambda self, layers: lambda x: self.layer(x),
        lambda self, layers: lambda x: layers[0](x),
        lambda self, layers: lambda x, weight=layers[0].weight: x @ weight.T,
        lambda self, layers: functools.partial(fx.nn.Linear.forward, layers[0]),
        lambda self, layers: functools.partial(layers[0].forward),
    ],
)
def test_a_function_attribute_follows_the_module_into_its_copies(make):
    class Model(fx.nn.Module):
        def __init__(self):
            layers = [fx.nn.Linear(2, 1, bias=False)]
            self.apply, self.layer = make(self, layers), layers[0]

    model, x = Model(), fx.asarray([[1, 2]], dtype=fx.float32)
    gradient = fx.grad(lambda model: model.apply(x).sum())
    compiled, traces = fx.jit(gradient), fx.stats().traces
    for given in (compiled(model), compiled(model)):
        assert given.layer.weight.tolist() == [[1, 2]]
    assert fx.stats().traces - traces == 1
    assert gradient(model.astype(fx.float64)).layer.weight.tolist() == [[1, 2]]
