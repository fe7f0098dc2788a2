"""The example that adds a primitive and a backend."""

import numpy as np
import pytest

from examples import extend


def test_it_finds_the_clusters(capsys):
    extend.main()
    printed = capsys.readouterr().out
    assert "float64[600, 3] = example.distances(" in printed
    assert "'example.distances': 1800" in printed
    # Unit noise in two dimensions lies at a mean squared distance of two.
    assert float(printed.split("new backend: ")[1].split()[0]) == pytest.approx(2, abs=0.2)


def test_its_distances_match_numpys():
    points = np.random.default_rng(0).normal(size=(5, 3))
    expected = np.linalg.norm(points[:, None] - points[:2], axis=-1) ** 2
    np.testing.assert_allclose(extend.distances(points, points[:2]), expected)
