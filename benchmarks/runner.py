"""Starts one worker process for each engine and gathers what they measure."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
from collections import deque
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


class Worker:
    """An engine's process. It is stopped between turns, or its idle threads would spin."""

    def __init__(self, suite: str, engine: str, budget: float) -> None:
        self.command = [sys.executable, "-m", "benchmarks.worker", suite, engine, str(budget)]
        self.process: subprocess.Popen[str] | None = None

    def take_turn(self, case: str) -> dict[str, Any] | None:
        """Return the case's result, or None if it is unfinished. A crash is blamed on the case."""
        if self.process is None:
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.process = subprocess.Popen(
                self.command, cwd=ROOT, env=_worker_environment(), **pipes
            )
        self._signal("SIGCONT")
        with contextlib.suppress(BrokenPipeError):
            print(case, file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            self._signal("SIGSTOP")
            return json.loads(answer)
        status, self.process = self.process.wait(), None
        return asdict(
            Measurement(error=f"Crash: the process died or ran out of time (status {status})")
        )

    def close(self) -> None:
        """End the process."""
        if self.process is not None:
            self._signal("SIGCONT")
            self.process.communicate()

    def _signal(self, name: str) -> None:
        if hasattr(signal, name):
            self.process.send_signal(getattr(signal, name))


def run_engines(
    suite: str, cases: dict[str, list[str]], budget: float
) -> dict[str, dict[str, Any]]:
    """Measure each engine's cases, with one process an engine, taking turns within each case."""
    results: dict[str, dict[str, Any]] = {engine: {} for engine in cases}
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(contextlib.closing(Worker(suite, name, budget)))
            for name in cases
        }
        for case in (case.name for section in SUITES[suite] for case in section.cases):
            waiting = deque(engine for engine in cases if case in cases[engine])
            while waiting:
                engine = waiting.popleft()
                if (result := workers[engine].take_turn(case)) is None:
                    waiting.append(engine)
                else:
                    results[engine][case] = result
    return results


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
