"""Fit a damped oscillation to noisy data with Newton's method, and put error bars on the fit.

Run it with ``python examples/curve_fit.py``.
"""

import numpy as np

import fusile as fx

NAMES = ("amplitude", "decay", "frequency", "phase")
TRUTH = np.array([2.0, 0.4, 3.0, 0.5])
NOISE = 0.05


def curve(parameters, t):
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def loss(parameters, t, y):
    """The negative log-likelihood, but for a constant."""
    return 0.5 * np.sum(((curve(parameters, t) - y) / NOISE) ** 2)


@fx.jit
def slope_and_curvature(parameters, t, y):
    return fx.grad(loss)(parameters, t, y), fx.hessian(loss)(parameters, t, y)


def fit(parameters, t, y):
    """The best parameters near a first guess, and their standard errors."""
    for _ in range(100):
        slope, curvature = slope_and_curvature(parameters, t, y)
        # Far from the minimum the curvature can be negative; its magnitude still leads downhill.
        values, vectors = np.linalg.eigh(curvature)
        step = vectors @ (vectors.T @ slope / abs(values))
        if step @ slope < 1e-9:
            break
        while loss(parameters - step, t, y) > loss(parameters, t, y):
            step /= 2
        parameters = parameters - step
    return parameters, np.sqrt(np.diag(np.linalg.inv(curvature)))


def measurements(count=500):
    t = np.linspace(0, 6, count)
    return t, curve(TRUTH, t) + np.random.default_rng(0).normal(0, NOISE, count)


def main():
    parameters, errors = fit(np.array([1.0, 1.0, 2.5, 0.0]), *measurements())
    for name, value, error, truth in zip(NAMES, parameters, errors, TRUTH):
        print(f"{name:>9} = {value:.3f} +/- {error:.3f}  (truly {truth})")


if __name__ == "__main__":
    main()
