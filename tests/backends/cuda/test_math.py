"""The GPU's math functions against a higher precision, and the results that must be exact."""

import numpy as np
import pytest

import fusile as fx
from fusile import extend
from tests.backends.cpu.accuracy import NAMES, operands_for, reference, ulp_errors

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
on_both_dtypes = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)


def apply(name, *operands):
    with fx.use_backend("cuda"):
        return np.asarray(extend.bind(extend.primitive_named(name), *operands))


def largest_error(name, dtype, points):
    operands = operands_for(name, dtype, points)
    errors = ulp_errors(name, apply(name, *operands), reference(name, *operands), operands)
    return errors.max(), [x[errors.argmax()].item() for x in operands]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_error_over_the_whole_range(name, dtype):
    error, where = largest_error(name, np.dtype(dtype), 200_000)
    assert error <= 4, f"{error} ULP at {where}"


@on_both_dtypes
def test_results_that_users_expect_to_be_exact(dtype):
    def check(name, expected, *operands):
        expected, *arrays = (np.asarray(x, dtype) for x in np.broadcast_arrays(expected, *operands))
        np.testing.assert_array_equal(apply(name, *arrays), expected, name)

    info, numbers = np.finfo(dtype), np.arange(1.0, 256)
    twos, tens = (
        np.arange(info.minexp - info.nmant, info.maxexp),
        np.arange(11 if dtype == "f4" else 23),
    )
    powers_of_ten = [float(10 ** int(n)) for n in tens]
    check("exp2", np.ldexp(1.0, twos), twos)
    check("log2", twos, np.ldexp(1.0, twos))
    check("power", np.ldexp(1.0, twos), 2, twos)
    check("log10", tens, powers_of_ten)
    check("power", powers_of_ten, 10, tens)
    check("power", -(numbers[:27] ** 5), -numbers[:27], 5)
    check("cbrt", numbers, numbers**3)
    for name, expected, x in [
        ("exp", 1, 0),
        ("cos", 1, 0),
        ("sin", 1, np.pi / 2),
        ("sigmoid", 0.5, 0),
    ]:
        check(name, [expected], [x])
