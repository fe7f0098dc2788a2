"""What NumPy computes for the cpu backend, in pieces on several threads."""

import threading

import numpy as np
import pytest

import fusile as fx
from fusile.backends.cpu import fallbacks, fourier
from fusile.ir import primitives

generator = np.random.default_rng(0)


@pytest.fixture
def pieces(monkeypatch):
    """Small pieces, and how many each operation had."""
    counts, on_threads = [], fallbacks.on_threads
    monkeypatch.setattr(fallbacks, "_PIECE", 100)
    monkeypatch.setattr(
        fallbacks, "on_threads", lambda *x: counts.append(len(x[1])) or on_threads(*x)
    )
    return counts


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x, axis=1),
        lambda x: np.argsort(x, axis=0, stable=True),
        lambda x: np.fft.irfft(np.fft.rfft(x) * 2, 20),
        lambda x: np.fft.ifft(np.fft.fft(x, axis=0)),
        lambda x: np.where(x > 0, np.tanh(x * 1j + 1), 0).imag,
        lambda x: abs(np.log(np.maximum(x, 0) + 0j)),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pieces_give_numpys_result_with_the_same_bits_on_any_threads(function, dtype, pieces):
    x = generator.standard_normal((37, 5, 41)).astype(dtype)
    with np.errstate(all="ignore"):
        expected = function(x)
    result = fx.jit(function)(x)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)
    assert min(pieces) > 10
    for threads in (1, 5):
        fx.set_num_threads(threads)
        assert fx.jit(function)(x).tobytes() == result.tobytes()


@pytest.mark.parametrize("name", ["eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals", "qr"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_many_small_matrices_are_factored_in_pieces(name, dtype, pieces):
    x = generator.standard_normal((3, 700, 3, 2 if name in ("svd", "qr") else 3)).astype(dtype)
    found, expected = fx.jit(lambda x: getattr(np.linalg, name)(x))(x), getattr(np.linalg, name)(x)
    for pair in zip(found, expected, strict=True):
        np.testing.assert_array_equal(*pair)
    assert pieces == [3]


def test_a_matrix_that_fails_in_a_late_piece(pieces):
    x = generator.standard_normal((2100, 3, 3))
    x[-1, 0, 0] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        fx.jit(fx.linalg.eig)(x)
    assert pieces == [3]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("shape", [(1000,), (9, 33), (2, 3, 400)])
def test_argsort_keeps_the_order_of_equal_elements(dtype, shape, pieces):
    if np.dtype(dtype).kind == "f":
        values = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 3, -3]
    else:
        values = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, np.iinfo(dtype).max // 2 + 1]
    distinct = generator.permutation(np.prod(shape)).reshape(shape).astype(dtype)
    for x in (generator.choice(np.array(values, dtype), shape), distinct):
        np.testing.assert_array_equal(
            fx.jit(fx.argsort)(x), np.argsort(x, stable=True), strict=True
        )


def test_an_error_in_any_thread_reaches_the_caller_and_no_thread_stays():
    def take(task):
        if task == 50:
            raise MemoryError

    before = threading.active_count()
    with pytest.raises(MemoryError):
        fallbacks.on_threads(take, range(100))
    assert threading.active_count() <= before


@pytest.mark.parametrize("has_loops", [True, False])
@pytest.mark.parametrize("length", [1, 2, 7, 360, 1009])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_single_precision_transforms(name, length, has_loops, monkeypatch):
    x = generator.standard_normal((5, length), np.float32)
    x = x if name == "rfft" else x + 1j * x[::-1]
    transform, params = getattr(np.fft, name), {"inverse": False}
    expected = transform(x.astype(np.result_type(x, float)), length)
    if not has_loops:
        monkeypatch.delattr(np.fft, "_pocketfft_umath")
    assert (fourier.single_precision_loop(primitives.fft, x, params) is not None) == has_loops
    found = fx.jit(lambda x: transform(x, length))(x)
    assert found.dtype == transform(x, length).dtype
    np.testing.assert_allclose(found, expected, 0, 1e-6 * abs(expected).max())
