"""Reductions, scans and searches against NumPy."""

import itertools
import operator

import numpy as np
import pytest

import fusile as fx
from tests.ops.checks import (
    BFLOAT16,
    FLOATS,
    NUMBERS,
    SIZES,
    assert_same,
    check_cases,
    check_results,
    in_both,
    sample,
)


def precisely(function, **options):
    """NumPy's function, with narrow floats computed in float64 and rounded once."""

    def call(x):
        if x.dtype not in (*FLOATS, BFLOAT16):
            return function(x, **options)
        result = function(x.astype(np.float64), **options)
        return result.astype(x.dtype) if result.dtype.kind == "f" else result

    return call


def max_abs(x, **options):
    return np.abs(x).max(**options)


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


REFERENCES = {
    "max_abs": max_abs,
    "cumulative_min": np.minimum.accumulate,
    "cumulative_max": np.maximum.accumulate,
    "softmax": softmax,
    "log_softmax": lambda x, axis: np.log(softmax(x, axis)),
}
TOTALS = ["sum", "prod", "mean", "any", "all", "count_nonzero"]
EXTREMES = ["max", "min", "max_abs", "argmax", "argmin"]
SCANS = ["cumulative_sum", "cumulative_prod", "cumulative_min", "cumulative_max"]


def cases_for(names, axes, **options):
    return {
        (name, axis): (
            lambda x, name=name, axis=axis: getattr(fx, name)(x, axis=axis, **options),
            precisely(REFERENCES.get(name) or getattr(np, name), axis=axis, **options),
        )
        for name, axis in itertools.product(names, axes)
    }


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_every_dtype(backend, dtype):
    x = sample((3, 11), dtype)
    check_cases(cases_for(TOTALS + EXTREMES + SCANS, [-1]), x, ulps=32)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_every_axis(backend, dtype):
    cases = cases_for(["sum", "min", "var"], [None, 0, 1, (0, 2), ()])
    cases |= cases_for(["argmax"], [None, 0, 1]) | cases_for(SCANS[::3], [0, 1])
    cases |= cases_for(["mean", "argmin", "std"], [None, -2], keepdims=True)
    check_cases(cases, sample((3, 5, 9), dtype), ulps=64)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_sizes_around_the_vector_width(backend, dtype):
    cases = cases_for(["sum", "max", "argmin", "cumulative_sum"], [0, 1])
    jitted = check_cases(cases, sample((20, 40), dtype), ulps=64)
    for rows, columns in zip(SIZES[1:], SIZES[:0:-1]):
        x = sample((rows, columns), dtype)
        check_results(cases, jitted(x), [x], ulps=128)


def test_strided_views(backend):
    cases = {}
    views = {"stepped": operator.itemgetter(np.s_[::-2, 1::3]), "turned": operator.attrgetter("T")}
    for label, (ours, theirs) in cases_for(["sum", "argmax", "cumulative_min"], [0, 1]).items():
        for name, view in views.items():
            cases[label, name] = [lambda x, f=f, view=view: f(view(x)) for f in (ours, theirs)]
    check_cases(cases, sample((9, 35), "float32"), ulps=32)


