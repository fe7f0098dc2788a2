"""Lazy, differentiable NumPy-style arrays that fuse into native SIMD kernels."""

import importlib.util
from typing import TYPE_CHECKING, Any

from fusile import backends as _backends  # noqa: F401
from fusile import ops as _ops
from fusile.backends.cpu.threads import get_num_threads, set_num_threads
from fusile.dims import TraceError, dim
from fusile.ir import Graph, Spec
from fusile.ir import dtypes as _dtypes
from fusile.lazy.array import Array
from fusile.lazy.concrete import eval
from fusile.locks import fork_safe_import as _fork_safe_import
from fusile.ops import *  # noqa: F403
from fusile.runtime.backend import use_backend
from fusile.runtime.counters import stats
from fusile.transforms.capture import capture
from fusile.transforms.control import cond, scan, while_loop
from fusile.transforms.custom import checkpoint, custom_vjp, stop_gradient
from fusile.transforms.derivatives import grad, jvp, linearize, value_and_grad, vjp
from fusile.transforms.inspection import explain, profile
from fusile.transforms.jacobians import hessian, jacfwd, jacrev
from fusile.transforms.jit import jit
from fusile.transforms.vectorize import vmap

if TYPE_CHECKING:
    from fusile.ir.file import load_graph

__version__ = "0.1.0"

__all__ = [
    *_ops.__all__,  # type: ignore[attr-defined]
    "Array", "Graph", "Spec", "TraceError", "capture", "dim", "load_graph",
    "eval", "get_num_threads", "jit", "set_num_threads", "use_backend",
    "explain", "profile", "stats",
    "grad", "hessian", "jacfwd", "jacrev", "jvp", "linearize", "value_and_grad", "vjp", "vmap",
    "checkpoint", "cond", "custom_vjp", "scan", "stop_gradient", "while_loop",
]  # fmt: skip

# Imported on first use, to keep `import fusile` quick.
_SUBPACKAGES = ("distributed", "extend", "fft", "linalg", "nn", "onnx", "optim", "random")


def __dir__() -> list[str]:
    # `help` gets every name that is listed, and `onnx` cannot be had without its extra.
    subpackages = [x for x in _SUBPACKAGES if x != "onnx" or importlib.util.find_spec("onnx")]
    return [*__all__, *subpackages, "bfloat16", "__version__"]


def __getattr__(name: str) -> Any:
    if name == "bfloat16":
        return _dtypes.bfloat16()
    if name == "load_graph":
        return _fork_safe_import("fusile.ir.file").load_graph
    if name in _SUBPACKAGES:
        return _fork_safe_import(f"fusile.{name}")
    raise AttributeError(f"module 'fusile' has no attribute {name!r}")
