"""One small adapter for each library. Creating an engine is what imports its library."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.model_files import CACHE_FOLDER

Function = Callable[..., Any]
Model = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


class Engine:
    """What the cases ask of a library. Each engine has the parts that its suites use."""

    name: str
    package: str
    xp: Any

    @classmethod
    def version(cls) -> str | None:
        """Return the library's version without importing it, or None if it is missing."""
        if importlib.util.find_spec(cls.package) is None:
            return None
        try:
            return importlib.metadata.version(cls.package)
        except importlib.metadata.PackageNotFoundError:
            return "unknown"

    def reset(self) -> None:
        """Forget the previous case."""

    def asarray(self, array: np.ndarray) -> Any:
        """Return `array` as an evaluated array of the library's own type."""
        return array

    def constant(self, weights: np.ndarray) -> Any:
        """Return convolution weights in the best form for a function to close over."""
        return weights

    def compile(self, function: Function) -> Function:
        """Return the compiled form of `function`, if the engine compiles."""
        return function

    def finish(self, result: Any) -> Any:
        """Return `result`, an array or a sequence of arrays, once it is computed."""
        return result

    def value_and_grad(self, function: Function) -> Function:
        """Differentiate `function` by its first argument, a list of arrays, as JAX does."""
        raise NotImplementedError

    def conv(self, x: Any, weights: Any, stride: int, padding: int) -> Any:
        """Convolve NCHW images with OIHW weights."""
        raise NotImplementedError

    def max_pool(self, x: Any, size: int) -> Any:
        """Take the maximum of NCHW images over square windows that do not overlap."""
        raise NotImplementedError

    def load_model(self, path: Path) -> Model:
        """Load an ONNX file as a function from named inputs to the list of outputs."""
        raise NotImplementedError

    def import_model_support(self) -> None:
        """Do the imports that `load_model` needs, so that they are not timed."""


class NumPy(Engine):
    """NumPy, which is also the reference."""

    name = package = "numpy"
    xp = np

    def conv(self, x: Any, weights: Any, stride: int, padding: int) -> Any:
        padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
        windows = sliding_window_view(padded, weights.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        return np.tensordot(windows, weights, ((1, 4, 5), (1, 2, 3))).transpose(0, 3, 1, 2)

    def max_pool(self, x: Any, size: int) -> Any:
        return sliding_window_view(x, (size, size), (2, 3))[:, :, ::size, ::size].max(axis=(4, 5))


class Torch(Engine):
    """PyTorch in eager mode."""

    name = package = "torch"

    def __init__(self) -> None:
        import torch

        from benchmarks import torch_namespace

        self.torch = torch
        self.xp = torch_namespace

    def asarray(self, array: np.ndarray) -> Any:
        return self.torch.tensor(array)

    def constant(self, weights: np.ndarray) -> Any:
        return self.asarray(weights).contiguous(memory_format=self.torch.channels_last)

    def finish(self, result: Any) -> Any:
        # A transposed result would leave the copy that the other engines make undone.
        return result.contiguous() if isinstance(result, self.torch.Tensor) else result

    def value_and_grad(self, function: Function) -> Function:
        def differentiated(parameters: list[Any], *arguments: Any) -> Any:
            leaves = [parameter.detach().requires_grad_() for parameter in parameters]
            value = function(leaves, *arguments)
            return value.detach(), self.torch.autograd.grad(value, leaves)

        return differentiated

    def conv(self, x: Any, weights: Any, stride: int, padding: int) -> Any:
        return self.torch.nn.functional.conv2d(x, weights, stride=stride, padding=padding)

    def max_pool(self, x: Any, size: int) -> Any:
        return self.torch.nn.functional.max_pool2d(x, size)


class TorchCompile(Torch):
    """`torch.compile`, which keeps its on-disk cache between runs."""

    name = "torch.compile"

    def __init__(self) -> None:
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE_FOLDER / "inductor"))
        super().__init__()

    def reset(self) -> None:
        # After eight recompiles of one code object, torch.compile silently runs it eagerly.
        self.torch.compiler.reset()

    def compile(self, function: Function) -> Function:
        return self.torch.compile(function, fullgraph=True)

    def value_and_grad(self, function: Function) -> Function:
        grad_and_value = self.torch.func.grad_and_value(function)
        return lambda *arguments: grad_and_value(*arguments)[::-1]


class Jax(Engine):
    """`jax.jit`, with 64-bit types allowed."""

    name = package = "jax"

    def __init__(self) -> None:
        import jax

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_enable_x64", True)
        self.jax = jax
        self.xp = jax.numpy

    def asarray(self, array: np.ndarray) -> Any:
        return self.jax.device_put(array).block_until_ready()

    def compile(self, function: Function) -> Function:
        return self.jax.jit(function)

    def finish(self, result: Any) -> Any:
        if isinstance(result, tuple | list):
            return self.jax.block_until_ready(result)
        return result.block_until_ready()

    def value_and_grad(self, function: Function) -> Function:
        return self.jax.value_and_grad(function)

    def conv(self, x: Any, weights: Any, stride: int, padding: int) -> Any:
        return self.jax.lax.conv(x, weights, (stride, stride), [(padding, padding)] * 2)

    def max_pool(self, x: Any, size: int) -> Any:
        window = (1, 1, size, size)
        return self.jax.lax.reduce_window(x, -np.inf, self.jax.lax.max, window, window, "VALID")


class OnnxRuntime(Engine):
    """onnxruntime with its default optimisations."""

    name = package = "onnxruntime"

    def __init__(self) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self.onnxruntime = onnxruntime

    def load_model(self, path: Path) -> Model:
        session = self.onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)


class OpenVino(Engine):
    """OpenVINO held to float32."""

    name = package = "openvino"

    def __init__(self) -> None:
        sys.modules["openvino_telemetry"] = None  # OpenVINO then uses a stub that sends nothing.
        import openvino

        self.core = openvino.Core()

    def load_model(self, path: Path) -> Model:
        settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
        request = self.core.compile_model(path, "CPU", settings).create_infer_request()
        return lambda inputs: list(request.infer(inputs, share_inputs=True).values())


class Fusile(Engine):
    """`fusile.jit`."""

    name = package = "fusile"

    def __init__(self) -> None:
        import fusile

        self.xp = fusile

    def asarray(self, array: np.ndarray) -> Any:
        return self.finish(self.xp.asarray(array))

    def compile(self, function: Function) -> Function:
        return self.xp.jit(function)

    def finish(self, result: Any) -> Any:
        self.xp.eval(result)
        return result

    def value_and_grad(self, function: Function) -> Function:
        return self.xp.value_and_grad(function)

    def conv(self, x: Any, weights: Any, stride: int, padding: int) -> Any:
        from fusile import nn

        return nn.conv(x, weights, stride=stride, padding=padding)

    def max_pool(self, x: Any, size: int) -> Any:
        from fusile import nn

        return nn.max_pool(x, size, stride=size)

    def import_model_support(self) -> None:
        importlib.import_module("fusile.onnx")

    def load_model(self, path: Path) -> Model:
        import fusile.onnx

        model = fusile.onnx.load(path)
        return lambda inputs: [np.asarray(output) for output in model(inputs).values()]


ENGINES: dict[str, type[Engine]] = {
    engine.name: engine
    for engine in (NumPy, Torch, TorchCompile, Jax, OnnxRuntime, OpenVino, Fusile)
}
