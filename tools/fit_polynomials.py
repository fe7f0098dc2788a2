"""Fit the polynomials and tables of the vector math functions, and write ``coefficients.py``.

Run ``python tools/fit_polynomials.py``, then ``python -m tools.accuracy`` to see the effect.
Each polynomial gets the fewest terms that meet its tolerance. Errors are in units of the dtype's
rounding error, 2**-24 or 2**-53, after a weight that turns them into errors of the final result.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 50
OUTPUT = Path(__file__).parent.parent / "src/fusile/backends/cpu/math/coefficients.py"
PRECISION = {4: 24, 8: 53}
Curve = Callable[[Any], Any]


class Fit(NamedTuple):
    """A polynomial to find. ``tolerances`` has an entry for each item size that needs it."""

    meaning: str
    function: Curve
    weight: Curve
    low: Any
    high: Any
    tolerances: dict[int, float]


def rounded(value: Any, bits: int, direction: str = "n") -> Any:
    """A number cut to so many bits: to the nearest, or with ``"d"`` towards zero."""
    return mp.fadd(value, 0, prec=bits, rounding=direction)


def minimax(basis: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The mix of columns with the least largest error, by Lawson's reweighted least squares."""
    orthogonal, triangle = np.linalg.qr(basis)
    emphasis = np.ones(len(goal))
    for _ in range(150):
        weighted = orthogonal.T * emphasis
        mix = np.linalg.solve(weighted @ orthogonal, weighted @ goal)
        emphasis *= abs(orthogonal @ mix - goal) + 1e-300
        emphasis = emphasis / emphasis.max() + 1e-9
    return np.linalg.solve(triangle, mix)


def fit(
    function: Curve, weight: Curve, low: Any, high: Any, terms: int, bits: int
) -> tuple[list[Any], float]:
    """Coefficients of so many bits, constant term first, and their largest weighted error.

    They are rounded one at a time, and the later ones fitted again to make up for it.
    """
    nodes = np.cos(np.pi * (np.arange(40 * terms) + 0.5) / (40 * terms))
    low, high = mp.mpf(low), mp.mpf(high)
    x = np.array([(high + low + (high - low) * node) / 2 for node in nodes])
    weights = np.array([float(weight(point)) for point in x])
    # Chebyshev's basis lets float64 solve for corrections to the exact running answer.
    basis = np.polynomial.chebyshev.chebvander(nodes, terms - 1) * weights[:, None]
    monomials = chebyshev_monomials(low, high, terms)
    coefficients = np.array([mp.mpf(0)] * terms)
    goal = np.array([function(point) for point in x])

    def errors() -> np.ndarray:
        return (goal - np.polynomial.polynomial.polyval(x, coefficients)).astype(float) * weights

    for first in [0, *range(terms)]:
        free = terms - first
        mix = minimax(basis[:, :free] * x.astype(float)[:, None] ** first, errors())
        coefficients[first:] += mix.astype(object) @ monomials[:free, :free]
        coefficients[first] = rounded(coefficients[first], bits)
    return list(coefficients), abs(errors()).max()


def chebyshev_monomials(low: Any, high: Any, terms: int) -> np.ndarray:
    """Row k holds the coefficients of the interval's Chebyshev polynomial of degree k."""
    slope, offset = 2 / (high - low), -(high + low) / (high - low)
    rows = np.full((terms + 1, terms + 1), mp.mpf(0))
    rows[0, 0], rows[1, :2] = 1, (offset, slope)
    for k in range(2, terms):
        rows[k] = (rows[k - 1] * offset + np.roll(rows[k - 1], 1) * slope) * 2 - rows[k - 2]
    return rows


