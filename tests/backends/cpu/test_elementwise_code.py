"""The code of each exact elementwise primitive, and of each cast, against NumPy."""

import numpy as np
import pytest

from fusile.backends.cpu.conversions import convert
from fusile.ir import dtypes
from tests.backends.cpu.vector_harness import (
    assert_same,
    emitter,
    pairs,
    run,
    runnable_targets,
    special_values,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TARGETS = runnable_targets()
HOST = list(TARGETS)[-1]
# Every level at a register or more, and the host with a scalar and with part of a register.
SHAPES = [(level, 16) for level in TARGETS] + [(HOST, 1), (HOST, 4)]
on_every_shape = pytest.mark.parametrize(("level", "lanes"), SHAPES)

HALVES = [dtypes.float16, dtypes.bfloat16()]
FLOATS = [dtypes.float32, dtypes.float64]
COMMON = "absolute add multiply maximum minimum equal not_equal less less_equal"
NUMERIC = "negative sign subtract floor_divide remainder fmod"
BITWISE = "invert bitwise_and bitwise_or bitwise_xor"
NAMES = {
    "b": f"{COMMON} {BITWISE}",
    "i": f"{COMMON} {NUMERIC} {BITWISE} left_shift right_shift gcd",
    "f": f"{COMMON} {NUMERIC} divide floor ceil trunc rint signbit isnan isinf isfinite sqrt "
    "copysign nextafter",
}
NAMES["u"] = NAMES["i"]


def random_bits(dtype, count, seed=0):
    if dtype.kind == "b":
        return np.random.default_rng(seed).random(count) < 0.5
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype)


def operands(dtype):
    """Special pairs, random bits, and numbers of ordinary and of mixed sizes."""
    rng = np.random.default_rng(1)
    mixed = np.rint(rng.normal(size=(2, 4000)) * 2 ** rng.uniform(0, 30, (2, 4000)))
    mixed = (mixed / 10 if dtype.kind == "f" else mixed.astype(np.int64)).astype(dtype)
    return [
        np.concatenate([edges, random_bits(dtype, 2000, side), mixed[side]])
        for side, edges in enumerate(pairs(special_values(dtype)))
    ]


def check(name, actual, *arrays):
    expected = getattr(np, name)(*arrays)
    if name in ("maximum", "minimum") and actual.dtype.kind == "f":
        # Between 0.0 and -0.0 NumPy's choice depends on the processor. Ours is that of x86.
        expected = np.where(arrays[0] == arrays[1], arrays[1], expected)
    assert_same(actual, expected, name, *arrays)


@on_every_shape
@pytest.mark.parametrize("dtype", [dtypes.bool_, *dtypes.INTEGERS, *FLOATS], ids=str)
def test_exact_primitives(dtype, level, lanes):
    arities = {name: getattr(np, name).nin for name in NAMES[dtype.kind].split()}
    arrays = operands(dtype)
    results = run(
        lambda *x: [emitter(name)(*x[:arity]) for name, arity in arities.items()],
        *arrays,
        target=TARGETS[level],
        lanes=lanes,
    )
    for (name, arity), result in zip(arities.items(), results):
        check(name, result, *arrays[:arity])


@pytest.mark.parametrize("dtype", [*dtypes.INTEGERS, *FLOATS], ids=str)
def test_literal_operands(dtype):
    x = operands(dtype)[0]
    if dtype.kind == "f":
        numbers, names = [0, -0.0, 3, -2.5, np.inf, np.nan], ["maximum", "minimum"]
    else:
        numbers, names = [0, 1, -1, 4, 7, -7, np.iinfo(dtype).min], ["left_shift", "right_shift"]
    cases = [
        (name, np.array(number).astype(dtype), order)
        for name in [*names, "floor_divide", "remainder", "fmod"]
        for number in numbers
        for order in ((1, -1) if name in ("maximum", "minimum") or number == -1 else (1,))
    ]
    results = run(
        lambda x: [emitter(name)(*[x, x.like(number)][::order]) for name, number, order in cases],
        x,
        target=TARGETS[HOST],
        lanes=4,
    )
    for (name, number, order), result in zip(cases, results):
        check(name, result, *[x, np.full_like(x, number)][::order])


