"""Independent truths for the transforms: finite differences, and loops."""

import numpy as np

import fusile as fx
from fusile.lazy import trees


def leaves(tree):
    return [np.asarray(x) for x in trees.flatten(tree)[0]]


def assert_close(actual, expected, tolerance=1e-9):
    for x, y in zip(leaves(actual), leaves(expected), strict=True):
        assert x.shape == y.shape
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)


def arrays(*items):
    return [fx.asarray(x) for x in items]


def floats_only(function, arguments):
    """The function from its float arguments to a list of its float results, and those arguments."""
    places = [i for i, x in enumerate(arguments) if x.dtype.kind == "f"]

    def partial(*values):
        given = dict(zip(places, values))
        results = function(*arrays(*[given.get(i, x) for i, x in enumerate(arguments)]))
        return [y for y in trees.flatten(results)[0] if y.dtype.kind == "f"]

    return partial, [arguments[i] for i in places]


def finite_difference(function, primals, direction, step=1e-6):
    def at(distance):
        return leaves(function(*arrays(*[x + distance * d for x, d in zip(primals, direction)])))

    return [(ahead - behind) / (2 * step) for ahead, behind in zip(at(step), at(-step))]


def check_derivatives(function, primals, order=2, reverse=True, tolerance=2e-5):
    """Compare both modes with finite differences, and then each mode's derivatives in turn."""
    rng = np.random.default_rng(order)
    direction = [rng.normal(size=x.shape) for x in primals]
    expected = finite_difference(function, primals, direction)
    weights = [rng.normal(size=y.shape) for y in expected]

    def forward(*xs):
        return fx.jvp(function, xs, arrays(*direction))[1]

    def backward(*xs):
        return list(fx.vjp(function, *xs)[1](arrays(*weights)))

    assert_close(forward(*arrays(*primals)), expected, tolerance)
    assert_close(fx.linearize(function, *primals)[1](*direction), expected, tolerance)
    if reverse:
        along = sum(np.vdot(c, d) for c, d in zip(leaves(backward(*arrays(*primals))), direction))
        assert_close(along, sum(map(np.vdot, weights, expected)), tolerance)
    for derivative in [forward, backward][: 1 + reverse] if order > 1 else []:
        check_derivatives(derivative, primals, order - 1, reverse, tolerance)


def check_vmap(function, arguments, mapped):
    """Compare ``vmap`` over the flagged arguments with a loop."""

    def member(x, index):
        if x.dtype.kind == "f":
            return x * (1 + index / 8)
        return np.roll(x, index) if x.ndim else x ^ (index % 2 == 1)

    members = [
        [member(x, i) if flag else x for x, flag in zip(arguments, mapped)] for i in range(3)
    ]
    expected = [np.stack(ys) for ys in zip(*[leaves(function(*arrays(*xs))) for xs in members])]
    batches = [np.stack(xs) if flag else xs[0] for xs, flag in zip(zip(*members), mapped)]
    in_axes = tuple(0 if flag else None for flag in mapped)
    assert_close(fx.vmap(function, in_axes)(*arrays(*batches)), expected)