def shortest(name: str, spec: Fit, itemsize: int, bits: int) -> list[Any]:
    """The first fit that meets the tolerance, with coefficients of so many bits."""
    for terms in range(2, 40):
        coefficients, error = fit(spec.function, spec.weight, spec.low, spec.high, terms, bits)
        error *= 2.0 ** PRECISION[itemsize]
        if error <= spec.tolerances[itemsize]:
            print(f"{name:16} float{itemsize * 8} {terms:2} terms, error {error:.2g}")
            return coefficients
    raise ArithmeticError(f"{name} does not reach its tolerance")


def odd_tail(function: Curve, high: Any, tolerances: dict[int, float], name: str) -> Fit:
    """The fit of ``function(x) = x + x * z * P(z)`` up to ``high``, where ``z = x * x``."""
    return Fit(
        f"{name}(x) = x + x z P(z)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        high**2,
        tolerances,
    )


def even_tail(function: Curve, high: Any, tolerances: dict[int, float], name: str) -> Fit:
    """The fit of ``function(x) = 1 + z * P(z)`` up to ``high``, where ``z = x * x``."""
    return Fit(
        f"{name} = 1 + z P(z)",
        lambda z: (function(mp.sqrt(z)) - 1) / z,
        lambda z: z / function(mp.sqrt(z)),
        0,
        high**2,
        tolerances,
    )


def both(tolerance: float) -> dict[int, float]:
    """One tolerance for float32 and float64."""
    return {4: tolerance, 8: tolerance}


def exponential_weight(x: Any) -> Any:
    """Floats above 1 are twice as far apart as those below."""
    return -x if x < 0 else x / 2


def erf_tail(end: float, tolerances: dict[int, float]) -> Fit:
    """The fourth root of erfc is far nearer to a polynomial than erfc is."""
    return Fit(
        "erf(1 + x) = 1 - P(x)**4",
        lambda x: mp.erfc(1 + x) ** 0.25,
        # The far end counts for more than its due, so that the result there is exactly 1.
        lambda x: 4 * (mp.erfc(1 + x) + 10 * mp.erfc(end)) ** 0.75,
        0,
        end - 1,
        tolerances,
    )


# The ranges reach a little past their ideal ends, since the reductions round.
HALF_LN2 = mp.ln2 / 2 + 1e-4
ROOT_HALF, ROOT_TWO = mp.sqrt(0.5) - 1e-6, mp.sqrt(2) + 1e-6
ATANH_END = (ROOT_TWO - 1) / (ROOT_TWO + 1)