@pytest.mark.parametrize("dtype", dtypes.INTEGERS, ids=str)
def test_integer_powers_and_truncating_division(dtype):
    x, y = operands(dtype)
    power = emitter("power")
    general, fifth, quotient = run(
        lambda x, y: [power(x, y), power(x, x.like(5)), emitter("trunc_divide")(x, y)],
        x,
        y,
        target=TARGETS[HOST],
    )
    check("power", general[y >= 0], x[y >= 0], y[y >= 0])
    check("power", fifth, x, np.full_like(x, 5))
    check("floor_divide", quotient, x - np.fmod(x, y), y)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_primitives_that_take_halves_as_they_are(dtype):
    x, y = operands(dtype)
    step, bits, chosen = run(
        lambda x, y, flag: [
            emitter("nextafter")(x, y),
            emitter("bitcast")(emitter("stop_gradient")(x), dtype=dtypes.int16),
            emitter("select")(flag, x, y),
        ],
        x,
        y,
        x < y,
        target=TARGETS[HOST],
    )
    check("nextafter", step, x, y)
    assert_same(bits, x.view(np.int16), "bitcast")
    assert_same(chosen, np.where(x < y, x, y), "select")


def round_once(x, dtype):
    """float64 to a 16-bit float by search, since ml_dtypes rounds twice."""
    grid = np.arange(np.array(np.inf, dtype).view(np.uint16) + 1, dtype=np.uint16).view(dtype)
    points = grid.astype(np.float64)
    points[-1] = 2 * points[-2] - points[-3]
    middles = (points[1:] + points[:-1]) / 2
    below, above = (np.searchsorted(middles, abs(x), side) for side in ("left", "right"))
    size = grid[np.where(below % 2, above, below)].astype(np.float64)
    return np.where(np.isnan(x), x, np.copysign(size, x)).astype(dtype)


@on_every_shape
@pytest.mark.parametrize("source", [dtypes.bool_, *dtypes.INTEGERS, *HALVES, *FLOATS], ids=str)
def test_casts(source, level, lanes):
    x = operands(source)[0]
    if source in HALVES:
        x = np.arange(1 << 16, dtype=np.uint16).view(source)
    elif source in FLOATS:
        grids = [np.arange(0x7F80, dtype=np.uint16).view(half).astype(source) for half in HALVES]
        ties = np.concatenate([grid[1:] / 2 + grid[:-1] / 2 for grid in grids])
        x = np.concatenate([x, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    goals = [dtypes.bool_, *dtypes.INTEGERS, *HALVES, *FLOATS]
    results = run(
        lambda x: [convert(x, goal) for goal in goals], x, target=TARGETS[level], lanes=lanes
    )
    for goal, result in zip(goals, results):
        keep, expected = np.ones(len(x), bool), x.astype(goal)
        if dtypes.kind(source) == "f" and goal.kind in "iu":
            wide, limit = x.astype(np.float64), 2.0 ** (63 if goal.itemsize == 8 else 31)
            keep = (wide >= -limit) & (wide < max(limit, np.iinfo(goal).max))
            expected[keep] = np.array([int(v) % 2**64 for v in wide[keep]], np.uint64).astype(goal)
        elif source == dtypes.float64 and goal in HALVES:
            expected = round_once(x, goal)
        assert_same(result[keep], expected[keep], goal, x[keep])


DIVISORS = [3, 7, -10, 65535, 65537, -65537, 1000000007, 2**32 + 1, 2**53 + 1, 2**62 + 3, 2**63 - 1]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@pytest.mark.parametrize("divisor", [*DIVISORS, -(2**63), -2])
def test_quotients_of_64_bits_are_exact_beside_every_multiple(divisor, dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    divisor = np.array(divisor).astype(dtype)[()]
    x = random.integers(limits.min, limits.max, 20_000, dtype) >> (
        np.arange(20_000, dtype=dtype) % 64
    )
    x = np.concatenate([x, np.array([limits.min, limits.max], dtype)])
    x = np.concatenate([x, x - x % divisor, x - x % divisor - dtype(1)])

    y = np.full_like(x, divisor)
    for name in ("floor_divide", "remainder", "fmod"):
        divide = emitter(name)
        for found in run(
            lambda x, y, divide=divide: [divide(x, y), divide(x, x.like(int(divisor)))],
            x,
            y,
            target=TARGETS[HOST],
        ):
            check(name, found, x, y)
