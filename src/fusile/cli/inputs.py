"""A model's inputs: read from files and JSON, or made up."""

from __future__ import annotations

import io
import json
import os
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from fusile.cli import printing
from fusile.cli.models import Model, Port
from fusile.dims import evaluate, solve, symbols_of
from fusile.ir import dtypes
from fusile.ir.files import name_format

# The size of an open axis that nothing settles: one for a batch, and this for any other.
_DEFAULT_SIZE = 32
_LISTED = 6
_SAFETENSORS_DTYPES = {
    **{
        f"{kind[0].upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"},
}


def read_inputs(model: Model, options: Sequence[str]) -> dict[str, Any]:
    """The values of the ``--input`` options, by name."""
    inputs: dict[str, Any] = {}
    for option in options:
        name, text = _split(option, model)
        for key, value in _by_name(_read(text), name, text, model).items():
            if key in inputs:
                raise ValueError(f"the input {key!r} is given twice")
            if _holds_null(value):
                raise ValueError(f"the input {key!r} holds a null; write NaN for a missing number")
            inputs[key] = value
    return inputs


def _holds_null(value: Any) -> bool:
    rows = [value] if type(value) is list else []
    for row in rows:
        rows += [item for item in row if type(item) is list]
    return any(None in row for row in rows)


def _split(option: str, model: Model) -> tuple[str | None, str]:
    for name in sorted(model.inputs, key=len, reverse=True):
        if option.startswith(f"{name}="):
            return name, option[len(name) + 1 :]
    if "=" not in option or option.lstrip().startswith(("{", "[")) or os.path.exists(option):
        return None, option
    name, _, text = option.partition("=")
    return name.strip(), text


def _by_name(content: Any, name: str | None, text: str, model: Model) -> Mapping[str, Any]:
    if isinstance(content, dict):
        if name is None and list(content) != ["arr_0"]:  # NumPy's name for an array with none.
            return content
        if name not in content and len(content) != 1:
            raise ValueError(f"{text[:80]} has no {name!r}; it holds {', '.join(content)[:300]}")
        content = content[name] if name in content else next(iter(content.values()))
    required = [key for key, port in model.inputs.items() if not port.optional]
    if name is None and len(required) != 1:
        raise ValueError(
            f"say which input {text[:80]} is, as in -i NAME=VALUE; "
            f"the model takes {', '.join(list(model.inputs)[:12]) or 'none'}"
        )
    return {required[0] if name is None else name: content}


def _read(text: str) -> Any:
    """The contents of a file, or else of the text as JSON."""
    if text == "-":
        return _decode(sys.stdin.buffer.read(), "standard input")
    path = os.path.expanduser(text)  # Shells leave a `~` after `NAME=` alone.
    if os.path.exists(path):
        return _decode(Path(path).read_bytes(), text)
    try:
        return _parse_json(text)
    except json.JSONDecodeError as error:
        if text.lstrip().startswith(("[", "{")):
            raise ValueError(f"{text[:80]} is not valid JSON: {error}") from None
        raise ValueError(f"there is no file {text[:200]!r}, and it is not JSON either") from None


def _parse_json(text: str | bytes) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the JSON has the key {key!r} twice")
            found[key] = value
        return found

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except RecursionError:
        raise ValueError("the JSON nests too deeply to be an array") from None


def _decode(data: bytes, what: str) -> Any:
    if data.startswith((b"\x93NUMPY", b"PK")):
        return _decode_numpy(data, what)
    if data[4:9] == b"\0\0\0\0{":
        return _decode_safetensors(data, what)
    try:
        return _parse_json(data)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        if other := name_format(data[:64]):
            raise ValueError(f"{what} is {other}") from None
        if what.lower().endswith(".json") or data.lstrip().startswith((b"[", b"{")):
            raise ValueError(f"{what} is not valid JSON: {error}") from None
        raise ValueError(f"{what} is not a .npy, .npz, .safetensors or JSON file") from None


def _decode_numpy(data: bytes, what: str) -> Any:
    try:
        content = np.load(io.BytesIO(data), allow_pickle=False)
        arrays = content if isinstance(content, np.ndarray) else dict(content)
    except (
        *(ValueError, EOFError, SyntaxError, RuntimeError),
        *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
    ) as error:
        if "pickle" in str(error):
            raise ValueError(
                f"{what} holds pickled Python objects, which fusile never loads; "
                "save plain arrays, by name with np.savez(file, **arrays)"
            ) from None
        raise ValueError(f"{what} is truncated or damaged: {error}") from None
    if isinstance(arrays, dict) and bytes in map(type, arrays.values()):
        raise ValueError(f"{what} is a zip archive, such as a PyTorch file, but not an .npz file")
    return arrays


def _decode_safetensors(data: bytes, what: str) -> dict[str, np.ndarray]:
    try:
        tensors = safetensors.deserialize(data)  # Its NumPy loader knows no bfloat16.
    except safetensors.SafetensorError as error:
        raise ValueError(f"{what} is truncated or damaged: {error}") from None
    arrays = {}
    for name, tensor in tensors:
        if tensor["dtype"] not in _SAFETENSORS_DTYPES:
            raise ValueError(f"{name!r} in {what} is {tensor['dtype']}; save it as float32")
        dtype = dtypes.as_dtype(_SAFETENSORS_DTYPES[tensor["dtype"]])
        arrays[name] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
    return arrays


def complete_inputs(
    model: Model, options: Sequence[str], sizes: Mapping[str, int]
) -> dict[str, Any]:
    """The inputs that the options give, and made-up ones for the rest."""
    given = read_inputs(model, options)
    values = {symbol: n for symbol, n in model.open_sizes(sizes).items() if n is not None}
    shapes = [
        (port.shape, _shape_of(given[name]))
        for name, port in model.inputs.items()
        if name in given and port.shape and not port.is_sequence
    ]
    for symbol, size in solve([pair for both in shapes for pair in zip(*both)]).items():
        if values.setdefault(symbol, size) != size:
            raise ValueError(
                f"--size makes {symbol} {values[symbol]}, but an input makes it {size}"
            )
    missing = {name: x for name, x in model.inputs.items() if not (name in given or x.optional)}
    for port in missing.values():
        for axis, size in enumerate(port.shape or ()):
            is_batch = axis == 0 and len(port.shape or ()) > 1
            for symbol in symbols_of(size):
                values.setdefault(symbol, 1 if is_batch else _DEFAULT_SIZE)
    rng = np.random.default_rng(0)
    made = {name: _make_up(name, port, values, rng) for name, port in missing.items()}
    inputs = model.cast(given | made)
    if made:
        listed = [f"{name}: {printing.type_of(array)}" for name, array in made.items()]
        more = f" and {len(made) - _LISTED} more" if len(made) > _LISTED else ""
        printing.line(f"Made up {', '.join(listed[:_LISTED])}{more}; see -i and --size.", err=True)
    return inputs


def _shape_of(value: Any) -> tuple[int, ...]:
    try:
        return np.shape(value)
    except ValueError:
        return ()  # The model's own check says what is wrong with it.


def _make_up(name: str, port: Port, sizes: Any, rng: np.random.Generator) -> np.ndarray:
    if port.shape is None or port.dtype is None or port.is_sequence:
        raise ValueError(
            f"cannot make up the input {name!r}, which is {port.text}; pass it with -i"
        )
    shape = [evaluate(size, sizes) for size in port.shape]
    if dtypes.kind(port.dtype) in "fc":
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(port.dtype)
    # One is the integer likeliest to be valid as an index, a mask and a length alike.
    return np.ones(shape, np.int8).astype(port.dtype)
