"""Long and wide lazy graphs compile little."""

import numpy as np

import fusile as fx


def test_a_loop_is_cut_at_the_same_point_of_its_body_each_time():
    steps = [abs, lambda x: x + 1, lambda x: x * 0.5, lambda x: -x]
    body = [steps[k] for k in np.random.default_rng(0).integers(0, 4, 47)]
    x, expected = fx.asarray(np.ones(3000)), 1.0
    for turn in range(30):
        if turn == 12:
            compiles = fx.stats().compiles
        for step in body:
            x, expected = step(x), step(expected)
    assert fx.stats().compiles == compiles
    assert x[0].item() == expected


def test_thousands_of_tiny_arrays_are_not_planned():
    launches = fx.stats().launches
    assert fx.stack([fx.ones(2) * i for i in range(2000)]).sum().item() == 2000 * 1999
    assert fx.stats().launches == launches
