"""Reading and writing the safetensors file around a graph."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import safetensors.numpy

from fusile.ir.file.limits import MAX_HEADER_BYTES
from fusile.ir.file.reader import build, parse_json
from fusile.ir.file.writer import describe
from fusile.ir.files import name_format, write_atomically
from fusile.ir.graph import Graph
from fusile.ir.text import printable

_KEY = "fusile.graph"
_STORED = ("BOOL", "F16", "F32", "F64", *(f"{sign}{8 << n}" for sign in "IU" for n in range(4)))


def save_graph(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write a graph and its constants to a file. A failed save leaves the old file whole."""
    tensors, metadata = _contents(graph)
    try:
        write_atomically(path, lambda to: safetensors.numpy.save_file(tensors, to, metadata))
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {os.fspath(path)}: {error}") from None


def to_bytes(graph: Graph) -> bytes:
    """The contents of the file that `save_graph` would write."""
    return safetensors.numpy.save(*_contents(graph))


def _contents(graph: Graph) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    text, tensors = describe(graph)
    # Never write what could not be read again.
    with _explained("cannot save the graph"):
        _check_header_length(len(text) + text.count('"') + text.count("\\") + 200 * len(tensors))
        build(text, tensors.__getitem__)
    return tensors, {_KEY: text}


def load_graph(path: str | os.PathLike[str]) -> Graph:
    """Read a graph that `Graph.save` wrote.

    The file is treated as untrusted: it is verified, and nothing in it is run as Python.

    Raises:
        ValueError: The file is damaged, of another format, or past one of the format's limits.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load_graph takes the path of a file, not {type(path).__name__}")
    with open(path, "rb") as file, _explained(f"cannot load a graph from {os.fspath(path)}"):
        if not file.seekable():
            return _from_bytes(file.read())
        text, names = _read_header(file)
        with safetensors.safe_open(path, "numpy") as tensors:
            return build(text, _lookup(names, tensors.get_tensor))


def from_bytes(data: bytes) -> Graph:
    """The graph in the contents of a file."""
    with _explained("cannot load a graph from these bytes"):
        return _from_bytes(bytes(data))


def _from_bytes(data: bytes) -> Graph:
    text, names = _read_header(io.BytesIO(data))
    return build(text, _lookup(names, safetensors.numpy.load(data).__getitem__))


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except safetensors.SafetensorError as error:
        raise ValueError(f"{failure}: it is damaged: {printable(str(error)[:200])}") from None
    except ValueError as error:
        raise ValueError(f"{failure}: {error}") from None


def _lookup(names: set[str], read: Callable[[str], np.ndarray]) -> Callable[[str], np.ndarray]:
    def tensor_named(name: str) -> np.ndarray:
        if name not in names:
            raise ValueError(f"it is damaged: the tensor {name[:80]!r} is missing")
        return read(name)

    return tensor_named


def _check_header_length(length: int) -> None:
    if length > MAX_HEADER_BYTES:
        raise ValueError(f"its description is past the limit of {MAX_HEADER_BYTES >> 20} MiB")


def _read_header(file: BinaryIO) -> tuple[str, set[str]]:
    """The description and the tensors' names, once the file is known to be ours and whole."""
    start = file.read(256)
    if start[8:9] != b"{" or any(start[4:8]):
        if other := name_format(start):
            raise ValueError(f"it is {other}")
        if len(start) <= 8:
            raise ValueError(f"it is truncated: it has only {len(start)} bytes")
        raise ValueError("it is not a fusile graph file; Graph.save writes those")
    length = int.from_bytes(start[:8], "little")
    _check_header_length(length)
    size = file.seek(0, os.SEEK_END)
    _check_whole(size, 8 + length)
    file.seek(8)
    header = parse_json(file.read(length))
    metadata = header.pop("__metadata__", None)
    if type(metadata) is not dict or type(metadata.get(_KEY)) is not str:
        raise ValueError("it is a safetensors file with no fusile graph in it")
    _check_whole(size, 8 + length + max(map(_end_of, header.values()), default=0))
    return metadata[_KEY], set(header)


def _end_of(tensor: Any) -> int:
    match tensor:
        case {"dtype": str(dtype), "data_offsets": [_, int(end)]} if dtype in _STORED:
            return end
    raise ValueError("it is damaged: a tensor has no place, or a dtype that graphs do not store")


def _check_whole(size: int, needed: int) -> None:
    if size < needed:
        raise ValueError(
            f"it is truncated: it has {size:,} bytes and needs at least {needed:,}; "
            "copy or download it again"
        )
