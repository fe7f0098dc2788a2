"""Run ONNX models through fusile's compiler, and differentiate them."""

import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("onnx") is None:
    raise ImportError("reading ONNX files needs the onnx package: pip install 'fusile[onnx]'")

# A model is loaded to be run, so its first call need not wait for these imports.
import llvmlite.binding as _llvm  # noqa: F401

from fusile.backends.cpu import compiler as _compiler  # noqa: F401
from fusile.backends.cpu import footprint as _footprint
from fusile.backends.cpu import templates as _templates  # noqa: F401
from fusile.locks import fork_safe_import as _fork_safe_import
from fusile.onnx.errors import InputError, ModelError, UnsupportedError
from fusile.onnx.model import Model, load

if TYPE_CHECKING:
    from fusile.onnx import backend

__all__ = ["InputError", "Model", "ModelError", "UnsupportedError", "backend", "load"]

_footprint.unmap_llvm_pages()


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # It needs the whole onnx package, which is slow to import.
    if name == "backend":
        return _fork_safe_import("fusile.onnx.backend")
    raise AttributeError(f"module 'fusile.onnx' has no attribute {name!r}")
