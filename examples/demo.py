"""Assign points to their nearest centres and weigh them, in NumPy and then in fusile."""

import time

import numpy as np

import fusile as fx


def soft_clusters(points, centres, temperature):
    """Each point's nearest centre, and its softmax weights for all the centres."""
    distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=-1)
    logits = -distances / temperature
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return distances.argmin(axis=1), weights / weights.sum(axis=1, keepdims=True)


def timed(function, *arguments, repeats=5):
    """A function's result, and the shortest time that it took in milliseconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return result, 1e3 * min(times)


def main():
    generator = np.random.default_rng(0)
    arguments = (generator.normal(size=(50_000, 8)), generator.normal(size=(64, 8)), 2.0)
    compiled = fx.jit(soft_clusters)

    (expected_labels, expected_weights), numpy_time = timed(soft_clusters, *arguments)
    _, first_time = timed(compiled, *arguments, repeats=1)
    (labels, weights), fusile_time = timed(compiled, *arguments)
    np.testing.assert_array_equal(labels, expected_labels)
    np.testing.assert_allclose(weights, expected_weights, rtol=1e-12)

    print("50,000 points against 64 centres; the results agree.\n")
    print(f"NumPy   {numpy_time:8.1f} ms")
    print(f"fusile  {fusile_time:8.1f} ms  ({numpy_time / fusile_time:.0f}x faster)")
    print(f"        {first_time:8.1f} ms  for the first call, which compiles\n")
    print("The fused plan:", fx.explain(compiled, *arguments))


if __name__ == "__main__":
    main()
