"""Fixtures that every test can use."""

import functools
import os
import tempfile

import pytest

# Tests never touch the user's kernel cache, but they do share one among themselves.
os.environ.setdefault(
    "FUSILE_CACHE_DIR", os.path.join(tempfile.gettempdir(), f"fusile-tests-{os.getuid()}")
)
# SciPy reads this when it is imported.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

import fusile as fx

if os.environ.get("FUSILE_TESTS_OTHER_VENDOR"):
    import llvmlite.binding as llvm

    # Kernels are tuned for AMD's processors or for Intel's, and this feature tells which.
    features = llvm.get_host_cpu_features()
    features["sse4a"] = not features.get("sse4a")
    llvm.get_host_cpu_features = lambda: features


if os.environ.get("FUSILE_TESTS_EMULATED_GPU"):
    from tests.backends.cuda import emulator

    emulator.install()


@functools.cache
def _why_no_gpu():
    try:
        fx.zeros((), device="cuda")
    except RuntimeError as error:
        return str(error)


@pytest.fixture(autouse=True)
def _needs_gpu(request):
    """Skip a test that is marked ``gpu`` where there is none."""
    if request.node.get_closest_marker("gpu") and _why_no_gpu():
        pytest.skip(_why_no_gpu())


@pytest.fixture(params=["numpy", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    """Run the test on each computing backend."""
    with fx.use_backend(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _usual_threads():
    """Undo a test's `set_num_threads`."""
    usual = fx.get_num_threads()
    yield
    fx.set_num_threads(usual)
