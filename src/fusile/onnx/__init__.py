"""Run ONNX models through fusile's compiler, and differentiate them."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ImportError("reading ONNX files needs the onnx package: pip install 'fusile[onnx]'")

# A model is loaded to be run, so its first call need not wait for these imports.
import llvmlite.binding as _llvm  # noqa: F401
import optree as _optree  # noqa: F401

from fusile.backends.cpu import compiler as _compiler  # noqa: F401
from fusile.backends.cpu import templates as _templates  # noqa: F401
from fusile.onnx import backend
from fusile.onnx.errors import InputError, ModelError, UnsupportedError
from fusile.onnx.model import Model, load

__all__ = ["InputError", "Model", "ModelError", "UnsupportedError", "backend", "load"]
