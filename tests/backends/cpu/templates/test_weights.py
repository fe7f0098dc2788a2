"""Constant filters are packed by tap, however they lie, and can be rebuilt from their panels."""

import gc

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.backends.cpu.templates.weights import packed_weights
from fusile.ir import Literal

WIDTH = 16


@pytest.mark.parametrize("stored", ["float32", "float16"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("groups", "filters", "channels", "window"),
    [
        (1, 130, 40, (3, 3)),
        (3, 21, 70, (2, 5)),
        (2, 5, 1, (7,)),
        (1, 32, 3, (2, 3, 4)),
        (1, 40, 900, (1, 1)),
        (1, 1, 33, (3, 1)),
    ],
)
def test_panels_of_filters(groups, filters, channels, window, channels_last, stored):
    shape = (*window, channels) if channels_last else (channels, *window)
    weights = np.random.default_rng(0).standard_normal((groups * filters, *shape)).astype(stored)
    view = weights if channels_last else np.moveaxis(weights, 1, -1)
    layout = view.shape, tuple(step // view.itemsize for step in view.strides), 0
    matrices, literal = (groups, filters, view[0].size), Literal(weights.copy())
    arithmetic = Arithmetic(fx.float32, fx.float32, fx.float32)
    panels = packed_weights(literal, layout, matrices, arithmetic, WIDTH, narrows=False).array

    padded = np.pad(view.reshape(matrices), ((0, 0), (0, -filters % WIDTH), (0, 0)))
    expected = padded.reshape(groups, -1, WIDTH, view[0].size).swapaxes(2, 3)
    np.testing.assert_array_equal(panels[..., 0], expected)
    gc.collect()
    assert literal.array.tobytes() == weights.tobytes()
