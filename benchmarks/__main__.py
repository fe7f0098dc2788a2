"""The command line: runs suites and prints their tables."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks.engines import ENGINES
from benchmarks.runner import describe_hardware, run_engines, select_cases
from benchmarks.suites import SUITES
from benchmarks.tables import build_tables

BUDGET = 0.4
QUICK_BUDGET = 0.08


def _names(text: str) -> list[str]:
    return text.split(",")


def parse_options() -> argparse.Namespace:
    """Read and check the command line."""
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Race fusile against its peers."
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--cases", type=_names, default=["*"], help="names or patterns, separated by commas")
    add("--engines", type=_names, default=list(ENGINES), help=f"some of {','.join(ENGINES)}")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--quick", action="store_true", help="time each case for a fifth as long")
    add("--reuse", type=Path, metavar="FILE", help="take the peers' results from an earlier --json")
    options = parser.parse_args()
    options.suites = options.suites or list(SUITES)

    for name in options.suites:
        if name not in SUITES:
            parser.error(f"no suite {name!r}; choose from {', '.join(SUITES)}")
    for name in options.engines:
        if name not in ENGINES:
            parser.error(f"no engine {name!r}; choose from {', '.join(ENGINES)}")
    for pattern in options.cases:
        if not any(select_cases(suite, "fusile", [pattern]) for suite in options.suites):
            parser.error(f"no case matches {pattern!r} in {', '.join(options.suites)}")
    if options.reuse:
        try:
            options.reuse = json.loads(options.reuse.read_text())
        except (OSError, ValueError) as error:
            parser.error(f"cannot reuse {options.reuse}: {error}")
    return options


def run_suite(suite: str, options: argparse.Namespace, versions: dict[str, str | None]) -> Any:
    """Return a suite's results by engine and case."""
    results, fresh = {}, {}
    for engine in options.engines:
        cases = select_cases(suite, engine, options.cases)
        if options.reuse and engine != "fusile":
            earlier = options.reuse["suites"].get(suite, {}).get(engine, {})
            results[engine] = {case: earlier[case] for case in cases if case in earlier}
        elif cases and versions[engine]:
            fresh[engine] = cases
    print(f"running {suite} on {', '.join(fresh)}", file=sys.stderr, flush=True)
    return results | run_engines(suite, fresh, QUICK_BUDGET if options.quick else BUDGET)


def main() -> None:
    """Run the chosen suites, printing and saving after each."""
    options = parse_options()
    versions = {name: ENGINES[name].version() for name in options.engines}
    if options.reuse:
        earlier = options.reuse["versions"]
        versions |= {name: earlier[name] for name in versions.keys() & earlier.keys() - {"fusile"}}
    run: dict[str, Any] = {
        "hardware": describe_hardware(),
        "versions": versions,
        "quick": options.quick,
        "reused": bool(options.reuse),
        "suites": {},
    }
    print(run["hardware"])
    missing = [name for name, version in versions.items() if version is None]
    if missing:
        print(f"Not installed: {', '.join(missing)} (pip install 'fusile[peers]')")
    for suite in options.suites:
        run["suites"][suite] = run_suite(suite, options, versions)
        for table in build_tables(run, suite):
            print(f"\n{table.as_text()}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(run, indent=1) + "\n")


if __name__ == "__main__":
    main()
