"""Keeping the bytes of large initializers away from protobuf, which would copy them twice.

This only finds where fields begin and end. Protobuf still parses all of them but those bytes.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from google.protobuf.message import DecodeError

from fusile.onnx.messages import protos

_LARGE = 1 << 14
# The way from a model to a tensor's bytes.
_PATH = (
    protos.ModelProto.GRAPH_FIELD_NUMBER,
    protos.GraphProto.INITIALIZER_FIELD_NUMBER,
    protos.TensorProto.RAW_DATA_FIELD_NUMBER,
)
_VARINT, _LENGTH, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def parse_without_weights(file: BinaryIO) -> tuple[protos.ModelProto, dict[str, tuple[int, int]]]:
    """The model, and by name where the bytes lie that were left out of its initializers."""
    model, spans = protos.ModelProto(), {}
    for graph in _merge_around(file, model, 0, file.seek(0, os.SEEK_END), _PATH[0]):
        for initializer in _merge_around(file, model.graph, *graph, _PATH[1]):
            tensor = model.graph.initializer.add()
            for span in list(_merge_around(file, tensor, *initializer, _PATH[2])):
                spans[tensor.name] = span
    return model, spans


def _merge_around(
    file: BinaryIO, message: Any, start: int, end: int, field: int
) -> Iterator[tuple[int, int]]:
    """Parse a stretch of the file into a message, but yield where ``field`` is large instead."""
    merged = position = start
    while position < end:
        file.seek(position)
        number, kind = divmod(_varint(file), 8)
        if kind not in (_VARINT, _LENGTH, *_FIXED_SIZES):
            raise DecodeError("unknown kind of field")
        size = _FIXED_SIZES.get(kind) or _varint(file) * (kind == _LENGTH)
        after = file.tell() + size
        if after > end or number == 0:
            raise DecodeError("a field reaches past its message")
        if number == field and size >= _LARGE:
            _merge(file, message, merged, position)
            yield after - size, after
            merged = after
        position = after
    _merge(file, message, merged, end)


def _merge(file: BinaryIO, message: Any, start: int, end: int) -> None:
    file.seek(start)
    message.MergeFromString(file.read(end - start))


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("a number is cut short")
