"""Real models against onnxruntime. MiniLM is downloaded once; the others are slow tests."""

import numpy as np
import pytest

import fusile as fx
from benchmarks.model_files import SMOLLM2_CACHE_NAMES, model_path
from tests.onnx.building import normal, oracle


def fetched(name):
    try:
        return model_path(name)
    except (OSError, ImportError) as error:
        pytest.skip(f"the model {name} cannot be downloaded or exported here: {error!r:.200}")


def tokens(*shape):
    return np.random.default_rng(shape).integers(1000, 20000, shape)


def sentences(batch, length):
    ids = tokens(batch, length)
    mask = np.ones_like(ids)
    mask[-1, 1 + length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}


def continuation(batch, length, past):
    return {
        "input_ids": tokens(batch, length),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length), (batch, 1)),
    } | {f"past_key_values.{name}": normal(batch, 3, past, 64) for name in SMOLLM2_CACHE_NAMES}


def phonemes(batch, length):
    lengths, without_noise = length - np.arange(batch), np.float32([0, 1, 0])
    return {"input": tokens(batch, length) % 100, "input_lengths": lengths, "scales": without_noise}


def compare(model, path, feeds, tolerance):
    expected = oracle(path)
    for feed in feeds:
        for actual, wanted in zip(model(feed).values(), expected(feed), strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            assert np.linalg.norm(actual - wanted) <= tolerance * np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def minilm():
    return fx.onnx.load(fetched("minilm"))


def test_minilm_matches_onnxruntime(minilm):
    feeds = [sentences(*shape) for shape in [(1, 16), (3, 7), (1, 1), (2, 70)]]
    compare(minilm, fetched("minilm"), feeds, 1e-5)


def test_minilm_serves_new_lengths_without_compiling(minilm):
    minilm(sentences(1, 16))
    before = fx.stats()
    for length in range(1, 101):
        assert minilm(sentences(1, length))["last_hidden_state"].shape == (1, length, 384)
    after = fx.stats()
    for total in ("traces", "compiles", "fallbacks"):
        assert getattr(after, total) == getattr(before, total), total


IMAGES = [{"pixel_values": normal(batch, 3, 224, 224)} for batch in (1, 3)]
STEPS = [(1, 4, 0), (1, 1, 4), (2, 3, 40)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "feeds", "tolerance"),
    [
        ("resnet50", IMAGES, 1e-4),
        ("vit", IMAGES, 1e-4),
        (
            "distilgpt2",
            [{"input_ids": tokens(*shape)} for shape in [(1, 1), (1, 64), (3, 9)]],
            1e-4,
        ),
        ("smollm2", [continuation(*sizes) for sizes in STEPS], 1e-3),
    ],
)
def test_float_models_match_and_stay_compiled(name, feeds, tolerance):
    model, before = fx.onnx.load(fetched(name)), fx.stats()
    compare(model, fetched(name), feeds, tolerance)
    assert (fx.stats().traces, fx.stats().fallbacks) == (before.traces + 1, before.fallbacks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "feeds", "tolerance"),
    [
        # A last-bit difference can move an activation to the next integer, and that spreads.
        ("minilm_quantized", [sentences(*shape) for shape in [(1, 16), (3, 7), (2, 70)]], 0.15),
        ("piper", [phonemes(*shape) for shape in [(1, 9), (1, 40), (2, 11)]], 1e-3),
    ],
)
def test_quantised_and_speech_models_match(name, feeds, tolerance):
    compare(fx.onnx.load(fetched(name)), fetched(name), feeds, tolerance)
