"""ONNX's standard backend interface, which its test suite and other tools drive.

>>> outputs = prepare("model.onnx").run([x])  # doctest: +SKIP
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from fusile.onnx.errors import InputError
from fusile.onnx.files import Source
from fusile.onnx.inputs import expectation
from fusile.onnx.model import Model, load

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class PreparedModel(base.BackendRep):
    """A model that takes its inputs by position or by name."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The outputs, which can be looked up by position or by name."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) > len(self.model.inputs):
                raise InputError(
                    f"{len(arrays)} inputs are too many\n"
                    + expectation(list(self.model.inputs.values()))
                )
            inputs = dict(zip(self.model.inputs, arrays))
        outputs = self.model(inputs)
        return base.namedtupledict("Outputs", list(outputs))(*map(_exported, outputs.values()))


def _exported(result: Any) -> Any:
    """ONNX's tools hold strings in object arrays."""
    if isinstance(result, list):
        return list(map(_exported, result))
    is_text = isinstance(result, np.ndarray) and result.dtype.kind == "T"
    return result.astype(object) if is_text else result


def supports_device(device: str) -> bool:
    """Whether the device is the CPU."""
    return device.partition(":")[0] == "CPU"


def is_compatible(model: Source, device: str = "CPU", **options: Any) -> bool:
    """Whether fusile has all the model's operators and dtypes."""
    return supports_device(device) and not load(model, strict=False).unsupported


def prepare(model: Source, device: str = "CPU", **options: Any) -> PreparedModel:
    """Load a model for repeated runs."""
    if not supports_device(device):
        raise ValueError(f"fusile runs on the device 'CPU', not {device!r}")
    return PreparedModel(load(model))


def run_model(model: Source, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    """Load a model and run it once."""
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: Any = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Run one node, under ``opset_version`` or else the newest opset."""
    if not isinstance(inputs, Mapping):
        inputs = dict(zip(filter(None, node.input), inputs))
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_empty_tensor_value_info(name) for name in inputs],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    version = options.get("opset_version", onnx.defs.onnx_opset_version())
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
    return run_model(model, inputs, device)
