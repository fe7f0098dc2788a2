"""Boolean vectors stay vectors, even where they outlive a branch."""

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu.target import host_target
from tests.compiling import compare

generator = np.random.default_rng(0)
FUNCTIONS = {
    "stored": lambda a: (a > 4) & (a[::-1] < 200),
    "any": lambda a: (a == 4).any(axis=0),
    "all": lambda a: (a != 4).all(axis=0),
    "maximum": lambda a: (a == 4).max(axis=0),
    "so_far": lambda a: np.logical_or.accumulate(a == 4, axis=0),
    "until_now": lambda a: np.logical_and.accumulate(a != 4, axis=0),
    "by_row": lambda a: np.where(a[:, :1] > 99, a > 50, a < 20),
    "short_rows": lambda a: (a[:, :50] == 4).any(axis=0),
}


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_lane_is_moved_by_itself(name, dtype):
    function = FUNCTIONS[name]
    for shape in [(200, 5003), (150, 77)]:
        a = generator.integers(0, 250, shape).astype(dtype)
        jitted = fx.jit(function)
        compare(function, a, jitted=jitted)
        with fx.profile() as report:
            jitted(a)
        assert report.kernels
        if host_target().vector_bytes >= 32:
            assert all(kernel.assembly().count("pinsrb") < 32 for kernel in report.kernels)
