"""Compares an engine's results with a reference."""

from typing import Any

import numpy as np


class WrongResultError(Exception):
    """An engine's result differs from the reference."""


def widen(array: np.ndarray) -> np.ndarray:
    """Return a floating-point array as float64, and any other as it is."""
    return array.astype(np.float64) if array.dtype.kind == "f" else array


def check(actual: Any, expected: Any, tolerance: float = 2e-4, wrong_share: float = 0.0) -> None:
    """Raise `WrongResultError` unless two arrays, or two sequences of arrays, agree.

    Integers must be equal. A float may be off by `tolerance` times the sum of its own magnitude and
    the array's mean magnitude. `wrong_share` of the elements may differ, for near ties in argmin.
    """
    if isinstance(expected, tuple | list):
        for actual_part, expected_part in zip(actual, expected, strict=True):
            check(actual_part, expected_part, tolerance, wrong_share)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        raise WrongResultError(f"shape {actual.shape}, expected {expected.shape}")
    if expected.dtype.kind == "f":
        magnitude = np.abs(expected)
        right = np.abs(actual - expected) <= tolerance * (magnitude + magnitude.mean())
    else:
        right = actual == expected
    wrong = right.size - np.count_nonzero(right)
    if wrong > wrong_share * right.size:
        raise WrongResultError(f"{wrong} of {right.size} elements differ from the reference")