def test_empty_and_0d(backend):
    cases = cases_for(TOTALS, [None, 0, 1]) | cases_for(EXTREMES, [1]) | cases_for(SCANS, [0, 1])
    check_cases(cases, sample((0, 3), "float32"))
    check_cases(cases_for([*TOTALS, *EXTREMES, "var"], [None]), sample((), "float32"))
    assert fx.softmax(fx.ones((2, 0))).shape == (2, 0)
    for name in EXTREMES:
        with pytest.raises(ValueError, match=r"float64\[0, 3\].*axis 0 is empty"):
            getattr(fx, name)(fx.ones((0, 3)), axis=0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_wins_and_ties_go_first(backend, dtype):
    x = np.round(sample((4, 37), dtype) / 3)
    x[0, [5, 30]], x[1, 36], x[2, 0] = np.nan, np.nan, np.inf
    cases = cases_for(EXTREMES + SCANS[2:], [0, 1])
    for name, part in itertools.product(("max", "min"), (0, 1)):
        ours, theirs = getattr(fx, f"{name}_with_indices"), getattr(np, "arg" * part + name)
        cases[name, "with indices", part] = (
            lambda x, f=ours, part=part: f(x, axis=1)[part],
            precisely(theirs, axis=1),
        )
    check_cases(cases, x)


@pytest.mark.parametrize("dtype", [*FLOATS, BFLOAT16], ids=str)
def test_softmax_and_spread(backend, dtype):
    cases = cases_for(["softmax", "log_softmax"], [0, -1]) | cases_for(["std"], [1], correction=1)
    check_cases(cases, (sample((5, 19)) + 200).astype(dtype), ulps=64)


def test_intermediates_do_not_overflow_or_cancel(backend):
    assert fx.std(fx.asarray([-300, 300], dtype=fx.float16)).item() == 300
    assert fx.mean(fx.full(3000, 60000, fx.float16)).item() == 60000
    assert fx.var(fx.asarray([1e9 + 1, 1e9 + 3])).item() == 1
    assert fx.var(fx.asarray([1 + 1j, -1 - 1j]), ddof=1).item() == 4
    assert fx.log_softmax(fx.asarray([0.0, -2000.0])).tolist() == [0, -2000]
    assert fx.ones((2**25, 2), fx.float32).mean(0).tolist() == [1, 1]


def test_reducer(backend):
    theirs = {"SUM": np.sum, "MEAN": np.mean, "MIN": np.min, "MAX": np.max, "PRODUCT": np.prod}
    cases = {
        reducer: (
            lambda x, reducer=reducer: fx.reduce(x.T, reducer, axis=1),
            precisely(theirs[reducer.name], axis=0),
        )
        for reducer in fx.Reducer
    }
    check_cases(cases, sample((4, 9), "int32"))
    with pytest.raises(TypeError, match=r"Reducer\.SUM"):
        fx.reduce([1], "sum")


def test_methods_and_options(backend):
    cases = in_both(
        narrow=lambda xp, x: x.sum(0, xp.int8),
        mean=lambda xp, x: x.mean(dtype=xp.float32),
        flat=lambda xp, x: x.cumsum() + x.cumprod(),
        ddof=lambda xp, x: x.std(1, ddof=1, keepdims=True),
        initial=lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True),
        diff=lambda xp, x: xp.diff(x, n=2, prepend=0, append=x),
        changes=lambda xp, x: xp.diff(x > 0, axis=0),
    )
    check_cases(cases, sample((3, 4), "int16"))


def test_sorting_and_sets(backend):
    cases = in_both(
        sort=lambda xp, x: xp.sort(x, axis=0),
        argsort=lambda xp, x: xp.argsort(x, stable=True),
        searchsorted=lambda xp, x: xp.searchsorted(xp.sort(x[0]), x, side="right"),
        nonzero=lambda xp, x: xp.stack(xp.nonzero(x > 1)),
        few=lambda xp, x: xp.isin(x, [1, 2, 300]),
        many=lambda xp, x: xp.isin(x + 7, x, invert=True),
        inverse=lambda xp, x: xp.unique_inverse(x).inverse_indices,
        counts=lambda xp, x: xp.stack(xp.unique_counts(x)),
    )
    cases["values"] = fx.unique_values, np.unique
    cases["first"] = lambda x: fx.unique_all(x).indices, lambda x: np.unique(x, True)[1]
    cases["down"] = lambda x: fx.argsort(x, descending=True), lambda x: np.argsort(-x, stable=True)
    check_cases(cases, sample((4, 11), "int32"))
    assert_same(fx.unique_values([np.nan, 1, np.nan]), [1, np.nan, np.nan])


def test_wrong_axes():
    x = fx.ones((2, 3))
    with pytest.raises(np.exceptions.AxisError, match=r"mean of float64\[2, 3\]: axis 2"):
        x.mean(2)
    with pytest.raises(ValueError, match="repeat"):
        fx.sum(x, (0, -2))
    with pytest.raises(TypeError, match="an axis is an integer"):
        fx.max(x, 1.0)
    with pytest.raises(ValueError, match="give an axis"):
        fx.cumulative_sum(x)


def test_the_lowest_integer_has_the_largest_magnitude():
    assert fx.max_abs(np.array([-128, 5], np.int8)).item() == 127


def test_a_position_among_only_nan_is_an_error_under_jit_too():
    find = fx.jit(lambda x: np.nanargmax(x, axis=1))
    assert find(np.array([[np.nan, 1.0], [2.0, np.nan]])).tolist() == [1, 0]
    with pytest.raises(IndexError):
        find(np.array([[np.nan, 1.0], [np.nan, np.nan]]))
