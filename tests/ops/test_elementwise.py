"""Elementwise functions and operators against NumPy."""

import itertools
import math
import operator

import numpy as np
import pytest

import fusile as fx
from tests.ops.checks import (
    BFLOAT16,
    BOOL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    SIZES,
    assert_same,
    check_cases,
    check_results,
    in_both,
    quietly,
    sample,
)

EXACT_UNARY = """abs negative positive sign square floor ceil trunc round real imag conj isnan isinf
isfinite signbit logical_not bitwise_invert""".split()  # noqa: SIM905
MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh reciprocal""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide floor_divide remainder fmod maximum minimum equal not_equal
less less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and bitwise_or
bitwise_xor bitwise_left_shift bitwise_right_shift""".split()  # noqa: SIM905
BINARY_MATH = ["atan2", "hypot", "logaddexp", "copysign", "nextafter"]
OPERATORS = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod),
    *(operator.gt, operator.ge, operator.lt, operator.le, operator.eq, operator.ne),
]


def reference(function):
    """NumPy's function, with bfloat16 computed in float32 and rounded."""

    def call(*operands):
        if not any(getattr(x, "dtype", None) == BFLOAT16 for x in operands):
            return function(*operands)
        result = function(*(x.astype(np.float32) if hasattr(x, "dtype") else x for x in operands))
        return result.astype(BFLOAT16) if result.dtype.kind == "f" else result

    return call


def defined_cases(names, *operands):
    """The functions that NumPy has for these operands. The rest must be refused here too."""
    cases = {}
    for name in names:
        theirs = reference(getattr(np, name))
        try:
            quietly(theirs, *operands)
        except TypeError:
            with pytest.raises(TypeError, match="not defined for"):
                getattr(fx, name)(*operands)
        else:
            cases[name] = getattr(fx, name), theirs
    return cases


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_unary(backend, dtype):
    x = sample(37, dtype, special=True)
    # NumPy makes floats of rounded bools and integers of their conjugates; the standard does not.
    names = [name for name in EXACT_UNARY if dtype != BOOL or name not in ("round", "conj")]
    check_cases(defined_cases(names, x), x)


@pytest.mark.parametrize("dtype", [*FLOATS, BFLOAT16, "int16", "complex128"], ids=str)
def test_math(backend, dtype):
    x = sample(37, dtype, special=dtype != "int16")
    names = MATH[:-1] if dtype == "int16" else MATH
    check_cases(defined_cases(names, x), x)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_binary(backend, dtype):
    x, y = sample(37, dtype, special=True), sample(37, dtype, seed=1, special=True)
    check_cases(defined_cases(BINARY, x, y), x, y)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_binary_math(backend, dtype):
    x, y = sample(37, dtype, special=True), sample(37, dtype, seed=1, special=True)
    check_cases(defined_cases([*BINARY_MATH, "pow"], x, y), x, y)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "float32", "float64"])
def test_a_scalar_on_either_side(backend, dtype):
    cases = {}
    for function, number in itertools.product([*OPERATORS, operator.pow], (3, 2.5)):
        right = lambda x, f=function, n=number: f(x, n)  # noqa: E731
        left = lambda x, f=function, n=number: f(n, abs(x))  # noqa: E731
        cases[function, number, "right"], cases[function, number, "left"] = [right] * 2, [left] * 2
    check_cases(cases, sample(19, dtype))


def test_promotion_of_every_pair():
    kinds = [np.ones(2, dtype) for dtype in NUMBERS if dtype != BFLOAT16]
    others = [*kinds, True, 2, 2.0, 2j, np.float32(2), np.int64(2), [1, 2]]
    for x, y, name in itertools.product(kinds, others, ["add", "divide", "less", "maximum"]):
        assert_same(getattr(fx, name)(fx.asarray(x), y), getattr(np, name)(x, y), (name, x, y))


