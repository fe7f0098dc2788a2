"""Reading a model's file, and saying what is wrong with one that is no model."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from fusile.onnx.errors import ModelError, printable

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto"

# What other files start with: the offset, the bytes, and what to tell the user.
_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export the model to ONNX"),
    (0, b"\x1f\x8b", "a gzip archive; unpack it first"),
    (0, b"GGUF", "a GGUF file; export the model to ONNX"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (0, b"\x89PNG", "a PNG image"),
    (0, b"\xff\xd8\xff", "a JPEG image"),
    (4, b"TFL3", "a TensorFlow Lite model; convert it to ONNX"),
    (4, b"ORTM", "in onnxruntime's own format; use the .onnx file that it was made from"),
    (8, b'{"', "a safetensors file; if fusile saved it, read it with fusile.load_graph"),
    (0, b"\x80", "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"),
    (0, b"<", "an HTML or XML page; download the file itself, not the page about it"),
    (0, b"{", "JSON text"),
)
# Writers put the fields in order, so a model starts with the tag of `ir_version`.
_FIRST_BYTE = b"\x08"


def read_model(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """The parsed model, and the folder that may hold its external data."""
    if isinstance(source, onnx.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("the ModelProto has no graph")
        return source, None
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "the data"), None
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"load takes a path, bytes or a ModelProto, not {type(source).__name__}")
    path = Path(source)
    return _parse(path.read_bytes(), printable(path)), path.absolute().parent


def _parse(data: bytes, what: str) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        model.Clear()
    # The operator sets follow the graph, so a file that is cut between the two still parses.
    if not (model.HasField("graph") and model.opset_import):
        raise ModelError(f"{what} {_diagnosis(data[:64])}")
    return model


def _diagnosis(start: bytes) -> str:
    if not start:
        return "is empty; download or export the model again"
    for offset, magic, description in _OTHER_FORMATS:
        if start.startswith(magic, offset):
            return f"is not an ONNX model: it is {description}"
    if start.startswith(_FIRST_BYTE):
        return "is truncated or damaged: it only starts as an ONNX model; download it again"
    return "is not an ONNX model: it is in another format"
