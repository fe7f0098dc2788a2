"""Add a primitive and a small backend to fusile, from outside the package."""

from collections import Counter

import numpy as np

import fusile as fx
from fusile import extend


def distances_type(points, centres):
    """`[n, d]` and `[k, d]` give the `[n, k]` squared distances between their rows."""
    if points.ndim != 2 or points.shape[1:] != centres.shape[1:] or points.dtype != centres.dtype:
        raise ValueError(f"distances needs [n, d] and [k, d] arrays, not {points} and {centres}")
    return extend.Spec((points.shape[0], centres.shape[0]), points.dtype)


distances_primitive = extend.Primitive("example.distances", distances_type)


def distances(points, centres):
    return extend.bind(distances_primitive, points, centres)


@extend.rule("numpy", distances_primitive)
def any_distances(backend, primitive, points, centres):
    return ((points[:, None] - centres) ** 2).sum(axis=-1)


@extend.rule("numpy", distances_primitive, sizes=[2])
def plane_distances(backend, primitive, points, centres):
    """Points in the plane need no third axis."""
    return (points[:, :1] - centres[:, 0]) ** 2 + (points[:, 1:] - centres[:, 1]) ** 2


@extend.jvp_rule(distances_primitive)
def distances_derivative(primals, tangents, result):
    (points, centres), (d_points, d_centres) = primals, tangents
    return 2 * ((points[:, None] - centres) * (d_points[:, None] - d_centres)).sum(axis=-1)


class CountingBackend(extend.Backend):
    """Computes as NumPy does, and counts the elements that each primitive produces."""

    def __init__(self, name):
        super().__init__(name)
        self.elements = Counter()


CountingBackend("counting")


@extend.rule("counting")
def count(backend, primitive, /, *inputs, **params):
    output = extend.numpy_rule(backend, primitive, *inputs, **params)
    for array in output if isinstance(output, list | tuple) else [output]:
        backend.elements[primitive.name] += np.size(array)
    return output


def spread(centres, points):
    """The mean squared distance from each point to its nearest centre."""
    return distances(points, centres).min(axis=1).mean()


def main():
    rng = np.random.default_rng(0)
    truth = np.array([[-4.0, 0.0], [4.0, 1.0], [0.0, 6.0]])
    points = rng.normal(size=(600, 2)) + truth[rng.integers(3, size=600)]

    centres = np.array([[-1.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    step = fx.jit(lambda centres, points: centres - fx.grad(spread)(centres, points))
    for _ in range(30):
        centres = step(centres, points)
    print("centres found by gradient descent through the new primitive:")
    print(centres.round(1))

    print("\nthe text backend knows it without being told:")
    with fx.use_backend("text"):
        fx.eval(spread(centres, points))

    with fx.use_backend("counting") as backend:
        print(f"\nspread on the new backend: {spread(centres, points).item():.3f}")
    print("elements produced:", dict(backend.elements))


if __name__ == "__main__":
    main()
