"""The native routine behind `nonzero` of long masks."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import positions


@pytest.mark.parametrize("share", [0, 1e-4, 0.02, 0.5, 0.98, 1])
@pytest.mark.parametrize("length", [0, 63, 64, 1000, 20_011])
def test_positions_are_numpys_in_any_number_of_pieces(length, share, monkeypatch):
    monkeypatch.setattr(positions, "_PIECE", 4096)
    mask = np.random.default_rng(length).random(length) < share
    expected = np.flatnonzero(mask)
    found = positions.true_positions(mask, len(expected))
    np.testing.assert_array_equal(found, expected, strict=True)


def test_any_byte_but_zero_is_true():
    mask = np.random.default_rng(0).choice(np.array([0, 1, 2, 128, 255], np.uint8), 999)
    expected = np.flatnonzero(mask)
    found = positions.true_positions(mask.view(bool), len(expected))
    np.testing.assert_array_equal(found, expected)


def test_a_wrong_count_is_refused():
    assert positions.true_positions(np.ones(200, bool), 199) is None


def test_a_long_selection_uses_the_routine(monkeypatch):
    calls, original = [], positions.true_positions
    monkeypatch.setattr(
        positions, "true_positions", lambda *x, **y: calls.append(1) or original(*x, **y)
    )
    x = np.random.default_rng(0).standard_normal(300_001)
    np.testing.assert_array_equal(fx.jit(lambda x: x[x > 1])(x), x[x > 1])
    assert calls
