"""Arrays on the GPU: how they get there, what follows them, and how they come back."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusile as fx
from fusile import nn, optim
from fusile.backends.cuda import driver
from tests.backends.cuda.cases import real, whole

pytestmark = pytest.mark.gpu


@pytest.fixture
def traffic(monkeypatch):
    """The sizes of the copies to and from the GPU."""
    sizes, gpu = [], driver.gpu()
    upload, download = gpu.upload, gpu.download
    monkeypatch.setattr(gpu, "upload", lambda to, x: (sizes.append(x.nbytes), upload(to, x))[1])
    monkeypatch.setattr(gpu, "download", lambda x, at: (sizes.append(x.nbytes), download(x, at))[1])
    return sizes


@pytest.mark.parametrize(
    "make",
    [
        lambda xp, **where: xp.asarray([[1, 2], [3, 4]], **where),
        lambda xp, **where: xp.asarray(np.arange(6.0).reshape(2, 3).T, "float32", **where),
        lambda xp, **where: xp.zeros((2, 0), **where),
        lambda xp, **where: xp.ones(3, "int8", **where),
        lambda xp, **where: xp.full((2, 2), 1 + 2j, **where),
        lambda xp, **where: xp.arange(2, 9, 3, **where),
        lambda xp, **where: xp.linspace(0, 1, 5, **where),
        lambda xp, **where: xp.eye(3, **where),
        lambda xp, **where: xp.ones_like(xp.arange(3), **where),
        lambda xp, **where: xp.astype(xp.arange(3), xp.float32, **where),
        lambda xp, **where: xp.fft.fftfreq(4, **where),
    ],
)
def test_each_way_to_make_an_array_takes_a_device(make):
    x = make(fx, device="cuda")
    assert (x.device, make(fx).device, x.__dlpack_device__()) == ("cuda", "cpu", (2, 0))
    np.testing.assert_array_equal(x, make(np), strict=True)


def test_results_follow_their_operands():
    x, other = fx.arange(6.0, device="cuda").reshape(2, 3), fx.ones(3)
    results = [x + other, other + x, x.T, x[1, 2], x[x > 2], x.sum(), x @ other, np.sort(x)]
    results += [fx.zeros_like(x), np.ones_like(x), fx.asarray(x), copy.deepcopy(x), x.astype(int)]
    results += [fx.isnan(x.astype(int)), x.imag, np.i0(x), *fx.unique_all(x), np.bincount(x[0] > 0)]
    results += [fx.jit(lambda x: fx.zeros(2))(x), fx.jit(lambda y: x + y)(other)]
    results += [fx.grad(fx.sum)(x), fx.vmap(fx.sum)(x), *fx.scan(lambda a, b: (a + b, b), other, x)]
    assert {result.device for result in results} == {"cuda"}
    fx.eval(results)
    assert {result.device for result in results} == {"cuda"}
    assert other.device == (other + 1).device == "cpu"
    assert results[0].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert repr(x[0]) == "Array([0., 1., 2.], device='cuda')"
    assert "cuda" in fx.__array_namespace_info__().devices()


def test_a_move_is_a_copy_and_a_write_keeps_the_device():
    host = fx.arange(4.0)
    gpu = host.to_device("cuda")
    back = gpu.to_device("cpu")
    assert gpu.to_device("cuda") is gpu
    gpu[1:] += 10
    host[:2] = gpu[2:]
    back += gpu
    gpu[...] = fx.ones(4)
    assert [x.device for x in (host, gpu, back)] == ["cpu", "cuda", "cpu"]
    assert [x.tolist() for x in (host, gpu, back)] == [[12, 13, 2, 3], [1] * 4, [0, 12, 14, 16]]


@pytest.mark.parametrize("name", ["numpy", "cpu", "cuda"])
def test_moving_a_pending_update_does_not_apply_it_twice(name):
    with fx.use_backend(name):
        fx.eval(host := fx.asarray(np.zeros(100_000)) + 1)
        np.add.at(host, np.arange(50_000), 1)
        gpu = host.to_device("cuda")
        assert (gpu.sum().item(), host.sum().item()) == (150_000, 150_000)


def test_a_copy_is_not_made_behind_the_back_of_copy_false():
    with pytest.raises(ValueError, match="needs a copy"):
        fx.asarray(np.zeros(3), device="cuda", copy=False)
    with pytest.raises(ValueError, match="only have a copy"):
        np.asarray(fx.zeros(3, device="cuda"), copy=False)


def test_jit_keeps_a_trace_for_each_device():
    seen = []

    @fx.jit
    def function(x):
        seen.append(x.device)
        return x + fx.arange(3, device=x.device)

    for device in ("cpu", "cuda") * 3:
        result = function(fx.asarray(np.ones(3), device=device))
        assert (result.device, result.tolist()) == (device, [1, 2, 3])
    assert seen == ["cpu", "cuda"]
    assert fx.jit(lambda x: x.to_device("cuda") * 2)(fx.ones(2)).device == "cuda"


def test_a_chosen_backend_computes_whatever_the_device():
    x, gpu, double = whole(3000), fx.asarray(whole(3000), device="cuda"), fx.jit(lambda x: 2 * x)
    for name in ("numpy", "cuda", "cpu", "cuda"):
        with fx.use_backend(name):
            results = [double(x), double(gpu), gpu * 2, fx.asarray(x) * 2, double(gpu[::-1])[::-1]]
            fx.eval(results)
        assert [result.device for result in results] == ["cpu", "cuda", "cuda", "cpu", "cuda"]
        assert type(results[0]) is np.ndarray
        for result in results:
            np.testing.assert_array_equal(double(result) + result, 6 * x)


def test_writes_reach_numpy_arguments():
    x = np.zeros((3, 4))
    with fx.use_backend("cuda"):
        for view in (x, x.T, x[::2]):
            fx.jit(lambda x: x.__iadd__(1))(view)
    assert x[:, 0].tolist() == [3, 2, 3]


def test_data_stays_on_the_gpu(traffic):
    x = fx.asarray(real(600, 600), device="cuda")
    assert traffic == [x.nbytes]
    step = fx.jit(lambda x: fx.tanh(x @ x.T))
    for _ in range(3):
        x = step(x[::-1]) * 0.5
    assert 0 < x[3, 3].item() <= 0.5
    assert max(traffic[1:]) <= 16


def test_an_update_loop_works_in_place():
    x, add = fx.zeros(100_000, device="cuda"), fx.jit(lambda x, i: x.__setitem__(i, x[i] + 1))
    add(x, 0)
    address = x._value.data.address
    for position in range(5):
        add(x, position)
        x[position] *= 2
        fx.eval(x)
        assert x._value.data.address == address
    assert x[:6].tolist() == [4, 2, 2, 2, 2, 0]


def test_a_pickle_keeps_the_device():
    x = pickle.loads(pickle.dumps(fx.arange(3, device="cuda")))
    assert (x.device, x.tolist()) == ("cuda", [0, 1, 2])


def test_a_module_trains_as_on_the_cpu(tmp_path):
    nn.manual_seed(0)
    first = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm(16), nn.ReLU(), nn.Linear(16, 3))
    x, labels, models = real(32, 8), whole(32, dtype="uint8", limit=2), []

    @fx.jit
    def step(model, optimizer):
        optimizer.step(model, fx.grad(lambda model: nn.cross_entropy(model(x), labels))(model))

    for device in ("cuda", "cpu"):
        models.append(model := first.to_device(device))
        optimizer = optim.SGD(model, 0.1, momentum=0.9)
        for _ in range(6):
            step(model, optimizer)
        assert {array.device for array in model.state_dict().values()} == {device}
    assert not np.allclose(models[1].parameters()[0], first.parameters()[0])
    nn.save_checkpoint(tmp_path / "saved", models[0])
    nn.load_checkpoint(tmp_path / "saved", loaded := first.to_device("cuda"))
    for ours, theirs in zip(loaded.state_dict().values(), models[1].state_dict().values()):
        assert ours.device == "cuda"
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def chain(x, scale):
    for _ in range(3):
        x = (x @ x.T * scale) % 5
    return x


def test_a_repeated_plan_becomes_a_graph_that_sees_new_data(monkeypatch):
    recorded, record, jitted = [], driver.gpu().record, fx.jit(chain)
    monkeypatch.setattr(driver.gpu(), "record", lambda x: (recorded.append(x), record(x))[1])
    kept = []
    for number in range(40):
        x = whole(20, 20) + number
        result = jitted(fx.asarray(x, device="cuda"), float(number))
        kept += [(result, chain(x, number))] * (number % 16 == 0)
        np.testing.assert_array_equal(result, chain(x, number))
    assert 1 <= len(recorded) <= 12
    for result, expected in kept:
        np.testing.assert_array_equal(result, expected)


def test_threads_share_the_gpu():
    jitted, start = fx.jit(chain), threading.Barrier(4)

    def work(number):
        x = whole(20, 20) + number
        start.wait()
        for _ in range(15):
            np.testing.assert_array_equal(jitted(fx.asarray(x, device="cuda"), 2.0), chain(x, 2))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_memory_comes_back():
    before = fx.stats().device_bytes
    x = fx.asarray(np.ones(1 << 20, np.uint8), device="cuda")
    assert fx.stats().device_bytes == before + (1 << 20)
    del x
    assert fx.stats().device_bytes <= before


def test_too_large_an_array_is_a_memory_error_and_nothing_is_lost():
    x = fx.arange(1000.0, device="cuda")
    with pytest.raises(MemoryError, match="GiB on the GPU"):
        fx.eval(x[:, None, None, None] + x[:, None, None] + x[:, None] + x)
    assert x.sum().item() == 499_500


@pytest.mark.slow
def test_filling_the_gpu_is_a_memory_error_and_it_recovers():
    share, kept = driver.gpu().memory_bytes // 7, []
    with pytest.raises(MemoryError, match="GiB on the GPU"):
        for _ in range(8):
            fx.eval(block := fx.ones(share, "uint8", device="cuda"))
            kept.append(block)
    assert kept[-1][-1] == 1
    del block, kept
    fx.eval(x := fx.ones(5 * share, "uint8", device="cuda"))  # Only if idle blocks are freed.
    assert x[-1] == 1
