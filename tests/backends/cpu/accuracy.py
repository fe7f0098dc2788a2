"""Measures the math functions against a higher precision, in units in the last place."""

import mpmath
import numpy as np
import scipy.special

from fusile.backends.cpu.math import FUNCTIONS
from tests.backends.cpu.vector_harness import emitter, pairs, run, special_values

NAMES = sorted([*FUNCTIONS, "power", "sqrt"])
BINARY = {"atan2", "hypot", "logaddexp", "power"}
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 60
_BATCH = 250_000


def _long_erf(x):
    """erf's series of positive terms, summed from the smallest, in long double."""
    x = np.clip(x, -7, 7)
    total = np.ones_like(x)
    for k in range(160, 0, -1):
        total = 1 + total * (2 * x * x) / (2 * k + 1)
    with mpmath.workdps(30):
        factor = np.longdouble(str(2 / mpmath.sqrt(mpmath.pi)))
    return factor * x * np.exp(-x * x) * total


def reference(name, *operands):
    """The result in float64 for float32 operands, and in long double for float64."""
    single = operands[0].itemsize == 4
    wide = [x.astype(np.float64 if single else np.longdouble) for x in operands]
    if name == "erf":
        return (scipy.special.erf if single else _long_erf)(*wide)
    return (scipy.special.expit if name == "sigmoid" else getattr(np, name))(*wide)


def _arguments(dtype, count, rng):
    """All magnitudes, the ranges that matter most, and the surroundings of each awkward point."""
    info, part = np.finfo(dtype), count // 8
    signs = rng.choice([-1, 1], part)
    top, bottom = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    awkward = [1, 0.5, 2, 0.5**0.5, 2**0.5, np.log(2) / 2, top, top + np.log(2), bottom, info.tiny]
    closeness = 1 + rng.normal(size=part) * 2 ** -rng.uniform(2, info.nmant + 2, part)
    turns = np.rint(2 ** rng.uniform(0, 18 if dtype.itemsize == 4 else 42, part))
    groups = [
        np.frombuffer(rng.bytes(part * dtype.itemsize), dtype),
        rng.uniform(-1, 1, part),
        rng.uniform(-10, 10, part),
        rng.normal(size=part),
        rng.uniform(bottom - 2, -bottom, part) * rng.choice([1, 1.5], part),
        signs * 2 ** rng.uniform(-30, 60, part),
        signs * rng.choice(awkward, part) * closeness,
        signs * turns * (np.pi / 2),
    ]
    return np.concatenate([group.astype(dtype) for group in groups])


def operands_for(name, dtype, count, seed=0):
    """Special values, and about ``count`` random points."""
    rng = np.random.default_rng(seed)
    edges, x = special_values(dtype), _arguments(dtype, count, rng)
    if name not in BINARY:
        return [np.concatenate([edges, x])]
    y = rng.permutation(_arguments(dtype, count, rng))
    if name == "power":  # Most random pairs overflow, so aim at finite results of every size.
        aimed = rng.uniform(-1.1, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x))
        y[::2] = np.where(x < 0, np.rint(aimed), aimed)[::2]
    else:
        y[::2] = (x * rng.normal(size=len(x)))[::2]
    return [np.concatenate(parts) for parts in zip(pairs(edges), (x, y))]


def ulp_errors(name, actual, exact, operands):
    """Each error; infinite for a wrong NaN, sign or special value."""
    info, nearest = np.finfo(actual.dtype), exact.astype(actual.dtype)
    size = abs(exact)
    if name == "logaddexp":  # A sum that can cancel, as in NumPy; judge it by its larger term.
        larger = np.maximum(*operands)
        size = np.fmax(size, np.fmax(abs(larger), exact - larger))
    exponent = np.frexp(np.clip(size, info.tiny, info.max))[1]
    limit = np.ldexp(exact.dtype.type(1), info.maxexp)  # Infinity counts as the next float.
    gap = abs(np.clip(actual.astype(exact.dtype), -limit, limit) - np.clip(exact, -limit, limit))
    errors = np.ldexp(gap, info.nmant + 1 - exponent).astype(np.float64)
    wrong = np.isnan(actual) | (((exact == 0) | np.isinf(exact)) & (actual != nearest))
    if name != "logaddexp":
        wrong |= np.signbit(actual) != np.signbit(exact)
    errors[wrong] = np.inf
    return np.where(np.isnan(exact), np.where(np.isnan(actual), 0, np.inf), errors)


def errors_at(name, operands, targets):
    """For each target, the largest error and the operands that give it."""
    exact, found = reference(name, *operands), []
    for target in targets:
        (actual,) = run(lambda *x: [emitter(name)(*x)], *operands, target=target)
        errors = ulp_errors(name, actual, exact, operands)
        found.append((errors.max(), [x[errors.argmax()].item() for x in operands]))
    return found


def largest_error(name, dtype, targets, points):
    """`errors_at` over the whole range."""
    with np.errstate(all="ignore"):
        batches = [
            errors_at(name, operands_for(name, dtype, min(points, _BATCH), seed), targets)
            for seed in range(-(-points // _BATCH))
        ]
    return [max(column, key=lambda found: found[0]) for column in zip(*batches)]
