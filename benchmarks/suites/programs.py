"""Ten ordinary NumPy programs, run as they stand and with only `fusile.jit` added.

Tests can reuse them: `program.function(*program.inputs(small=True))` for each of `PROGRAMS`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator

from benchmarks.checking import check
from benchmarks.definitions import Case, Measurement, Section
from benchmarks.engines import Engine
from benchmarks.timing import median_time


def black_scholes(spot: ndarray, strike: ndarray, years: ndarray) -> tuple[ndarray, ndarray]:
    """Price European calls and puts."""
    rate, volatility = 0.02, 0.3

    def normal_cdf(x: ndarray) -> ndarray:
        k = 1 / (1 + 0.2316419 * np.abs(x))
        series = 0.31938153 + k * (
            -0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))
        )
        tail = np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi) * k * series
        return np.where(x > 0, 1 - tail, tail)

    spread = volatility * np.sqrt(years)
    upper = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(upper) - discounted * normal_cdf(upper - spread)
    return call, call - spot + discounted


def kmeans_step(points: ndarray, centres: ndarray) -> tuple[ndarray, ndarray]:
    """Assign each point to its nearest centre, and move the centres."""
    labels = np.argmin(((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2), axis=1)
    members = (labels[:, None] == np.arange(len(centres))).astype(points.dtype)
    return members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None], labels


def game_of_life(board: ndarray) -> ndarray:
    """Advance a wrapping board by four generations."""
    for _ in range(4):
        columns = board + np.roll(board, 1, axis=0) + np.roll(board, -1, axis=0)
        neighbours = columns + np.roll(columns, 1, axis=1) + np.roll(columns, -1, axis=1) - board
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
    return board


def heat_equation(grid: ndarray) -> ndarray:
    """Diffuse heat for five steps, in place, and return the mean temperature."""
    for _ in range(5):
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid[1:-1, 1:-1] += 0.2 * (around - 4 * grid[1:-1, 1:-1])
    return grid.mean()


def n_body(positions: ndarray, velocities: ndarray, masses: ndarray) -> tuple[ndarray, ndarray]:
    """Take one step of softened gravity between all pairs."""
    offsets = positions[np.newaxis, :, :] - positions[:, np.newaxis, :]
    pull = masses * (np.sum(offsets**2, axis=-1) + 0.01) ** -1.5
    velocities = velocities + 0.001 * np.sum(offsets * pull[:, :, np.newaxis], axis=1)
    return positions + 0.001 * velocities, velocities


def mandelbrot(real_axis: ndarray, imaginary_axis: ndarray) -> ndarray:
    """Count the steps, up to twenty, for which each point stays near the origin."""
    start_real, start_imaginary = np.meshgrid(real_axis, imaginary_axis)
    real, imaginary = np.zeros_like(start_real), np.zeros_like(start_real)
    counts = np.zeros(real.shape, dtype=np.int32)
    for _ in range(20):
        inside = real * real + imaginary * imaginary <= 4
        counts += inside
        real, imaginary = (
            np.where(inside, real * real - imaginary * imaginary + start_real, real),
            np.where(inside, 2 * real * imaginary + start_imaginary, imaginary),
        )
    return counts


def logistic_regression(features: ndarray, labels: ndarray, weights: ndarray) -> ndarray:
    """Take five steps of gradient descent with weight decay."""
    for _ in range(5):
        probabilities = 1 / (1 + np.exp(-np.dot(features, weights)))
        gradient = np.dot(features.T, probabilities - labels) / len(labels)
        weights = weights - 0.5 * (gradient + 0.01 * weights)
    return weights


def sobel_edges(image: ndarray) -> ndarray:
    """Return the edge strength of an 8-bit colour image, with weak edges removed."""
    colours = image.astype(np.float32)
    gray = 0.299 * colours[..., 0] + 0.587 * colours[..., 1] + 0.114 * colours[..., 2]
    padded = np.pad(gray, 1, mode="edge")
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    strength = np.hypot(
        across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    )
    strength -= 40
    strength[strength < 0] = 0
    return strength / strength.max()


def asian_option(shocks: ndarray) -> tuple[ndarray, ndarray]:
    """Price an option on a path's average by Monte Carlo; return the mean and its error."""
    interval = 1 / shocks.shape[1]
    paths = 100 * np.exp(np.cumsum(0.01 * interval + 0.2 * interval**0.5 * shocks, axis=1))
    payoffs = np.exp(-0.03) * np.maximum(paths.mean(axis=1) - 100, 0)
    return payoffs.mean(), payoffs.std() / len(payoffs) ** 0.5


