"""Generated programs give NumPy's results, in checking mode, at every level that runs here."""

import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, settings

from fusile.backends.cpu.target import LEVELS, host_target
from tests.fuzz.comparison import compare, reference_for, script
from tests.fuzz.generator import cases, generate
from tests.processes import ROOT


@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(cases(variants=4))
def test_jit_lazy_and_numpy_agree(case):
    note(script(*case))
    compare(*case)


@pytest.mark.parametrize(("level", "seed"), [("x86-64", 1000), ("x86-64-v3", 2000)])
def test_they_agree_at_lower_levels(level, seed, monkeypatch):
    if not host_target().features.issuperset(LEVELS[level]):
        pytest.skip(f"this machine does not run {level}")
    monkeypatch.setenv("FUSILE_TARGET", level)
    command = [
        sys.executable,
        "-m",
        "tests.fuzz",
        "--programs=40",
        "--variants=4",
        f"--seed={seed}",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_tolerances_are_tight_enough_to_notice_small_errors():
    noticed = []
    for seed in range(300):
        program, [variant] = generate(random.Random(seed), 1)
        reference, name = reference_for(program, variant), program.outputs[0]
        if reference and reference.values[name].size and reference.values[name].itemsize > 2:
            wrong = reference.values[name].copy()
            with np.errstate(all="ignore"):
                wrong.flat[-1] += (
                    1 if wrong.dtype.kind in "iu" else abs(wrong.flat[-1]) / 100 + 0.01
                )
            noticed.append(reference.mismatch(name, wrong) is not None)
    assert np.mean(noticed) > 0.85
