"""LSTM and GRU against loops in NumPy."""

import numpy as np
import pytest
from scipy.special import expit

import fusile as fx
from fusile import nn


def lstm_step(a, b, hidden, cell):
    i, f, g, o = np.split(a + b, 4, 1)
    cell = expit(f) * cell + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(cell), cell


def gru_step(a, b, hidden, cell):
    r, z, _ = np.split(expit(a + b), 3, 1)
    return (1 - z) * np.tanh(np.split(a, 3, 1)[2] + r * np.split(b, 3, 1)[2]) + z * hidden, cell


def plain(layer, step, x):
    weights, finals = {name: np.asarray(w) for name, w in layer.state_dict().items()}, []
    for depth in range(layer.num_layers):
        outputs = []
        for suffix, way in ((f"l{depth}", 1), (f"l{depth}_reverse", -1)):
            hidden = cell = np.zeros((x.shape[1], layer.hidden_size))
            rows = []
            for row in x[::way]:
                a = row @ weights[f"weight_ih_{suffix}"].T + weights[f"bias_ih_{suffix}"]
                b = hidden @ weights[f"weight_hh_{suffix}"].T + weights[f"bias_hh_{suffix}"]
                hidden, cell = step(a, b, hidden, cell)
                rows.append(hidden)
            outputs.append(rows[::way])
            finals.append(hidden)
        x = np.concatenate(outputs, -1)
    return x, np.stack(finals)


@pytest.mark.parametrize(("kind", "step"), [(nn.LSTM, lstm_step), (nn.GRU, gru_step)])
def test_values_for_any_length(backend, kind, step):
    layer = kind(3, 4, num_layers=2, batch_first=True, bidirectional=True, rng=0)
    compiled, before = fx.jit(lambda x: layer(x)), fx.stats()
    for batch, length in [(2, 5), (3, 6), (4, 9)]:
        x = np.random.default_rng(0).normal(size=(batch, length, 3)).astype(np.float32)
        outputs, state = compiled(x)
        expected, finals = plain(layer, step, x.swapaxes(0, 1))
        np.testing.assert_allclose(outputs, expected.swapaxes(0, 1), atol=1e-5)
        np.testing.assert_allclose(state[0] if kind is nn.LSTM else state, finals, atol=1e-5)
    assert fx.stats().traces - before.traces == 2


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_states_carry_on_and_gradients_match_differences(kind):
    layer, x = kind(3, 4, rng=0).astype(fx.float64), np.random.default_rng(0).normal(size=(6, 2, 3))

    def total(layer):
        return layer(x)[0].sum()

    with fx.use_backend("numpy"):
        np.testing.assert_allclose(layer(x[3:], layer(x[:3])[1])[0], layer(x)[0][3:])
        slope, before = fx.grad(total)(layer).weight_hh_l0[9, 1].item(), total(layer).item()
        layer.weight_hh_l0[9, 1] += 1e-7
        assert slope == pytest.approx((total(layer).item() - before) / 1e-7, abs=1e-6)
    with pytest.raises(ValueError, match="length, batch, 3"):
        layer(x[0])
