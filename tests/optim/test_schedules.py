"""Schedules, and their use inside a compiled step."""

import numpy as np
import pytest

import fusile as fx
from fusile import optim


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (optim.LinearDecay(4, 3, end=1), [4, 3, 2, 1, 1]),
        (optim.CosineDecay(4, 3), [4, 3, 1, 0, 0]),
        (optim.ExponentialDecay(1, 2, 0.25), [1, 0.5, 0.25, 0.125, 0.0625]),
        (optim.ExponentialDecay(1, 2, 0.5, staircase=True), [1, 1, 0.5, 0.5, 0.25]),
        (optim.Warmup(2, 4.0), [2, 4, 4, 4, 4]),
        (optim.Warmup(2, optim.LinearDecay(4, 2)), [2, 4, 4, 2, 0]),
    ],
)
def test_rates(schedule, rates):
    np.testing.assert_allclose(schedule(np.arange(5)), rates, atol=1e-12)
    x = fx.zeros(())
    optimizer, before = optim.SGD(x, schedule), fx.stats()
    step = fx.jit(lambda: optimizer.step(x, 1.0))
    for _ in rates:
        step()
    assert x.item() == pytest.approx(-sum(rates)) and fx.stats().traces == before.traces + 1


def test_no_steps():
    with pytest.raises(ValueError, match="positive"):
        optim.CosineDecay(0.1, 0)
