"""3x3 convolutions with constant weights, against a direct sum in float64."""

import numpy as np
import pytest

import fusile as fx
from tests.backends.cpu.templates.test_products import compiled, direct_convolution

ONES = (1, 1)


def convolution(weight, padding, then=lambda y, x: y):
    return fx.jit(lambda x: then(fx.nn.conv(x, weight, padding=padding), x))


@pytest.mark.parametrize(
    ("channels", "filters"), [(32, 32), (48, 33), (64, 130), (272, 47), (32, 321)]
)
@pytest.mark.parametrize("then", [lambda y, x: y, lambda y, x: np.maximum(y + 1, 0)])
def test_any_image_size_and_padding(channels, filters, then):
    draw = np.random.default_rng(filters)
    weight = draw.standard_normal((filters, channels, 3, 3)).astype(np.float32)
    padding = [tuple(pair) for pair in draw.integers(0, 4, (2, 2)).tolist()]
    function = convolution(weight, padding, then)
    for images, height, width in [(2, 13, 14), (1, 24, 31), (3, 3, 5), (0, 5, 5), (7, 4, 115)]:
        x = draw.standard_normal((images, channels, height, width)).astype(np.float32)
        result = compiled(function, x)
        assert "winograd kernel" in "".join(function.program_for(x).describe())
        exact, scale = (
            direct_convolution(a, b, ONES, padding, ONES, 1)
            for a, b in ((x, weight), (abs(x), abs(weight)))
        )
        assert (abs(result - then(exact, x)) <= 2.0**-21 * (scale + 9)).all()


@pytest.mark.parametrize(
    ("channels", "filters", "planes", "stride", "dilation"),
    [
        (16, 32, 3, 1, 1),
        (112, 70, 3, 1, 1),
        (32, 33, 1, 1, 1),
        (48, 64, 2, 2, 1),
        (64, 32, 5, 1, 2),
    ],
)
def test_a_volume_with_any_window_along_its_first_axis(channels, filters, planes, stride, dilation):
    draw = np.random.default_rng(channels)
    weight = draw.standard_normal((filters, channels, planes, 3, 3)).astype(np.float32)
    padding = [tuple(pair) for pair in draw.integers(0, 3, (3, 2)).tolist()]
    strides, dilations = (stride, 1, 1), (dilation, 1, 1)
    function = fx.jit(
        lambda x: fx.nn.conv(x, weight, stride=strides, padding=padding, dilation=dilations) + 1
    )
    for volumes, *sizes in [(1, 12, 9, 10), (2, 9, 4, 7), (0, 9, 3, 5), (3, 10, 3, 5)]:
        x = draw.standard_normal((volumes, channels, *sizes)).astype(np.float32)
        x[2:, 5, 4, 2, 1] = np.inf
        assert "winograd kernel" in "".join(function.program_for(x).describe())
        with np.errstate(all="ignore"):
            exact = direct_convolution(x, weight, strides, padding, dilations, 1) + 1
        np.testing.assert_allclose(compiled(function, x), exact, atol=5e-4)


def test_a_residual_and_any_thread_count():
    draw = np.random.default_rng(0)
    weight = draw.standard_normal((128, 128, 3, 3)).astype(np.float32)
    x = draw.standard_normal((1, 14, 15, 128)).astype(np.float32).transpose(0, 3, 1, 2)
    function, results = convolution(weight, 1, np.add), []
    for threads in (1, 2, 5):
        fx.set_num_threads(threads)
        results.append(compiled(function, x).tobytes())
    assert len(set(results)) == 1
    expected = direct_convolution(x, weight, ONES, [ONES, ONES], ONES, 1) + x
    np.testing.assert_allclose(function(x), expected, atol=2e-4)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
def test_what_is_not_finite_comes_out_as_in_a_direct_sum(special):
    draw = np.random.default_rng(1)
    weight = draw.uniform(-0.1, 0.1, (32, 32, 3, 3)).astype(np.float32)
    x = draw.standard_normal((2, 32, 30, 30)).astype(np.float32)
    function = convolution(weight, 1, lambda y, x: np.maximum(y, 0))
    spoiled = x.copy()
    # Two large neighbours overflow when they are added to each other.
    spoiled[1, 5, 20, 6:8] = special
    for image in (spoiled, x):
        with np.errstate(all="ignore"):
            expected = np.maximum(direct_convolution(image, weight, ONES, [ONES] * 2, ONES, 1), 0)
        np.testing.assert_allclose(compiled(function, image), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((32, 32), {"stride": 2}), ((32, 32), {"dilation": 2}), ((32, 16), {}), ((8, 32), {})],
)
def test_other_convolutions_are_direct(shape, options):
    weight = np.ones((*shape, 3, 3), np.float32)
    x = np.ones((1, shape[1], 40, 40), np.float32)
    assert "winograd" not in fx.explain(lambda x: fx.nn.conv(x, weight, **options), x)
