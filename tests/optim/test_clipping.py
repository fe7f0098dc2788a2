"""Gradient clipping."""

import numpy as np
import pytest

from fusile import optim


@pytest.mark.parametrize(("scale", "expected"), [(0, 0), (0.1, 0.1), (1, 0.2), (1e30, 0.2)])
def test_by_norm(scale, expected):
    gradients = {"a": np.float32([3 * scale]), "b": [np.float32([[-4 * scale]])]}
    clipped = optim.clip_by_norm(gradients, 1.0)
    assert clipped["a"].dtype == np.float32
    np.testing.assert_allclose(optim.global_norm(gradients), 5 * scale, rtol=1e-6)
    np.testing.assert_allclose(clipped["b"][0], [[-4 * expected]], rtol=1e-6)


def test_by_value():
    assert optim.clip_by_value([np.array([-3, 0.5, 2])], 1)[0].tolist() == [-1, 0.5, 1]
    with pytest.raises(ValueError, match="negative"):
        optim.clip_by_value([], -1)
