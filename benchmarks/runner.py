"""Starts one worker process for each engine and gathers what they measure."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks.definitions import Measurement
from benchmarks.model_files import CACHE_FOLDER
from benchmarks.suites import SUITES

ROOT = Path(__file__).resolve().parent.parent


def select_cases(suite: str, engine: str, patterns: Sequence[str]) -> list[str]:
    """Return the cases of `suite` that run on `engine` and match one of `patterns`."""
    return [
        case.name
        for section in SUITES[suite]
        for case in section.cases
        if engine in section.engines
        and engine not in case.without
        and any(fnmatchcase(case.name, pattern) for pattern in patterns)
    ]


def run_engine(
    suite: str, engine: str, cases: Sequence[str], budget: float
) -> dict[str, dict[str, Any]]:
    """Measure `cases` in one process. If it dies, blame its case and go on in a new one."""
    results: list[dict[str, Any]] = []
    while len(results) < len(cases):
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "results.jsonl")
            output.touch()
            arguments = [suite, engine, str(budget), str(output), *cases[len(results) :]]
            command = [sys.executable, "-m", "benchmarks.worker", *arguments]
            status = subprocess.run(
                command, cwd=ROOT, env=_worker_environment(), stdout=sys.stderr
            ).returncode
            results += map(json.loads, output.read_text().splitlines())
        if len(results) < len(cases):
            error = f"Crash: the process died or ran out of time (status {status})"
            results.append(asdict(Measurement(error=error)))
    return dict(zip(cases, results))


def describe_hardware() -> str:
    """Return one line on the processor, the system and Python."""
    processor = platform.processor() or platform.machine()
    if Path("/proc/cpuinfo").exists():
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        fields = {key.strip(): value for key, _, value in (line.partition(": ") for line in lines)}
        flags = fields.get("flags", "").split()
        processor = fields.get("model name", processor)
        processor += " (AVX-512)" if "avx512f" in flags else " (AVX2)" if "avx2" in flags else ""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{processor}, {cores} cores, {platform.system()}, Python {platform.python_version()}"


def _worker_environment() -> dict[str, str]:
    """Let workers keep bytecode, or start-up times would include parsing each library's source."""
    environment = dict(os.environ)
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment["PYTHONPYCACHEPREFIX"] = str(CACHE_FOLDER / "bytecode")
    return environment
