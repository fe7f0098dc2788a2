"""Comparing fusile with NumPy: sample data, and running many cases as one program."""

import warnings
from collections import Counter

import ml_dtypes
import numpy as np

import fusile as fx

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(name) for name in ("float16", "float32", "float64")]
COMPLEX = [np.dtype("complex64"), np.dtype("complex128")]
BOOL = np.dtype(bool)
REAL = [*INTEGERS, *FLOATS, BFLOAT16]
NUMBERS = [BOOL, *REAL, *COMPLEX]
# The only operations on real numbers that the cpu backend does not compile.
LEFT_TO_NUMPY = {"sort", "argsort", "searchsorted", "nonzero"}
# Around one, two and four vectors of every width in use.
SIZES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129]


def sample(shape, dtype=np.float64, seed=0, special=False):
    """Small random values of both signs; with ``special``, the dtype's extreme ones among them."""
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind in "biu":
        data = np.asarray(random.integers(0 if dtype.kind == "u" else -9, 10, shape))
        data = np.asarray(data > 0) if dtype.kind == "b" else data.astype(dtype)
        extremes = [] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0]
    else:
        data = random.normal(0, 2, shape)
        data = np.array(
            data + 1j * random.normal(0, 2, shape) if dtype.kind == "c" else data, dtype
        )
        extremes = [] if dtype.kind == "c" else [np.nan, np.inf, -np.inf, 0.0, -0.0]
    if special:
        for place, value in zip(random.permutation(data.size), extremes * 2):
            data.flat[place] = value
    return data


def assert_same(actual, expected, label="", ulps=8):
    """Equal shapes and dtypes, and values that are equal up to rounding."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), label
    if expected.dtype.kind in "biuOT":
        np.testing.assert_array_equal(actual, expected, err_msg=str(label))
        return
    tolerance = ulps * float(ml_dtypes.finfo(expected.dtype).eps)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(
        actual.astype(wide), expected.astype(wide), tolerance, tolerance, err_msg=str(label)
    )


def quietly(function, *arguments):
    """Call NumPy without its warnings about overflow, NaN and empty slices."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments)


def check_cases(cases, *operands, ulps=8):
    """Check ``{label: (ours, NumPy's)}`` under one `jit` and lazily; return the jitted function."""

    def run_all(*arrays):
        return [ours(*arrays) for ours, _ in cases.values()]

    jitted, before = fx.jit(run_all), fx.stats()
    results = jitted(*operands)
    check_results(cases, results, operands, ulps)
    if not any(np.iscomplexobj(x) for x in (*operands, *results)):
        handed = Counter(fx.stats().fallback_operations) - Counter(before.fallback_operations)
        assert set(handed) <= LEFT_TO_NUMPY
    check_results(cases, run_all(*map(fx.asarray, operands)), operands, ulps)
    return jitted


def check_results(cases, results, operands, ulps=8):
    """Compare one result for each case with NumPy's."""
    for (label, (_, reference)), actual in zip(cases.items(), results, strict=True):
        assert_same(actual, quietly(reference, *operands), label, ulps)


def in_both(**functions):
    """Cases from functions that take the namespace first."""
    return {
        label: (lambda *x, f=f: f(fx, *x), lambda *x, f=f: f(np, *x))
        for label, f in functions.items()
    }
