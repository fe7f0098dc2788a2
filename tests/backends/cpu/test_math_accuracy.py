"""The math functions against a higher precision, and the results that must be exact."""

import numpy as np
import pytest

from fusile.ir.dtypes import float32, float64
from tests.backends.cpu.accuracy import (
    HAS_LONG_DOUBLE,
    NAMES,
    errors_at,
    largest_error,
    operands_for,
    reference,
)
from tests.backends.cpu.vector_harness import (
    assert_same,
    emitter,
    run,
    runnable_targets,
    special_values,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TARGETS = runnable_targets()
HOST = list(TARGETS.values())[-1]
LIMIT = 4
_wider = pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="long double is no wider than float64 here")
on_both_dtypes = pytest.mark.parametrize(
    "dtype", [float32, pytest.param(float64, marks=_wider)], ids=str
)
on_every_level = pytest.mark.parametrize("level", TARGETS)


def apply(name, *operands, target=HOST, lanes=16):
    return run(lambda *x: [emitter(name)(*x)], *operands, target=target, lanes=lanes)[0]


@on_both_dtypes
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("points", [40_000, pytest.param(20_000_000, marks=pytest.mark.slow)])
def test_error_over_the_whole_range(name, dtype, points):
    for level, (error, where) in zip(TARGETS, largest_error(name, dtype, TARGETS.values(), points)):
        assert error <= LIMIT, f"{error} ULP at {where} on {level}"


@on_both_dtypes
@pytest.mark.parametrize("name", NAMES)
def test_a_lane_depends_on_neither_its_neighbours_nor_their_number(name, dtype):
    operands = operands_for(name, dtype, 4000)
    usual = apply(name, *operands)
    order = np.random.default_rng(0).permutation(len(usual))
    for lanes in (1, 4, 32):
        shuffled = [x[order] for x in operands]
        assert_same(apply(name, *shuffled, lanes=lanes), usual[order], lanes, *shuffled)


@on_both_dtypes
@on_every_level
def test_results_that_users_expect_to_be_exact(dtype, level):
    def check(name, expected, *operands):
        arrays = [np.asarray(x, dtype) for x in np.broadcast_arrays(expected, *operands)]
        actual = apply(name, *arrays[1:], target=TARGETS[level])
        assert_same(actual, arrays[0], name, *arrays[1:])

    info, whole = np.finfo(dtype), np.arange(1.0, 256)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(11 if dtype == float32 else 23)
    powers_of_ten = [float(10 ** int(n)) for n in tens]
    check("exp2", np.ldexp(1.0, twos), twos)
    check("log2", twos, np.ldexp(1.0, twos))
    check("power", np.ldexp(1.0, twos), 2, twos)
    check("log10", tens, powers_of_ten)
    check("power", powers_of_ten, 10, tens)
    check("power", -whole * whole * whole, -whole, 3)
    check("power", whole, whole * whole, 0.5)
    check("cbrt", -whole, -whole * whole * whole)
    check("hypot", 5 * whole, 3 * whole, 4 * whole)
    scales = np.ldexp(1.0, twos[:-3])
    check("hypot", 5 * scales, 3 * scales, -4 * scales)
    check("hypot", [0, 2, np.inf, np.inf], [0, 0, np.nan, -np.inf], [-0.0, -2, np.inf, 1])
    check("exp", [1, 0, 0], [0, -1e9, -np.inf])
    check("cosh", [1], [0])
    check("cos", [1, -1, 1], [0, np.pi, 2 * np.pi])
    check("sin", [1, -1], [np.pi / 2, -np.pi / 2])
    check("asin", [np.pi / 2, -np.pi / 2], [1, -1])
    check("acos", [0, np.pi / 2, np.pi], [1, 0, -1])
    check("atan", [np.pi / 4, np.pi / 2], [1, np.inf])
    check("atan2", [np.pi, -np.pi, np.pi / 2], [0.0, -0.0, 1], [-1, -1, 0])
    check("sigmoid", [0, 0.5, 1, 1], [-1e9, 0, 50, np.inf])
    for name in ("tanh", "erf"):
        check(name, [-1, 1, 1], [-np.inf, 25, 1e30])


@on_both_dtypes
@on_every_level
def test_bounded_functions_stay_within_one(dtype, level):
    rng, count = np.random.default_rng(0), 200_000
    near = rng.normal(size=count) * np.finfo(dtype).eps ** rng.uniform(0.4, 0.6, count)
    peaks = (rng.integers(-4, 5, count) * (np.pi / 2) + near).astype(dtype)
    tails = rng.uniform(3, 45, count).astype(dtype)
    for name, x in dict(sin=peaks, cos=peaks, tanh=tails, erf=tails, sigmoid=tails).items():
        assert abs(apply(name, x, target=TARGETS[level])).max() == 1, name


@on_both_dtypes
def test_powers_with_a_literal_operand(dtype):
    x = np.concatenate([special_values(dtype), np.linspace(-30, 30, 1001, dtype=dtype)])
    numbers, power = [0, 1, 2, 3, 4, -1, -2, 1.5, 10, np.inf, np.nan], emitter("power")
    for order in (1, -1):
        results = run(
            lambda x, order=order: [power(*[x, x.like(number)][::order]) for number in numbers],
            x,
            target=HOST,
            lanes=4,
        )
        for number, result in zip(numbers, results):
            expected = reference("power", *[x, np.full_like(x, number)][::order]).astype(dtype)
            assert np.array_equal(np.isnan(result), np.isnan(expected))
            np.testing.assert_array_max_ulp(result[result == result], expected[result == result], 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sigmoid", "sin", "cos"])
def test_every_ordinary_float32(name):
    first, last = np.array([2**-13, 128], float32).view(np.int32)
    for start in range(first, last, 1 << 18):
        x = np.arange(start, start + (1 << 18), dtype=np.int32).view(float32)
        for error, where in errors_at(name, [np.concatenate([x, -x])], TARGETS.values()):
            assert error <= LIMIT, f"{error} ULP at {where}"