def group_statistics(readings: ndarray, groups: ndarray) -> tuple[ndarray, ndarray]:
    """Fill gaps and clip outliers in a table, then score each row against its group's mean."""
    scores = (readings - np.nanmean(readings, axis=0)) / np.nanstd(readings, axis=0)
    sizes = np.linalg.norm(np.clip(np.nan_to_num(scores), -3, 3), axis=1)
    totals, counts = np.zeros(64), np.zeros(64)
    np.add.at(totals, groups, sizes)
    np.add.at(counts, groups, 1)
    means = totals / np.maximum(counts, 1)
    return means, sizes - means[groups]


@dataclass(frozen=True)
class Program:
    """A function, and how to draw its arguments for a size."""

    function: Callable[..., Any]
    draw: Callable[[Generator, int], tuple[ndarray, ...]]
    size: int
    tolerance: float = 1e-9

    @property
    def name(self) -> str:
        """The function's name."""
        return self.function.__name__

    def inputs(self, small: bool = False) -> tuple[ndarray, ...]:
        """Return new arguments with the same values each time; `small` ones suit a test."""
        return self.draw(np.random.default_rng(0), 37 if small else self.size)

    def measure(self, engine: Engine, budget: float) -> Measurement:
        """Check the results and the writes to the arguments, then time NumPy in to NumPy out."""
        compiled = engine.compile(self.function)
        arguments, reference_arguments = self.inputs(), self.inputs()
        check(compiled(*arguments), self.function(*reference_arguments), self.tolerance)
        check(*([np.nan_to_num(x) for x in both] for both in (arguments, reference_arguments)))
        return Measurement(median_time(lambda: compiled(*arguments), budget))


def _readings(random: Generator, rows: int) -> tuple[ndarray, ...]:
    readings = random.standard_normal((rows, 8))
    readings[random.random(readings.shape) < 0.05] = np.nan
    return readings, random.integers(64, size=rows)


def _labelled(random: Generator, rows: int) -> tuple[ndarray, ...]:
    features = random.standard_normal((rows, 32))
    return features, (features.sum(axis=1) > 0).astype(np.float64), np.zeros(32)


PROGRAMS = [
    Program(
        black_scholes,
        lambda random, n: (*random.uniform(20, 60, (2, n)), random.uniform(0.25, 5, n)),
        1_000_000,
    ),
    Program(kmeans_step, lambda random, n: (random.random((n, 8)), random.random((16, 8))), 50_000),
    Program(game_of_life, lambda random, n: (random.integers(2, size=(n, n), dtype="u1"),), 2000),
    Program(heat_equation, lambda random, n: (random.random((n, n)),), 1000),
    Program(n_body, lambda random, n: (*random.random((2, n, 3)), random.random(n)), 1000),
    Program(mandelbrot, lambda _, n: (np.linspace(-2, 0.6, n), np.linspace(-1.2, 1.2, n)), 600),
    Program(logistic_regression, _labelled, 100_000),
    Program(
        sobel_edges,
        lambda random, n: (random.integers(256, size=(n, n * 16 // 9, 3), dtype="u1"),),
        1080,
        tolerance=1e-4,
    ),
    Program(asian_option, lambda random, n: (random.standard_normal((n, 252)),), 10_000),
    Program(group_statistics, _readings, 200_000),
]

SUITE = (
    Section(
        "NumPy programs",
        ("numpy", "fusile"),
        tuple(Case(program.name, program.measure) for program in PROGRAMS),
        worst_target=1.0,
    ),
)