def test_promotion_of_bfloat16():
    x = fx.ones(2, fx.bfloat16)
    assert (x * 2.5).dtype == (x + fx.ones(2, fx.int8)).dtype == fx.exp(x).dtype == fx.bfloat16
    assert (x + fx.ones(2, fx.float16)).dtype == fx.result_type(x, fx.float32) == fx.float32


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32", "float64"])
def test_sizes_around_the_vector_width(backend, dtype):
    cases = in_both(
        chain=lambda xp, x, y: xp.maximum(x * y, 2) - xp.abs(x) % 3,
        root=lambda xp, x, y: xp.sqrt(xp.exp(x / 4) + (x > y)),
    )
    jitted = check_cases(cases, sample(40, dtype), sample(40, dtype, 1))
    for size in SIZES:
        operands = sample(size, dtype), sample(size, dtype, 1)
        check_results(cases, jitted(*operands), operands)


def test_views_broadcasts_and_0d(backend):
    cases = in_both(
        strided=lambda xp, x, s: x[::2, 1::3] * x[::-2, :-1:3],
        transposed=lambda xp, x, s: xp.sin(x.T) + x[:, 0],
        outer=lambda xp, x, s: x[:, :1] - x[0],
        empty=lambda xp, x, s: x[:0] * x[0],
        scalar=lambda xp, x, s: xp.log(xp.abs(s)) / 2,
        mixed=lambda xp, x, s: x // s,
    )
    check_cases(cases, sample((6, 19), "float32"), sample((), "float32"))


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32"], ids=str)
def test_trunc_divide_and_clip(backend, dtype):
    x, y = sample(37, dtype), sample(37, dtype, 1)

    def truncated(x, y):
        return np.trunc(np.where(y == 0, 0, np.divide(x, y))).astype(dtype)

    cases = in_both(
        both=lambda xp, x, y: xp.clip(x, 2, 5),
        crossed=lambda xp, x, y: xp.clip(x, y, 3),
        wide=lambda xp, x, y: xp.clip(x, -(2**70), None),
    )
    cases["arrays"] = fx.trunc_divide, truncated
    cases["right"] = lambda x, y: fx.trunc_divide(x, 2), lambda x, y: truncated(x, 2)
    cases["left"] = lambda x, y: fx.trunc_divide(7, y), lambda x, y: truncated(7, y)
    check_cases(cases, x, y)


@pytest.mark.parametrize("dtype", [*FLOATS, BFLOAT16], ids=str)
def test_functions_that_numpy_lacks(backend, dtype):
    def exact(function):
        return lambda x: function(x.astype(np.float64)).astype(dtype)

    cases = {
        "rsqrt": (fx.rsqrt, exact(lambda x: 1 / np.sqrt(x))),
        "erf": (fx.erf, exact(np.vectorize(math.erf))),
        "sigmoid": (fx.sigmoid, exact(lambda x: 1 / (1 + np.exp(-x)))),
    }
    check_cases(cases, sample(37, dtype, special=True))


def test_powers(backend):
    cases = {n: [lambda x, i, n=n: x**n] * 2 for n in (0, 1, 2, 3, 4, 5, -1, -2, 0.5, 2.0)}
    cases |= {f"integer {n}": [lambda x, i, n=n: i**n] * 2 for n in (0, 2, 3, 7, 0.5, -1.0)}
    cases["exponents"] = [lambda x, i: i ** abs(i)] * 2
    check_cases(cases, sample(37, "float32", special=True), sample(37, "int32"))
    text = str(fx.capture(lambda x: x**2 + x**4 + x**0.5 + x**-1, fx.Spec(("n",), "float32")))
    assert "power" not in text
    with pytest.raises(ValueError, match="negative integer powers"):
        fx.arange(3) ** -1


def test_integers_compare_exactly(backend):
    signed = np.array([-1, 0, 2**63 - 1, 2**62 + 1, -(2**63)])
    unsigned = np.array([2**64 - 1, 0, 2**63, 2**62, 2**63], np.uint64)
    cases = {}
    for function in OPERATORS[6:]:
        cases[function, "mixed"] = [function] * 2
        cases[function, "swapped"] = [lambda x, y, f=function: f(y, x)] * 2
        cases[function, "huge"] = [lambda x, y, f=function: f(x, 2**70)] * 2
        cases[function, "negative"] = [lambda x, y, f=function: f(-1, y)] * 2
    check_cases(cases, signed, unsigned)
    below = fx.jit(lambda x, limit: x < limit)
    for limit in (300, -300, 1):
        assert_same(below(np.int8([-5, 5]), limit), np.int8([-5, 5]) < limit)


