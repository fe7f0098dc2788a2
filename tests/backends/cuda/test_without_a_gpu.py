"""What can be checked on any machine: the kernels compile, and asking for a GPU fails clearly."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import fusile as fx
from fusile import extend
from fusile.backends.cuda import nvrtc
from fusile.backends.cuda.launches import KernelCall
from fusile.dims import evaluate, symbols_of
from fusile.ir import Graph, Node, input_node
from fusile.ir import primitives as p
from fusile.ops.python_protocols import from_pickle
from fusile.runtime.backend import BACKENDS, Options
from tests.backends.cuda.cases import ALL, open_specs
from tests.ops.checks import BOOL, REAL
from tests.processes import ROOT, run

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "FUSILE_TESTS_EMULATED_GPU": ""}
needs_nvrtc = pytest.mark.skipif(
    sys.platform != "linux", reason="the test extra has NVRTC on Linux"
)


def texts_of(graph):
    """The text of each kernel of a graph, whose symbols are named for their values."""

    def value(size):
        return evaluate(size, {x: int(x.name[1:]) for x in symbols_of(size)})

    launches = BACKENDS["cuda"].compile(graph, Options()).launches
    calls = [call for launch in launches for call in launch.calls(value)]
    return {call.text for call in calls if isinstance(call, KernelCall)}


@needs_nvrtc
@pytest.mark.parametrize("name", sorted(ALL.keys() - {"mask"}))
def test_the_kernels_compile(name):
    function, *arrays = ALL[name]
    texts = texts_of(fx.capture(function, *(fx.Spec(x.shape, x.dtype) for x in arrays)))
    texts |= texts_of(fx.capture(function, *open_specs(arrays)))
    assert texts or name == "matmul_halves"
    for text in texts:
        assert nvrtc.compiled(text, "sm_90").startswith(b"\x7fELF")


@needs_nvrtc
@pytest.mark.parametrize("dtype", [BOOL, *REAL], ids=str)
def test_every_elementwise_primitive_compiles_for_the_oldest_gpus(dtype):
    x, y, flag = (input_node(fx.Spec((3,), kind)) for kind in (dtype, dtype, bool))
    nodes = [Node(p.convert, [x], {"dtype": other}) for other in (BOOL, *REAL)]
    for primitive in (x for x in vars(p).values() if getattr(x, "family", "") == "elementwise"):
        for operands in ([x], [x, y], [flag, x, y]):
            try:
                nodes.append(Node(primitive, operands, {}))
            except (TypeError, ValueError):
                continue
    texts = texts_of(Graph([x, y, flag], nodes))
    assert len(nodes) > 25
    for text in texts:
        assert nvrtc.compiled(text, "sm_75").startswith(b"\x7fELF")


@needs_nvrtc
def test_a_softmax_loads_its_row_once_and_in_packs():
    [text] = texts_of(fx.capture(ALL["softmax"][0], fx.Spec(("n5000", 1024), "float32")))
    assembly = nvrtc.compiled(text, "sm_90", "PTX").decode()
    assert (
        assembly.count("ld.global")
        == assembly.count("ld.global.nc.v4")
        == assembly.count("st.global.v4")
    )
    assert ".local" not in assembly


def test_a_search_for_the_nearest_stores_no_table_of_distances():
    function, *arrays = ALL["nearest"]
    program = BACKENDS["cuda"].compile(fx.capture(function, *open_specs(arrays)), Options())
    points, centres = fx.dim("n9000"), fx.dim("n64")
    counts = [buffer.count for launch in program.launches for buffer in launch.writes]
    assert counts and (points * centres).dim not in counts


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("g++"), reason="it needs g++ on Linux"
)
def test_the_kernels_give_the_right_numbers_in_the_emulator():
    command = [sys.executable, "-m", "pytest", "-q", "tests/backends/cuda/test_kernels.py"]
    command += ["-k", "fixed_sizes or bad_index", "-p", "no:cacheprovider"]
    environment = {**os.environ, "FUSILE_TESTS_EMULATED_GPU": "1"}
    result = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr
    assert f"{len(ALL) + 1} passed" in result.stdout


def ask_for_the_gpu():
    x = fx.arange(3)
    for ask in (
        lambda: fx.zeros(3, device="cuda"),
        lambda: x.to_device("cuda"),
        fx.use_backend("cuda").__enter__,
        lambda: fx.jit(lambda x: x.to_device("cuda"))(x),
    ):
        with pytest.raises(RuntimeError) as caught:
            ask()
        print(caught.value)
    assert fx.__array_namespace_info__().devices() == ("cpu",)
    assert (x + 1).tolist() == [1, 2, 3]
    unpickled = from_pickle(np.arange(2), False, "cuda")
    assert (unpickled.device, pickle.loads(pickle.dumps(unpickled)).tolist()) == ("cpu", [0, 1])


def ask_without_the_bindings():
    sys.modules["cuda"] = None
    ask_for_the_gpu()


@needs_nvrtc
def test_without_a_gpu_or_a_driver_the_error_says_so():
    assert (
        run(__name__, "ask_for_the_gpu()", **NO_GPU).count("Use an NVIDIA GPU with a driver") == 4
    )


def test_without_the_extra_the_error_names_it():
    assert run(__name__, "ask_without_the_bindings()", **NO_GPU).count("'fusile[cuda]'") == 4


def own_backend_of_that_name():
    extend.Backend("cuda")
    extend.rule("cuda")(extend.numpy_rule)
    with fx.use_backend("cuda"):
        print(fx.jit(lambda x: fx.exp(x).sum())(np.zeros(3)))


def test_a_users_backend_may_be_called_cuda():
    assert run(__name__, "own_backend_of_that_name()", **NO_GPU) == "3.0\n"
