"""The digits example learns, and resumes exactly."""

import re

import pytest
from safetensors.numpy import load_file

from examples import digits


def test_it_reaches_97_percent(tmp_path, capsys):
    digits.main(["--output", str(tmp_path)])
    assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 97
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_a_resumed_run_gives_the_same_bits(tmp_path):
    def run(name, *options):
        digits.main(["--output", str(tmp_path / name), *options])
        tensors = load_file(tmp_path / name / "checkpoint.safetensors")
        return {name: x.tobytes() for name, x in tensors.items()}

    whole = run("whole", "--epochs", "2")
    assert run("parts", "--epochs", "1") != whole
    assert run("parts", "--epochs", "2", "--resume") == whole
    with pytest.raises(SystemExit):
        run("new", "--resume")
