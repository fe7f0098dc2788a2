"""Complex arithmetic in kernels, against NumPy."""

import itertools

import numpy as np
import pytest

import fusile as fx

generator = np.random.default_rng(0)
both_dtypes = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def draw(dtype, *shape):
    return (generator.normal(size=shape) + 1j * generator.normal(size=shape)).astype(dtype)


def grid(dtype, values):
    return np.array([complex(*pair) for pair in itertools.product(values, repeat=2)], dtype)


def compiled(function, *arrays):
    before = fx.stats()
    result = fx.jit(function)(*arrays)
    assert fx.stats().fallbacks == before.fallbacks
    assert fx.stats().launches > before.launches
    return result


def assert_same_parts(found, expected, tolerance):
    assert found.dtype == expected.dtype
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(found), part(expected), rtol=tolerance)


def written(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def added_at(x, rows):
    total = np.zeros_like(x)
    np.add.at(total, rows, x[: len(rows)])
    return total


FUNCTIONS = {
    "chain": lambda x, y: (x * y - x.conj()) / (y + 3j) + 2,
    "with reals": lambda x, y: x.real * y + 1j * abs(y) - np.arange(x.shape[1], dtype="int8"),
    "phase": lambda x, y: np.exp(1j * np.angle(x)) * np.exp(y),
    "powers": lambda x, y: x**2 + x**3 - y**7 / 100,
    "views": lambda x, y: x.T[::-1, 1:].reshape(-1) + y[1:].reshape(-1),
    "only a view": lambda x, y: x[::2, ::-1].T,
    "sums": lambda x, y: (x * y).sum(0) + x.mean() + np.var(y, axis=0),
    "running sums": lambda x, y: np.cumsum(x, 1) - np.cumsum(y, 0),
    "joins": lambda x, y: np.pad(np.concatenate([x, -y], 1), 2, constant_values=1 - 2j),
    "choice": lambda x, y: np.where(x.imag > 0, x, y),
    "gather": lambda x, y: x[np.array([3, -1, 0, 3])],
    "write": lambda x, y: written(x, np.s_[1::2, 2], y[1::2, 0] * 1j),
    "scatter": lambda x, y: added_at(x, np.array([1, 1, 4, 0])),
    "product": lambda x, y: x @ y.conj().T,
    "casts": lambda x, y: x.astype("complex64") + y.astype("complex128") * x.astype(bool),
    "rounding": lambda x, y: np.round(x * 4),
    "constant": lambda x, y: x * np.exp(1j * np.arange(5, dtype="float32"))[3] + np.full(1, 2j),
}


@both_dtypes
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_at_changing_sizes(name, dtype):
    function = fx.jit(FUNCTIONS[name])
    for shape in [(7, 5), (301, 67), (40, 3)]:
        x, y = draw(dtype, *shape), draw(dtype, *shape)
        expected, before = FUNCTIONS[name](x, y), fx.stats()
        found = function(x, y)
        assert (fx.stats().fallbacks, found.dtype) == (before.fallbacks, expected.dtype)
        assert fx.stats().launches > before.launches
        tolerance = 50 * np.finfo(dtype).eps * abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


SPECIAL = [0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan]


@both_dtypes
@pytest.mark.parametrize(
    "function", [np.add, np.subtract, np.multiply, np.divide, np.equal, np.not_equal]
)
def test_special_pairs(function, dtype):
    x, y = np.meshgrid(*[grid(dtype, SPECIAL)] * 2)
    with np.errstate(all="ignore"):
        expected = function(x, y)
    found = compiled(lambda x, y: function(x, y), x, y)
    assert_same_parts(found, expected, 0)
    for part in (np.real, np.imag):
        zeros = part(expected) == 0
        np.testing.assert_array_equal(
            np.signbit(part(found))[zeros], np.signbit(part(expected))[zeros]
        )


@both_dtypes
@pytest.mark.parametrize(
    "function",
    [np.exp, np.abs, np.conj, np.isnan, np.isinf, np.isfinite]
    + [lambda z, n=n: np.power(z, n) for n in (3, 4, 5)],
)
def test_special_values(function, dtype):
    z = grid(dtype, SPECIAL)
    with np.errstate(all="ignore"):
        expected = function(z)
    assert_same_parts(compiled(lambda z: function(z), z), expected, 4 * np.finfo(dtype).eps)


@both_dtypes
def test_nothing_overflows_on_the_way(dtype):
    limits = np.finfo(dtype)
    huge, edge = limits.max / 4, np.log(limits.max)
    z = np.array([huge + huge * 1j, limits.tiny - limits.tiny * 2j], dtype)
    assert_same_parts(compiled(lambda z: abs(z), z), abs(z), 4 * limits.eps)
    assert_same_parts(compiled(lambda z: z / z.conj(), z), z / z.conj(), 4 * limits.eps)
    z = np.array([edge + 0.3 + 0.8j, 1.9 * edge + limits.tiny * 1j, 4 * edge + 0j], dtype)
    with np.errstate(all="ignore"):
        assert_same_parts(compiled(lambda z: np.exp(z), z), np.exp(z), 8 * limits.eps)


def test_a_chain_is_one_kernel():
    def escapes(c):
        z = c
        for _ in range(8):
            z = z * z + c
        return abs(z) > 2

    c = draw("complex128", 50, 70) / 3
    assert str(fx.explain(escapes, c)).startswith("1 kernel, 0 fallbacks")
    np.testing.assert_array_equal(compiled(escapes, c), escapes(c))


def test_what_has_no_formula_goes_to_numpy_between_kernels():
    def function(x):
        return np.sqrt(np.fft.fft(x * 1j).T + 1) ** 0.3 * 2

    x, before = draw("complex128", 20, 30), fx.stats()
    np.testing.assert_allclose(fx.jit(function)(x), function(x))
    assert fx.stats().fallbacks - before.fallbacks == 3


def test_lazy_writes_through_the_parts():
    data = draw("complex64", 5000)
    z = fx.asarray(data)
    for x in (z, data):
        x *= 1j
        x.real[::2] = x.imag[1::2]
        fx.eval(z)
        x += x.conj()[::-1]
    np.testing.assert_array_equal(np.asarray(z), data)


def test_the_real_part_of_one_element_is_not_written_in_place():
    def function(z):
        part = z.real.copy()
        part[0] += 1
        return part

    z = np.array([2 + 3j], "complex64")
    np.testing.assert_array_equal(fx.jit(function)(z), np.float32([3]), strict=True)
    assert z[0] == 2 + 3j
