"""A long fuzzing run: ``python -m tests.fuzz --programs 20000``.

The programs run in a child process, so that a crash or a hang is reported like a wrong result.
"""

import argparse
import os
import random
import sys
import tempfile
import time

from fusile.backends.cpu import sources
from fusile.fusion import kernels
from tests.fuzz.comparison import script
from tests.fuzz.generator import generate
from tests.fuzz.supervision import Supervisor, shrink


def main():
    """Run the programs, print each failure as Python, and give the exit status."""
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000, help="how many to run")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first structure")
    parser.add_argument("--variants", type=int, default=40, help="sizes for each structure")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument(
        "--streaming", action="store_true", help="write kernels as for large arrays"
    )
    options = parser.parse_args()
    if options.streaming:
        kernels._STREAMING_WORK = 1
        sources.fingerprint = lambda: None  # This is not the compiler that other processes run.
    start, seed, passed, failures = time.monotonic(), options.seed, 0, 0
    with tempfile.TemporaryDirectory() as folder, Supervisor() as supervisor:
        os.environ.setdefault("FUSILE_CACHE_DIR", folder)
        while passed + failures < options.programs and time.monotonic() - start < options.seconds:
            program, variants = generate(random.Random(seed), options.variants)
            outcome = supervisor.attempt(program, variants)
            passed += outcome.passed
            if outcome.problem:
                failures += 1
                program, variants, problem = shrink(supervisor, program, variants, outcome)
                print(f"# Seed {seed}: {problem}\n{script(program, variants)}\n", flush=True)
            seed += 1
            if seed % 100 == 0:
                print(f"{passed} programs so far, {failures} failures", flush=True)
    print(
        f"{passed} programs of {seed - options.seed} structures passed and {failures} failed, "
        f"in {time.monotonic() - start:.0f} s"
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
