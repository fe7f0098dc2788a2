"""Sharing the GPU's memory with other libraries."""

import gc

import numpy as np
import pytest

import fusile as fx
from tests.backends.cuda.cases import BFLOAT16, whole

pytestmark = pytest.mark.gpu


class Foreign:
    """An array that shows only the protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize(
    "dtype", [bool, "uint8", "int64", "float16", BFLOAT16, "complex64"], ids=str
)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 3)], ids=str)
def test_a_round_trip(dtype, shape):
    data = np.asarray(whole(*shape), dtype) if shape else np.ones((), dtype)
    x = fx.from_dlpack(Foreign(fx.asarray(data, device="cuda")))
    assert x.device == "cuda"
    np.testing.assert_array_equal(np.asarray(x), data, strict=True)


def test_an_export_lives_as_long_as_its_user_and_is_never_overwritten():
    before = fx.stats().device_bytes
    x = fx.asarray(np.zeros(1 << 16), device="cuda")
    shared = fx.from_dlpack(Foreign(x))
    assert fx.stats().device_bytes == before + x.nbytes
    fx.jit(lambda x: x.__iadd__(1))(x)
    with pytest.raises(ValueError, match="read-only"):
        shared[0] = 1
    del x
    assert not shared.any()
    del shared
    gc.collect()
    assert fx.stats().device_bytes <= before


def test_another_device_gets_a_copy():
    x = fx.arange(4, device="cuda")
    assert np.from_dlpack(x, device="cpu").tolist() == [0, 1, 2, 3]
    assert fx.from_dlpack(Foreign(x), device="cpu").device == "cpu"
    assert fx.from_dlpack(np.arange(3), device="cuda").device == "cuda"
    with pytest.raises(BufferError, match="as a copy"):
        np.from_dlpack(x, device="cpu", copy=False)


def test_cupy_reads_our_memory(cupy):
    x = fx.arange(12.0, device="cuda").reshape(3, 4) * 2
    with cupy.cuda.Stream(non_blocking=True):
        assert cupy.from_dlpack(x).data.ptr == x._value.data.address
        assert cupy.from_dlpack(x.T[1]).tolist() == [2, 10, 18]


def test_writes_go_both_ways(cupy):
    theirs = cupy.arange(8.0)[1:]  # Its start is not aligned.
    ours = fx.from_dlpack(theirs)
    pending = ours * 2
    ours[:2] = -1
    theirs[-1] = 100
    fx.jit(lambda x: x.__iadd__(1))(ours)
    with fx.use_backend("cpu"):
        assert (ours + 0).tolist() == theirs.tolist() == [0, 0, 4, 5, 6, 7, 101]
    theirs[0] = 9
    assert (ours[0].item(), pending.tolist()) == (9, [2, 4, 6, 8, 10, 12, 14])


def test_memory_in_another_order_is_copied(cupy):
    theirs = cupy.arange(24).reshape(4, 6).T[1::2, ::-1]
    assert fx.from_dlpack(theirs).tolist() == theirs.tolist()
    with pytest.raises(ValueError, match="needs a copy"):
        fx.from_dlpack(theirs, copy=False)