FITS: dict[str, list[Fit]] = {
    "EXP": [
        Fit(
            "exp(x) = 1 + x P(x)",
            lambda x: mp.expm1(x) / x,
            exponential_weight,
            -HALF_LN2,
            HALF_LN2,
            {4: 1.3, 8: 0.5},
        )
    ],
    "EXP2": [
        Fit(
            "2**x = 1 + x P(x)",
            lambda x: (2**x - 1) / x,
            exponential_weight,
            -0.5,
            0.5,
            both(0.5),
        )
    ],
    "EXPM1": [
        Fit(
            "exp(x) = 1 + x + x**2 P(x)",
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: abs(x**2 / mp.expm1(x)),
            -HALF_LN2,
            HALF_LN2,
            both(0.3),
        )
    ],
    "SINH": [odd_tail(mp.sinh, HALF_LN2, both(0.2), "sinh")],
    "COSH": [even_tail(mp.cosh, HALF_LN2, both(0.2), "cosh(x)")],
    "COTH": [even_tail(lambda x: x * mp.coth(x), HALF_LN2 / 2, both(0.2), "x coth(x)")],
    "LOG": [
        Fit(
            "log(1 + x) = x + x**2 P(x)",
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: abs(x**2 / mp.log1p(x)),
            ROOT_HALF - 1,
            ROOT_TWO - 1,
            {4: 0.6},
        )
    ],
    "LOG_NEAR_ONE": [
        Fit(
            "log(1 + x) = x + x**2 P(x), for what LOG_RECIPROCALS leaves",
            lambda x: (mp.log1p(x) - x) / x**2,
            lambda x: x**2 / max(abs(x), 0.2 * (abs(x) > 0.0251)),
            -1 / 31.9,
            1 / 29.9,
            both(0.6),
        )
    ],
    "ATANH": [odd_tail(mp.atanh, ATANH_END, {8: 0.1}, "atanh")],
    "ATANH_PRECISE": [
        Fit(
            "atanh(x) = x + x z / 3 + x z**2 P(z)",
            lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
            lambda z: z**2,
            0,
            ATANH_END**2,
            {8: 1e-4},
        )
    ],
    "CBRT": [Fit("cbrt(x) = P(x)", mp.cbrt, lambda x: 1, ROOT_HALF, ROOT_TWO, {4: 500, 8: 1e7})],
    "SIN": [
        odd_tail(mp.sin, mp.pi / 2 + 0.015, {4: 0.2}, "sin"),
        odd_tail(mp.sin, mp.pi / 2 + 0.001, {8: 0.2}, "sin"),
    ],
    "COT": [even_tail(lambda x: x * mp.cot(x), mp.pi / 4 + 0.01, both(0.2), "x cot(x)")],
    "ASIN": [odd_tail(mp.asin, 0.5, both(0.2), "asin")],
    "ATAN": [odd_tail(mp.atan, 1, both(0.4), "atan")],
    "ERF": [
        Fit(
            "erf(x) = x + x P(z)",
            lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
            lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
            0,
            1,
            both(0.6),
        )
    ],
    "ERF_TAIL": [erf_tail(4, {4: 0.3}), erf_tail(6, {8: 0.3})],
}

# float32's power works in float64, so these have its coefficients and float32's tolerances.
WIDE_FITS = {
    "WIDE_LOG2": Fit(
        "log2(1 + x) = x P(x)",
        lambda x: mp.log(1 + x, 2) / x,
        lambda x: x / mp.log(1 + x, 2),
        ROOT_HALF - 1,
        ROOT_TWO - 1,
        {4: 0.003},
    ),
    "WIDE_EXP2": FITS["EXP2"][0]._replace(tolerances={4: 0.05}),
}


def log_tables(bits: int) -> tuple[list[Any], list[Any]]:
    """Reciprocals of about k / 20 and the logarithms that they take away, at index k % 16."""
    reciprocals = []
    for k in [*range(16, 31), 15]:
        # Of the floats nearby, take the one whose logarithm loses least in rounding.
        nearby = [rounded(mp.mpf(20) / k + mp.ldexp(i, 1 - bits), bits) for i in range(-40, 41)]
        reciprocals.append(min(nearby, key=lambda x: abs(mp.log(x) - rounded(mp.log(x), bits))))
    return reciprocals, [rounded(-mp.log(x), bits) for x in reciprocals]


