"""Depthwise tiles of every form, between guard pages and against float64."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.target import target_named
from fusile.backends.cpu.templates import depthwise_launch
from tests.backends.cpu.templates.test_products import direct_convolution
from tests.compiling import run_compiled

generator = np.random.default_rng(0)

# Groups, the channels in each, and along the last axis: pixels, window, stride and dilation.
FORMS = [
    (8, 1, 3, 3, 1, 1),
    (9, 1, 70, 3, 2, 1),
    (24, 1, 14, 5, 1, 1),
    (58, 1, 17, 7, 2, 1),
    (144, 1, 130, 7, 1, 1),
    (512, 1, 9, 5, 1, 1),
    (33, 1, 40, 3, 1, 6),
    (33, 1, 40, 4, 4, 2),
    (33, 1, 40, 4, 3, 2),
    (16, 1, 30, 2, 2, 1),
    (20, 1, 50, 31, 1, 1),
    (20, 1, 50, 33, 1, 1),
    (3, 2, 11, 3, 1, 1),
    (35, 2, 11, 5, 2, 1),
    (13, 8, 11, 3, 2, 1),
    (19, 4, 11, 9, 1, 1),
]


def convolution(groups, group, width, window, stride, dilation, dtype="float32"):
    x = generator.standard_normal((2, groups * group, 4, width)).astype(dtype)
    weight = generator.standard_normal((groups * group, group, 2, window)).astype(dtype)
    padding = [(1, 0), (window // 2, window // 2 + 1)]
    options = {"stride": [1, stride], "dilation": [1, dilation], "padding": padding}
    return x, weight, options | {"groups": groups}


@pytest.mark.parametrize("level", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_tiles_of_each_target(form, level, monkeypatch):
    tile_for, tiles = depthwise_launch.tile_for, []

    # Only the tile's shape is the other target's; its code is for this machine.
    def other_tile(node, target, tuning):
        tiles.append(tile_for(node, target_named(level), tuning))
        return tiles[-1]

    monkeypatch.setattr(depthwise_launch, "tile_for", other_tile)
    x, weight, options = convolution(*form, "float64" if form[0] in (9, 13, 20) else "float32")
    x[1, 1, 2, 1] = np.nan
    expected = direct_convolution(x, weight, **options)
    plain = fx.jit(lambda x: fx.nn.conv(x, weight, **options))
    followed = fx.jit(lambda x, weight: fx.nn.conv(x, weight, **options) * 2)
    for _ in range(2):  # Guard pages take turns between the two ends.
        found = run_compiled(None, x, jitted=plain), run_compiled(None, x, weight, jitted=followed)
        np.testing.assert_allclose(found, [expected, expected * 2], rtol=1e-4, atol=1e-4)
    assert len(tiles) == 2


def test_an_open_window_and_width():
    options = {"padding": [(1, 0), (2, 2)], "groups": 12}
    specs = fx.Spec((2, 12, 4, "n"), fx.float32), fx.Spec((12, 1, 2, "k"), fx.float32)
    graph = fx.capture(lambda x, weight: fx.nn.conv(x, weight, **options), *specs)
    for width, window in [(1, 1), (9, 5), (75, 12)]:
        x, weight, _ = convolution(12, 1, width, window, 1, 1)
        expected = direct_convolution(x, weight, **options, stride=[1, 1], dilation=[1, 1])
        found = run_compiled(None, x, weight, jitted=graph)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_constant_weights_are_not_copied_on_each_call():
    x, weight, options = convolution(24, 1, 14, 3, 1, 1)
    x, weight = np.moveaxis(x, 1, -1).copy(), weight[::-1]

    @fx.jit
    def function(x):
        return fx.moveaxis(fx.nn.conv(fx.moveaxis(x, -1, 1), weight, **options) + 1, 1, -1)

    before = fx.stats().launches
    found = function(x)
    assert fx.stats().launches == before + 1
    expected = direct_convolution(np.moveaxis(x, -1, 1), weight, **options) + 1
    np.testing.assert_allclose(np.moveaxis(found, -1, 1), expected, rtol=1e-4, atol=1e-4)
