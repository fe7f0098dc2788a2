"""Fixtures that every test can use."""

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
from fusile.backends.cpu import sources

# Tests watch and alter how kernels are written, so IR from other processes is not for them.
sources.fingerprint = lambda: None

if os.environ.get("FUSILE_TESTS_OTHER_VENDOR"):
    import llvmlite.binding as llvm

    # Kernels are tuned for AMD's processors or for Intel's, and this feature tells which.
    features = llvm.get_host_cpu_features()
    features["sse4a"] = not features.get("sse4a")
    llvm.get_host_cpu_features = lambda: features


@pytest.fixture(params=["numpy", "cpu"])
def backend(request):
    """Run the test on both computing backends."""
    with fx.use_backend(request.param):
        yield request.param


@pytest.fixture(autouse=True)
def _usual_threads():
    """Undo a test's `set_num_threads`."""
    usual = fx.get_num_threads()
    yield
    fx.set_num_threads(usual)
