"""Arrays from awkward data, Python's habits, DLPack, strings and extents."""

import array
import copy
import operator
import pickle

import numpy as np
import pytest

import fusile as fx
from tests.ops.checks import NUMBERS, assert_same, sample


def unaligned(x, folder):
    data = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    data[...] = x
    return data


def mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


AWKWARD = {
    "fortran": lambda x, folder: np.asfortranarray(x),
    "negative strides": lambda x, folder: x[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "read-only": lambda x, folder: np.broadcast_to(x, x.shape),
    "memory-mapped": mapped,
    "big-endian": lambda x, folder: x.astype(">f8"),
}


@pytest.mark.parametrize("form", AWKWARD)
def test_awkward_arrays(backend, form, tmp_path):
    def compute(x):
        return (x * x[:, :1]).sum(1)

    clean = sample((70, 50))
    data, expected = AWKWARD[form](clean, tmp_path), compute(clean)
    assert_same(fx.jit(compute)(data), expected, ulps=200)
    assert_same(compute(fx.asarray(data)), expected, ulps=200)
    assert_same(fx.add(data, 0), clean)
    if form != "big-endian":
        assert_same(compute(fx.asarray(data, copy=False)), expected, ulps=200)


def test_lists_and_python_types():
    for value in (True, 3, 2.5, 1j, 2**63, [], [[1, 2.5]], range(3), array.array("h", [1])):
        assert_same(fx.asarray(value), np.asarray(value))
    assert_same(fx.asarray([fx.ones(2), [3, fx.asarray(4)]]), np.array([[1.0, 1], [3, 4]]))
    assert fx.asarray([2**64 - 1, 0], dtype="uint64").tolist() == [2**64 - 1, 0]
    assert [fx.zeros(1, kind).dtype for kind in (bool, int, float, str)] == [
        *(fx.bool, fx.int64, fx.float64, fx.string)
    ]
    assert fx.asarray(16777217.0, dtype=fx.float32).astype(fx.int32).item() == 16777216


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.array([object()]), "object arrays"),
        (np.zeros(2, "i4,f8"), "structured"),
        (np.ma.masked_less([1, 2], 2), "masked arrays"),
        (np.zeros(2, "datetime64[s]"), "datetime64"),
    ],
)
def test_refusals(data, message):
    for options in ({}, {"dtype": float}, {"copy": False}):
        with pytest.raises(TypeError, match=message):
            fx.asarray(data, **options)


def test_asarray_copies_unless_told_not_to(backend):
    data = np.zeros(3000)
    pending = fx.asarray(data) + 0
    data[0] = 9
    assert pending[0].item() == 0
    shared = fx.asarray(data, copy=False)
    before = shared + 0
    shared[1] = 5
    assert (data[1], before[1].item()) == (5, 0)
    for source, dtype in (([1], None), (data, fx.float32), (shared, fx.float32)):
        with pytest.raises(ValueError, match="needs a copy"):
            fx.asarray(source, dtype=dtype, copy=False)


def test_exports_share_memory_and_never_change():
    x = fx.arange(6.0) + 1
    exported, capsule = np.asarray(x), np.from_dlpack(x[::2])
    assert np.shares_memory(exported, capsule)
    assert not exported.flags.writeable
    assert np.array(x).flags.writeable
    x[0] = 7
    assert (x[0].item(), exported[0], capsule[0]) == (7, 1, 1)


def test_dlpack_import_shares_memory():
    data = np.arange(6.0).reshape(2, 3).T
    x = fx.from_dlpack(data)
    assert np.shares_memory(np.asarray(x), data)
    x[0] = -1
    assert data[0].tolist() == [-1, -1]
    assert not np.shares_memory(np.asarray(fx.from_dlpack(data, copy=True)), data)


def test_printing():
    for data in (np.arange(6).reshape(2, 3), np.float32([0.5, np.nan]), np.zeros((0, 2))):
        assert repr(fx.asarray(data)) == repr(data).replace("array", "Array")
        assert str(fx.asarray(data)) == str(data)
    assert f"{fx.asarray(2.5).sum():6.2f} {fx.arange(2)}" == "  2.50 [0 1]"
    seen = []
    fx.capture(lambda x: seen.append(repr(x)) or x, fx.Spec(("n", 2), fx.float32))
    assert seen == ["Array(float32[n, 2])"]


