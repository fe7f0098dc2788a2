"""Generated programs, an example and a real model on the GPU."""

import random
import re

import numpy as np
import pytest

import fusile as fx
from examples import digits
from tests.fuzz.comparison import compare
from tests.fuzz.generator import generate
from tests.onnx.test_published_models import compare as compare_with_onnxruntime
from tests.onnx.test_published_models import fetched, sentences
from tests.processes import ROOT

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("seed", range(30))
def test_a_generated_program_agrees_with_numpy(seed):
    with fx.use_backend("cuda"):
        assert compare(*generate(random.Random(seed), 3))


def test_digits_trains_as_on_the_cpu(tmp_path, capsys):
    losses = {}
    for device in ("cpu", "cuda"):
        before = fx.stats()
        digits.main(["--output", str(tmp_path / device), "--device", device])
        assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 97
        losses[device] = fx.nn.load_checkpoint(
            tmp_path / device / "checkpoint.safetensors", {}, strict=False
        )["losses"]
    assert set(fx.stats().fallback_operations.items()) - set(
        before.fallback_operations.items()
    ) <= {
        ("argsort", fx.stats().fallback_operations.get("argsort"))  # The shuffle, on the CPU.
    }
    # Training amplifies rounding, so only its start can agree closely.
    np.testing.assert_allclose(losses["cuda"][0], losses["cpu"][0], rtol=1e-4)
    np.testing.assert_allclose(losses["cuda"], losses["cpu"], rtol=2e-2)


def test_minilm_gives_the_results_of_the_cpu_and_of_onnxruntime():
    model, feed = fx.onnx.load(fetched("minilm")), sentences(8, 128)
    [expected], before = model(feed).values(), fx.stats()
    [result] = model({name: fx.asarray(x, device="cuda") for name, x in feed.items()}).values()
    assert result.device == "cuda"
    assert np.linalg.norm(np.asarray(result) - expected) <= 1e-5 * np.linalg.norm(expected)
    with fx.use_backend("cuda"):
        feeds = [sentences(*shape) for shape in [(1, 16), (3, 7), (1, 1), (2, 70)]]
        compare_with_onnxruntime(model, fetched("minilm"), feeds, 1e-5)
    assert fx.stats().fallbacks == before.fallbacks


def test_the_example_in_the_manual():
    [block] = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs" / "gpu.md").read_text(), re.M | re.S)
    before = fx.stats().device_bytes
    exec(block, names := {})
    assert fx.stats().device_bytes >= before + names["data"].nbytes