def test_known_traps(backend):
    cases = in_both(
        nan_test=lambda xp, x, i: xp.isnan(x - xp.inf),
        times_zero=lambda xp, x, i: x * 0,
        floor=lambda xp, x, i: xp.stack(divmod(i, i[::-1])),
        trap=lambda xp, x, i: i % xp.asarray([0, -1, -1, 0], dtype=xp.int32),
        decimals=lambda xp, x, i: xp.round(x / 3, 2) + xp.round(i, -1)[:2],
    )
    check_cases(cases, np.array([np.inf, 2]), np.int32([-9, -(2**31), 4, 9]))


def test_complex_expm1_of_infinities():
    x = fx.asarray([complex(np.inf, 0), complex(-np.inf, np.inf), 1e-20j])
    assert fx.expm1(x).tolist() == [complex(np.inf, 0), -1, pytest.approx(1e-20j, abs=1e-35)]


def test_in_place_operators():
    x = fx.asarray([[0, 1], [5, 0]], dtype=fx.int16)
    alias = x
    x += x.T
    x *= np.int64(2)
    assert alias is x
    assert_same(x, np.int16([[0, 12], [12, 0]]))
    with pytest.raises(TypeError, match=r"in-place divide.*float64\[2, 2\].*int16\[2, 2\]"):
        x /= 2
    with pytest.raises(ValueError, match="does not fit"):
        x[0] += x
    with pytest.raises(OverflowError):
        x += 2**20
    assert x.tolist() == [[0, 12], [12, 0]]


def test_scalar_results_are_not_updated_in_place():
    x = fx.arange(3.0)
    for scalar in (x.sum(), x[1], x[1] + 1):
        before, other = scalar.item(), scalar
        other += 1
        assert (scalar.item(), other.item()) == (before, before + 1)
    assert x.tolist() == [0, 1, 2]
    zero_d = alias = fx.asarray(x.sum())
    alias += 1
    assert zero_d.item() == 4


def test_errors_name_the_operation_and_operands():
    with pytest.raises(ValueError, match=r"add.*float64\[2, 3\] and float64\[4\]"):
        fx.ones((2, 3)) + fx.ones(4)
    with pytest.raises(TypeError, match=r"bitwise_and.*float64\[2\] and a Python int"):
        fx.ones(2) & 1
    with pytest.raises(TypeError, match="unsupported operand"):
        fx.ones(2) + None


def test_compiled_code_runs():
    def chain(x, y):
        mixed = fx.where(x > y, fx.exp(x) % 3, fx.rsqrt(y * y)).clip(0, 2) + fx.softmax(x)
        return fx.cumulative_max(mixed, axis=1), fx.max_with_indices(mixed, 0), (x > y).any()

    before = fx.stats()
    with fx.use_backend("cpu"):
        fx.jit(chain)(sample((5, 37), "float32"), sample((5, 37), "float32", 1))
    assert fx.stats().launches > before.launches
    assert fx.stats().fallbacks == before.fallbacks


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
@pytest.mark.parametrize("most_bits", [20, 51, 53, 63])
def test_wide_quotients_just_beside_whole_numbers(dtype, most_bits):
    generator = np.random.default_rng(most_bits)
    y = (1 << generator.integers(0, most_bits, 5000)) + generator.integers(0, 3, 5000)
    x = np.maximum(((1 << most_bits) - 2) // y * y + generator.integers(-1, 2, 5000), 0)
    if dtype == "int64":
        x, y = (z * generator.choice([-1, 1], 5000) for z in (x, y))
    x, y = x.astype(dtype), y.astype(dtype)
    quotient, rest = fx.jit(lambda x, y: (x // y, x % y))(x, y)
    np.testing.assert_array_equal(quotient, x // y, strict=True)
    np.testing.assert_array_equal(rest, x % y, strict=True)
