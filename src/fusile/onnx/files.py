"""Reading a model's file, and saying what is wrong with one that is no model."""

from __future__ import annotations

import contextlib
import io
import os
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from fusile.backends.cpu.threads import get_num_threads
from fusile.ir import dtypes
from fusile.onnx.errors import ModelError, printable
from fusile.onnx.framing import parse_without_weights
from fusile.onnx.messages import protos
from fusile.onnx.tensors import TensorReader
from fusile.runtime import pages, pool

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | protos.ModelProto"
Listener: TypeAlias = Callable[[protos.ModelProto], None]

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
_PIECE_BYTES = 1 << 23


def read_model(
    source: Source, on_structure: Listener = lambda model: None
) -> tuple[protos.ModelProto, TensorReader]:
    """The parsed model, and the reader for its tensors.

    ``on_structure`` gets the model before its large weights are read.
    """
    if isinstance(source, protos.ModelProto):
        if not source.HasField("graph"):
            raise ModelError("the ModelProto has no graph")
        on_structure(source)
        return source, TensorReader()
    if isinstance(source, bytes | bytearray | memoryview):
        model, contents = _parse(io.BytesIO(source), "the data", on_structure)
        return model, TensorReader(None, contents)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"load takes a path, bytes or a ModelProto, not {type(source).__name__}")
    path = Path(source)
    with path.open("rb") as file:
        stream = file if file.seekable() else io.BytesIO(file.read())
        model, contents = _parse(stream, printable(path), on_structure)
    return model, TensorReader(path.absolute().parent, contents)


def _parse(
    file: BinaryIO, what: str, on_structure: Listener
) -> tuple[protos.ModelProto, dict[str, np.ndarray]]:
    try:
        model, spans = parse_without_weights(file)
        # The operator sets follow the graph, so a file that is cut between the two still parses.
        if model.HasField("graph") and model.opset_import:
            return model, _read_spans(file, spans, lambda: on_structure(model))
    except DecodeError:
        pass
    file.seek(0)
    raise ModelError(f"{what} {_diagnosis(file.read(64))}")


def _read_spans(
    file: Any, spans: dict[str, tuple[int, int]], meanwhile: Callable[[], None]
) -> dict[str, np.ndarray]:
    """Read stretches of a file. Most of that is page faults, which two threads take faster."""
    # From the pool, so that packing one weight can reuse the pages of another.
    contents = {
        name: pool.shelf_for(end - start, lasts=True).lend((end - start,), dtypes.uint8)
        for name, (start, end) in spans.items()
    }
    pieces = deque(
        (data[offset : offset + _PIECE_BYTES], spans[name][0] + offset)
        for name, data in contents.items()
        for offset in range(0, len(data), _PIECE_BYTES)
    )
    is_shared = len(pieces) > 1 and hasattr(os, "preadv") and not isinstance(file, io.BytesIO)
    errors: list[Exception] = []

    def read_pieces() -> None:
        try:
            while not errors:
                data, start = pieces.popleft()
                pages.populate(data)
                while len(data):
                    if not is_shared:
                        file.seek(start)
                    size = (
                        os.preadv(file.fileno(), [data.data], start)
                        if is_shared
                        else file.readinto(data)
                    )
                    if not size:
                        raise DecodeError("the file ends inside a tensor")
                    data, start = data[size:], start + size
        except IndexError:
            pass
        except Exception as error:
            errors.append(error)

    # No executor, which refuses work once the main thread has ended.
    helper = threading.Thread(None, read_pieces, "fusile-reader")
    if is_shared and get_num_threads() > 1:
        with contextlib.suppress(RuntimeError):  # No more threads are allowed.
            helper.start()
    try:
        meanwhile()
        read_pieces()
    finally:
        pieces.clear()
        if helper.is_alive():
            helper.join()
    if errors:
        raise errors[0]
    return contents


def _diagnosis(start: bytes) -> str:
    if not start:
        return "is empty; download or export the model again"
    for offset, magic, description in _OTHER_FORMATS:
        if start.startswith(magic, offset):
            return f"is not an ONNX model: it is {description}"
    if start.startswith(_FIRST_BYTE):
        return "is truncated or damaged: it only starts as an ONNX model; download it again"
    return "is not an ONNX model: it is in another format"
