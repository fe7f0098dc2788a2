"""ONNX's protobuf classes, without the rest of the onnx package.

Importing that package takes a second or two and 12 MB, mostly for ml_dtypes. Nearly all models need
only these classes, so other modules import ``onnx`` itself inside the functions that use it.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any


def _run_generated_module() -> ModuleType:
    package: Any = importlib.util.find_spec("onnx")
    path = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec: Any = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _classes() -> ModuleType:
    if "onnx" not in sys.modules:
        with contextlib.suppress(Exception):
            module = _run_generated_module()
            # Only if protobuf shares its classes will a later `import onnx` give the same ones.
            if module.ModelProto is _run_generated_module().ModelProto:
                return module
    return importlib.import_module("onnx")


if TYPE_CHECKING:
    import onnx as protos
else:
    protos = _classes()

__all__ = ["protos"]
