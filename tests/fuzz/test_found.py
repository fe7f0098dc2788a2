"""Programs that were once compiled wrongly."""

import numpy as np

import fusile as fx
from fusile.runtime.checking import checking


def whole_numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def agrees(function, *calls):
    """One jitted function gives NumPy's results and writes, for each tuple of arguments."""
    jitted = fx.jit(function)
    for arguments in calls:
        for edge in ("end", "start"):
            ours, theirs = ([x.copy() for x in arguments] for _ in range(2))
            with checking(edge):
                result = jitted(*ours)
            np.testing.assert_equal((result, ours), (function(*theirs), theirs))


def test_a_product_is_written_over_its_own_operand():
    def function(x, weights):
        x[::-1] = x @ weights

    agrees(function, (whole_numbers(200, 64), whole_numbers(64, 64)))


def test_widened_bytes_are_both_multiplied_and_kept():
    def function(x, y):
        left, right = x.astype("int32"), y.astype("int32").T
        return left @ right, left, right

    agrees(function, (whole_numbers(5, 96, dtype="int8"), whole_numbers(8, 96, dtype="uint8")))