def test_python_numbers_and_sequences():
    x = fx.asarray([[1.5, 2.5], [3.5, 4.5]])
    assert (float(x[0, 0]), int(x[1, 1]), complex(x[0, 1]), round(x[0, 1])) == (1.5, 4, 2.5, 2)
    assert [row.tolist() for row in reversed(x)] == x.tolist()[::-1]
    assert (len(x), x.item(3), 2.5 in x, 9 in x, sum(x[0]).item()) == (2, 4.5, True, False, 4)
    assert "abc"[x.argmax(0)[0]] == "b"
    assert {1.5: "found"}[x[0, 0]] == "found"
    assert (x.nbytes, x.device, x.__array_namespace__()) == (32, "cpu", fx)
    assert_same(x.astype(fx.float32).view(fx.int32), np.float32(x.tolist()).view(np.int32))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)
    for function, operand in ((float, x), (hash, x), (len, x.sum()), (operator.index, x.sum())):
        with pytest.raises(TypeError, match="float64"):
            function(operand)


@pytest.mark.parametrize("dtype", [*NUMBERS, fx.string, fx.extent], ids=str)
def test_pickles_and_copies(dtype):
    x = fx.asarray([[0, 1], [1, 1]]).astype(dtype).T
    for duplicate in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x)):
        assert duplicate.dtype == dtype
        assert (duplicate == x).all()
        duplicate[0] = x[1]
        assert (duplicate != x).sum() == 1


def test_strings(backend):
    def compute(words, numbers):
        joined = fx.concat([words.T[::-1], fx.empty((1, 2), fx.string)]).reshape(-1)
        parsed = (numbers.astype(fx.string) + ".5").astype(fx.float32)
        return joined, fx.stack([words[0], "<" + words[1]])[[1]], words == "b", parsed

    words, numbers = np.array([["a", "b"], ["cc", "é"]]), np.array([1, -20])
    for results in (
        compute(fx.asarray(words), fx.asarray(numbers)),
        fx.jit(compute)(words, numbers),
    ):
        assert [x.tolist() for x in results] == [
            ["b", "é", "a", "cc", "", ""],
            [["<cc", "<é"]],
            [[False, True], [False, False]],
            [1.5, -20.5],
        ]
    assert (fx.sum(words).item(), fx.max(words).item()) == ("abccé", "é")
    assert repr(fx.asarray(["a"])) == "Array(['a'], dtype=string)"
    for call in (lambda x: x + 1, fx.exp, fx.mean, lambda x: fx.concat([x, fx.ones(1)])):
        with pytest.raises(TypeError, match="string"):
            call(fx.asarray(["a"]))


def test_extents(backend):
    n = fx.dim("n")
    sizes = fx.asarray([n, 3], dtype=fx.extent)
    joined = fx.concat([sizes[::-1] * 2 + 1, fx.empty(1, fx.extent)])
    assert joined.tolist() == [7, 2 * n + 1, 0]
    assert (fx.stack([sizes, sizes]).reshape(-1)[[0, 3]] == sizes).tolist() == [True, True]
    assert sizes.prod().item() == 3 * n

    def measure(x):
        shape = fx.asarray(x.shape, dtype=fx.extent)
        return (shape * 2 - 1).astype(fx.int64), x.reshape(shape.prod())

    graph = fx.capture(measure, fx.Spec(("n", 3), fx.float32))
    for rows in (1, 4):
        doubled, flat = graph(np.ones((rows, 3), np.float32))
        assert (doubled.tolist(), flat.shape) == ([2 * rows - 1, 5], (3 * rows,))


def test_facts_about_dtypes():
    assert (fx.finfo(fx.bfloat16).eps, fx.finfo(fx.complex64).bits) == (2**-7, 32)
    assert fx.iinfo(fx.ones(1, fx.int8)).min == -128
    assert fx.isdtype(fx.bfloat16, ("integral", "real floating"))
    assert fx.can_cast(fx.bfloat16, fx.float32)
    assert not fx.can_cast(fx.bfloat16, fx.float16)
    assert fx.result_type(fx.int8, fx.uint8, 1) == fx.int16
    assert list(fx.__array_namespace_info__().dtypes(kind="real floating")) == [
        "float32",
        "float64",
    ]
