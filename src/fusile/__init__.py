"""Lazy, differentiable NumPy-style arrays that fuse into native SIMD kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from fusile import backends as _backends  # noqa: F401
from fusile import ops as _ops
from fusile.backends.cpu.threads import get_num_threads, set_num_threads
from fusile.dims import TraceError, dim
from fusile.ir import Graph, Spec
from fusile.ir import dtypes as _dtypes
from fusile.lazy.array import Array
from fusile.lazy.concrete import eval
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
    *_ops.__all__,
    *("grad", "hessian", "jacfwd", "jacrev", "jvp", "linearize", "value_and_grad", "vjp", "vmap"),
    *("checkpoint", "cond", "custom_vjp", "scan", "stop_gradient", "while_loop"),
    *("capture", "load_graph"),
    *("Array", "Graph", "Spec", "TraceError"),
    *("explain", "get_num_threads", "profile", "set_num_threads"),
    *("dim", "eval", "jit", "stats", "use_backend"),
]

# Imported on first use, to keep `import fusile` quick.
_SUBPACKAGES = ("distributed", "extend", "fft", "linalg", "nn", "onnx", "optim", "random")


def __getattr__(name: str) -> Any:
    if name == "bfloat16":
        return _dtypes.bfloat16()
    if name == "load_graph":
        return importlib.import_module("fusile.ir.file").load_graph
    if name in _SUBPACKAGES:
        return importlib.import_module(f"fusile.{name}")
    raise AttributeError(f"module 'fusile' has no attribute {name!r}")
