"""Downloads and exports the benchmark's ONNX models, into the user's cache folder.

`python -m benchmarks.model_files [NAME ...]` prepares them ahead of time and prints their paths.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs

CACHE_FOLDER = platformdirs.user_cache_path("fusile-benchmarks")
SMOLLM2_LAYERS = 30
SMOLLM2_CACHE_NAMES = [
    f"{layer}.{part}" for layer in range(SMOLLM2_LAYERS) for part in ("key", "value")
]


def model_path(name: str) -> Path:
    """Return the file of the model called `name`, fetching or exporting it on first use."""
    path = CACHE_FOLDER / "models" / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.partial.onnx")
        try:
            SOURCES[name](unfinished)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    return path


def _download(repository: str, filename: str, path: Path) -> None:
    import shutil

    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, filename), path)


def _export(
    model: Any,
    forward: Callable[..., Any],
    inputs: dict[str, tuple[Any, dict[int, str]]],
    output_names: Sequence[str],
    path: Path,
) -> None:
    """Export `forward`; `inputs` gives each input's example and the names of its free axes."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *arguments: Any) -> Any:
            return forward(self.model, *arguments)

    torch.onnx.export(
        Wrapper().eval(),
        tuple(example for example, _ in inputs.values()),
        input_names=list(inputs),
        output_names=list(output_names),
        dynamo=True,
        dynamic_shapes=(tuple(axes for _, axes in inputs.values()),),
        verbose=False,
    ).save(path, external_data=False)


def _export_image_classifier(repository: str, path: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    _export(
        AutoModelForImageClassification.from_pretrained(repository, dtype=torch.float32),
        lambda model, pixels: model(pixel_values=pixels).logits,
        {"pixel_values": (torch.randn(2, 3, 224, 224), {0: "batch"})},
        ["logits"],
        path,
    )


def _export_distilgpt2(path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    _export(
        AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32),
        lambda model, tokens: model(input_ids=tokens, use_cache=False).logits,
        {"input_ids": (torch.randint(1000, (2, 16)), {0: "batch", 1: "seq"})},
        ["logits"],
        path,
    )


def _export_smollm2(path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    def forward(model: Any, tokens: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = DynamicCache(list(zip(past[0::2], past[1::2])))
        logits = model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    inputs = {
        "input_ids": (torch.randint(1000, (2, 5)), {0: "batch", 1: "seq"}),
        "attention_mask": (torch.ones(2, 12, dtype=torch.int64), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(7, 12).repeat(2, 1), {0: "batch", 1: "seq"}),
    }
    for name in SMOLLM2_CACHE_NAMES:
        inputs[f"past_key_values.{name}"] = (torch.randn(2, 3, 7, 64), {0: "batch", 2: "past"})
    repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
    _export(
        AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32),
        forward,
        inputs,
        ["logits", *(f"present.{name}" for name in SMOLLM2_CACHE_NAMES)],
        path,
    )


SOURCES: dict[str, Callable[[Path], None]] = {
    "minilm": partial(_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": partial(_download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": partial(
        _download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ),
    "resnet50": partial(_export_image_classifier, "microsoft/resnet-50"),
    "distilgpt2": _export_distilgpt2,
    "vit": partial(_export_image_classifier, "google/vit-base-patch16-224"),
    "smollm2": _export_smollm2,
}

if __name__ == "__main__":
    for requested in sys.argv[1:] or SOURCES:
        print(requested, model_path(requested), flush=True)