def piecewise(function: Curve, slope: float, end: float) -> list[list[Any]]:
    """32 quartics for an odd float32 function: a row of centres, then one for each power.

    Bits 20 to 24 of ``slope * x + 2.125`` name the piece of ``x``, so pieces widen as it grows.
    """
    columns = []
    edges = [(mp.ldexp(8 + k % 8, k // 8 - 2) - 2.125) / slope for k in range(33)]
    for low, high in itertools.pairwise(edges):
        if low < 0:
            tail, _ = fit(lambda x: function(x) / x, lambda x: 1, 0, high, 4, 24)
            columns.append([0, 0, *tail])
            continue
        # The last piece is centred on the end, where the result must be exactly 1.
        centre, high = mp.mpf(end), min(high, end)
        if high < end:  # Of the points near the middle, one whose value loses least in rounding.
            nearby = [rounded((low + high) * (0.5 + i / 2**15), 24) for i in range(-60, 61)]
            centre = min(nearby, key=lambda x: abs(function(x) - rounded(function(x), 24)))
        tail, _ = fit(
            lambda x, at=centre: (function(at + x) - function(at)) / x,
            lambda x, at=centre: abs(x) / function(at + x),
            min(low, end - 0.1) - centre,
            high - centre,
            4,
            24,
        )
        columns.append([centre, rounded(function(centre), 24), *tail])
    return [list(row) for row in zip(*columns)]


def pieces(value: Any, widths: Iterable[int]) -> list[Any]:
    """Positive numbers of so many bits each, whose sum is nearly ``value``."""
    found: list[Any] = []
    for width in widths:
        found.append(rounded(value - sum(found), width, "d"))
    return found


def row_text(values: Iterable[Any], itemsize: int, prefix: str = "") -> str:
    """A tuple, as indented lines of source."""
    kind = np.float32 if itemsize == 4 else float
    text = ", ".join(str(kind(float(value))) for value in values)
    return textwrap.fill(
        f"{prefix}({text}),", 100, initial_indent=" " * 4, subsequent_indent=" " * 8,
        break_on_hyphens=False,
    )  # fmt: skip


def by_size(name: str, meaning: str, rows: dict[int, list[Any]], stored: int = 0) -> str:
    """A dictionary from item size to a tuple, as source."""
    lines = [row_text(row, stored or size, f"{size}: ") for size, row in rows.items()]
    return "\n".join([f"# {meaning}", f"{name} = {{", *lines, "}"])


def sections() -> Iterable[str]:
    """The definitions of the generated module."""
    for name, specs in FITS.items():
        rows = {
            size: shortest(name, spec, size, PRECISION[size])
            for spec in specs
            for size in spec.tolerances
        }
        yield by_size(name, specs[0].meaning, rows)
    for name, spec in WIDE_FITS.items():
        rows = {8: shortest(name, spec, 4, 53)}
        yield by_size(name, f"{spec.meaning}, good enough for float32 results", rows)
    tables = {size: log_tables(bits) for size, bits in PRECISION.items()}
    reciprocals, logarithms = ({size: tables[size][i] for size in tables} for i in (0, 1))
    yield by_size("LOG_RECIPROCALS", "About 20 / k at index k % 16, for k in 15...30", reciprocals)
    yield by_size("LOG_OFFSETS", "-log(LOG_RECIPROCALS)", logarithms)
    for name, value in {"LN2": mp.ln2, "LOG10_2": mp.log10(2)}.items():
        rows = {4: pieces(value, (16, 24)), 8: pieces(value, (42, 53))}
        yield by_size(name, "Two parts; the first times any exponent is exact", rows)
    for name, value in {"LOG2_E": 1 / mp.ln2, "LOG10_E": 1 / mp.ln10}.items():
        rows = {size: pieces(value, [bits] * 2) for size, bits in PRECISION.items()}
        yield by_size(name, "Two parts", rows)
    rows = {size: pieces(mp.pi, [bits] * 3) for size, bits in PRECISION.items()}
    yield by_size("PI", "Three parts", rows)
    rows = {8: pieces(mp.pi, (33, 33, 33, 53))}
    yield by_size("SHORT_PI", "Four parts; the first three times 20 bits are exact", rows)
    for name, function, slope, end in [("TANH", mp.tanh, 3, 9.5), ("ERF", mp.erf, 7.25, 4.0)]:
        lines = [row_text(row, 4) for row in piecewise(function, slope, end)]
        heading = "# The slope that finds a piece, the end of the range, the centres, the quartics"
        yield "\n".join([heading, f"{name}_PIECES = {slope}, {end}, (", *lines, ")"])


HEADER = '''"""Written by ``tools/fit_polynomials.py``; change that script, not this file.

Keys are item sizes. Polynomials start with their constant term, and ``z`` is ``x * x``.
"""

# fmt: off
'''

if __name__ == "__main__":
    OUTPUT.write_text(HEADER + "\n\n".join(sections()) + "\n")
