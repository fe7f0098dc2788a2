"""Checking a call's inputs against what the model declares, and casting them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fusile.dims import TraceError
from fusile.ir import DType, dtypes
from fusile.lazy.array import Array, spec_of
from fusile.lazy.concrete import to_numpy
from fusile.onnx.errors import InputError, printable
from fusile.onnx.structure import Port
from fusile.ops.operands import as_array, cast, checked_numpy, conform, same_size

_LISTED = 12


def check_inputs(
    given: Mapping[str, Any], ports: Mapping[str, Port], defaults: Iterable[str], strict: bool
) -> dict[str, Any]:
    """The inputs in the model's order and dtypes. Those in ``defaults`` may be left out."""
    try:
        if given.keys() != ports.keys():
            _check_names(given, ports, set(defaults))
        inputs = {
            name: _checked(given.get(name), port)
            for name, port in ports.items()
            if name in given or port.optional
        }
        if strict:
            _check_named_sizes(inputs, ports)
    except InputError as error:
        required = [port for name, port in ports.items() if name not in set(defaults)]
        raise InputError(f"{error}\n{expectation(required)}") from None
    return inputs


def expectation(ports: list[Port]) -> str:
    """What a model takes, for the end of an error."""
    lines = [f"  {printable(port.name)}: {port}" for port in ports[:_LISTED]]
    lines += [f"  ... and {len(ports) - _LISTED} more"] if len(ports) > _LISTED else []
    return "\n".join(["The model expects:", *lines]) if ports else "The model takes no inputs."


def described(inputs: Mapping[str, Any]) -> str:
    """The names and types of the first few tensors that a call was given."""
    tensors = [(name, x) for name, x in inputs.items() if hasattr(x, "dtype")][:_LISTED]
    return ", ".join(f"{printable(name)}: {Port(name, x.dtype, x.shape)}" for name, x in tensors)


def unknown_name(what: str, name: object, names: Iterable[str]) -> str:
    """A message about a name that the model lacks, with the likeliest one that it has."""
    close = difflib.get_close_matches(str(name), list(map(str, names)), 1)
    return f"the model has no {what} {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")


def _check_names(given: Mapping[str, Any], ports: Mapping[str, Port], defaults: set[str]) -> None:
    for name in given:
        if name not in ports:
            raise InputError(unknown_name("input", name, ports))
    absent = [port for name, port in ports.items() if name not in given and name not in defaults]
    if missing := [repr(port.name) for port in absent if not port.optional]:
        listed = ", ".join(missing[:_LISTED]) + (", ..." if len(missing) > _LISTED else "")
        raise InputError(f"missing the input{'s' * (len(missing) > 1)} {listed}")


def _checked(value: Any, port: Port) -> Any:
    if value is None:
        if not port.optional:
            raise InputError(f"the input {port.name!r} is None")
        return None
    if port.kind == "sequence":
        if not isinstance(value, list | tuple):
            raise InputError(f"the input {port.name!r} is a sequence; pass a list of arrays")
        return [as_dtype(item, port.dtype, f"the input {port.name!r}") for item in value]
    array = value
    if type(array) is not np.ndarray or array.dtype != port.dtype or not array.flags.c_contiguous:
        array = as_dtype(value, port.dtype, f"the input {port.name!r}")
    if port.shape is not None:
        if len(port.shape) != array.ndim:
            raise InputError(
                f"the input {port.name!r} has the shape {array.shape}, "
                f"of rank {array.ndim} instead of {len(port.shape)}"
            )
        for axis, (declared, size) in enumerate(zip(port.shape, array.shape)):
            if type(declared) is int and not _equal(declared, size):
                raise InputError(
                    f"the input {port.name!r} has the shape {array.shape}, "
                    f"but axis {axis} must have size {declared}"
                )
    return array


def _equal(left: Any, right: Any) -> bool:
    return left == right if type(left) is type(right) is int else same_size(left, right)


def _check_named_sizes(inputs: dict[str, Any], ports: Mapping[str, Port]) -> None:
    seen: dict[str, tuple[Any, str]] = {}
    for name, array in inputs.items():
        port = ports[name]
        if port.shape is None or port.kind != "tensor" or array is None:
            continue
        for declared, size in zip(port.shape, array.shape):
            if type(declared) is str:
                first, owner = seen.setdefault(declared, (size, name))
                if first is not size and not _equal(first, size):
                    raise InputError(
                        f"the size {declared!r} is {first} in {owner!r} but {size} in {name!r}; "
                        "if the file names its axes wrongly, load it with strict=False"
                    )


def unify_sizes(inputs: dict[str, Any], ports: Mapping[str, Port], strict: bool) -> dict[str, Any]:
    """Checked inputs with one symbol for each name, and with their declared sizes as integers."""
    named: dict[str, Any] = {}
    unified = dict(inputs)
    for name, array in inputs.items():
        if type(array) is Array and (shape := ports[name].shape) is not None:
            sizes = []
            for declared, size in zip(shape, spec_of(array).shape):
                if type(declared) is str and strict:
                    declared = named.setdefault(declared, size)
                    sizes.append(declared if same_size(declared, size) else size)
                else:
                    fixed = type(declared) is int and same_size(declared, size)
                    sizes.append(declared if fixed else size)
            unified[name] = conform(array, tuple(sizes))
    return unified


def as_dtype(value: Any, dtype: DType | None, what: str) -> Any:
    """An array in a dtype. Floats may be rounded, but no integer may change."""
    if type(value) is Array:
        if dtype is None or value.dtype == dtype:
            return value
        _check_kinds(value.dtype, dtype, what)
        if not _keeps_integers(value.dtype, dtype):
            try:
                as_dtype(to_numpy(value), dtype, what)
            except TraceError:
                raise InputError(
                    f"{what} is {value.dtype}, and a cast to {dtype} could change it; "
                    "cast it yourself with astype"
                ) from None
        return cast(value, dtype)
    try:
        array = checked_numpy(_decoded(value) if dtype == dtypes.string else value)
        source = dtypes.as_dtype(array.dtype)
    except TraceError:
        return as_dtype(as_array(value), dtype, what)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not an array: {error}") from None
    dtype = source if dtype is None else dtype
    _check_kinds(source, dtype, what)
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C", copy=False)
        if not _keeps_integers(source, dtype):
            changed = (result.astype(source) != array) | ((result < 0) != (array < 0))
            if changed.any():
                raise InputError(
                    f"{what} holds {array[changed].flat[0]}, which a cast from {source} to "
                    f"{dtype} would change"
                )
    return result


def _decoded(value: Any) -> np.ndarray:
    """Strings as ONNX's own tools hold them: Python objects, which may be bytes."""
    array = np.asarray(value)
    if array.dtype.kind not in "OS":
        return array
    texts = [x.decode() if isinstance(x, bytes) else x for x in array.flat]
    return np.array(texts, np.dtypes.StringDType(coerce=False)).reshape(array.shape)


def _check_kinds(source: DType, target: DType, what: str) -> None:
    kinds = dtypes.kind(source), dtypes.kind(target)
    if kinds.count("T") == 1 or (kinds[0] == "c" != kinds[1]):
        raise InputError(f"{what} is {dtypes.name(source)}, not {dtypes.name(target)}")


def _keeps_integers(source: DType, target: DType) -> bool:
    """Whether a cast needs no look at the values."""
    if dtypes.kind(target) in "fc":
        return dtypes.kind(source) in "bfc" or (source.itemsize < dtypes.real_part(target).itemsize)
    return source == target or np.can_cast(source, target)
