"""Whole ONNX models: steady speed, time to the first result, and peak memory."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

from benchmarks.checking import check
from benchmarks.definitions import Case, Measurement, Section
from benchmarks.engines import ENGINES, Engine, OnnxRuntime
from benchmarks.isolation import in_new_process, peak_resident_bytes
from benchmarks.model_files import SMOLLM2_CACHE_NAMES, model_path
from benchmarks.timing import median_time, turns

Inputs = dict[str, np.ndarray]
STARTS = 5


def _tokens(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 20000, shape)


def sentences(batch: int, length: int) -> Inputs:
    """Return inputs for a BERT-style encoder."""
    tokens = _tokens(batch, length)
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def image() -> Inputs:
    """Return one image for a classifier."""
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}


def prompt() -> Inputs:
    """Return 64 tokens for a language model without a cache."""
    return {"input_ids": _tokens(1, 64)}


def next_token() -> Inputs:
    """Return one token for SmolLM2, after a cache of 128."""
    generator = np.random.default_rng(0)
    return {
        "input_ids": _tokens(1, 1),
        "attention_mask": np.ones((1, 129), np.int64),
        "position_ids": np.full((1, 1), 128, np.int64),
    } | {
        f"past_key_values.{name}": generator.standard_normal((1, 3, 128, 64), np.float32)
        for name in SMOLLM2_CACHE_NAMES
    }


@dataclass(frozen=True)
class Workload:
    """A model file with an input. Its reference is onnxruntime, since NumPy cannot run it."""

    name: str
    file: str
    inputs: Callable[[], Inputs]
    tolerance: float = 2e-3
    wrong_share: float = 0.0
    in_summary: bool = True

    def measure(self, engine: Engine, budget: float) -> Measurement:
        """Time a call of the loaded model."""
        expected = in_new_process(_reference, self)
        model, inputs = engine.load_model(model_path(self.file)), self.inputs()
        check(model(inputs), expected, self.tolerance, self.wrong_share)
        return Measurement(median_time(lambda: model(inputs), 2 * budget))


def _reference(workload: Workload) -> list[np.ndarray]:
    return OnnxRuntime().load_model(model_path(workload.file))(workload.inputs())


def _load_and_run(workload: Workload, engine_name: str) -> tuple[float, int]:
    engine = ENGINES[engine_name]()
    engine.import_model_support()
    path, inputs = model_path(workload.file), workload.inputs()
    start = perf_counter()
    engine.load_model(path)(inputs)
    return perf_counter() - start, peak_resident_bytes()


@functools.cache
def _start(workload: Workload, engine_name: str) -> dict[str, float]:
    in_new_process(model_path, workload.file)
    starts = []
    for _ in range(STARTS):
        turns.give_way()
        with tempfile.TemporaryDirectory() as folder:
            cold, memory = in_new_process(_load_and_run, workload, engine_name, cache_folder=folder)
            warm = cold  # onnxruntime has no cache.
            if engine_name == "fusile":
                warm, _ = in_new_process(_load_and_run, workload, engine_name, cache_folder=folder)
        starts.append((cold, warm, memory))
    return dict(zip(("cold", "warm", "memory"), np.median(starts, axis=0).tolist()))


def _measure_start(workload: Workload, figure: str, engine: Engine, budget: float) -> Measurement:
    return Measurement(_start(workload, engine.name)[figure])


WORKLOADS = [
    Workload("minilm_1x16", "minilm", partial(sentences, 1, 16)),
    Workload("minilm_8x128", "minilm", partial(sentences, 8, 128)),
    Workload("resnet50", "resnet50", image),
    Workload("distilgpt2", "distilgpt2", prompt),
    # Thirty layers amplify float32 rounding: the two peers differ by up to 2e-3.
    Workload("smollm2", "smollm2", next_token, tolerance=2e-2),
    Workload("vit", "vit", image),
    # Only a coarse check: on this model the two peers can differ by a seventh of the norm.
    Workload(
        "minilm_quantized",
        "minilm_quantized",
        partial(sentences, 8, 128),
        tolerance=0.4,
        wrong_share=0.05,
        in_summary=False,
    ),
]


def _start_cases(figure: str) -> tuple[Case, ...]:
    return tuple(
        Case(f"{workload.name}/{figure}", partial(_measure_start, workload, figure))
        for workload in WORKLOADS
        if workload.in_summary
    )


_PAIR = ("onnxruntime", "fusile")

SUITE = (
    Section(
        "Models",
        ("onnxruntime", "openvino", "fusile"),
        tuple(Case(item.name, item.measure, in_summary=item.in_summary) for item in WORKLOADS),
        summary_target=1.2,
        worst_target=1.0,
    ),
    Section("Load to first result, empty cache", _PAIR, _start_cases("cold"), worst_target=0.5),
    Section("Load to first result, warm cache", _PAIR, _start_cases("warm"), worst_target=1.0),
    Section(
        "Peak resident memory",
        _PAIR,
        _start_cases("memory"),
        unit="bytes",
        worst_target=1.0,
        remark="Of a whole process that loads the model with an empty cache and calls it once.",
    ),
)
