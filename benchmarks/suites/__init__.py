"""The suites by name. Importing them imports NumPy and no other engine."""

from benchmarks.definitions import Suite
from benchmarks.suites import (
    awkward,
    fused,
    kernels,
    latency,
    matmul,
    models,
    programs,
    scaling,
    training,
)

SUITES: dict[str, Suite] = {
    "fused": fused.SUITE,
    "awkward": awkward.SUITE,
    "matmul": matmul.SUITE,
    "kernels": kernels.SUITE,
    "programs": programs.SUITE,
    "training": training.SUITE,
    "models": models.SUITE,
    "latency": latency.SUITE,
    "scaling": scaling.SUITE,
}
