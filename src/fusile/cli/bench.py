"""``fusile bench``."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np

import fusile
from fusile.cli import options, printing
from fusile.cli.inputs import complete_inputs
from fusile.cli.models import open_model

_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 2.0, 5, 10_000
_PROFILED_RUNS = 10
_SOURCES_SHOWN = 3


@click.command(short_help="Time a model, as a whole and kernel by kernel.")
@options.model
@options.inputs
@options.sizes
@click.option(
    "--runs",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many runs to time. The default is as many as fit in two seconds.",
)
@click.option(
    "--warmup",
    type=click.IntRange(min=0),
    default=2,
    metavar="N",
    show_default=True,
    help="Untimed runs after the first, which compiles.",
)
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=15,
    metavar="N",
    show_default=True,
    help="How many kernels the table lists. JSON has them all.",
)
@options.threads
@options.as_json
def bench(
    location: str,
    strict: bool,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    runs: int | None,
    warmup: int,
    top: int,
    as_json: bool,
) -> None:
    """Time MODEL: its latency percentiles, and each kernel with the nodes that it came from.

    Inputs that are not given are made up.

    \b
    Examples:
      fusile bench model.onnx --size batch=8 --size sequence=128
      fusile bench model.onnx -i inputs.npz --runs 100 --threads 1 --json
    """
    model = open_model(location, strict)
    arrays = complete_inputs(model, inputs, sizes)
    first, *_ = _times(lambda: model(arrays), 1 + warmup)
    times = _times(lambda: model(arrays), runs)
    percentiles = np.percentile(times, [0, 50, 90, 99, 100]).tolist()
    latency = dict(zip(["min", "p50", "p90", "p99", "max"], percentiles))
    # Kernels are timed in runs of their own, since timing them slows a run down.
    profiled = min(len(times), _PROFILED_RUNS)
    with fusile.profile() as profile:
        _times(lambda: model(arrays), profiled)
    kernels = sorted((_record(x, profiled) for x in profile.kernels), key=lambda x: -x["ms"])
    if as_json:
        report = {"first_run_ms": first, "runs": len(times), "latency_ms": latency}
        click.echo(printing.json_text({**report, "kernels": kernels}))
        return
    printing.line(f"First run, with compiling: {first:,.0f} ms. Then {len(times):,} runs, in ms:")
    printing.table([f">{name}" for name in latency], [[f"{x:.3f}" for x in latency.values()]])
    if top and kernels:
        _print_kernels(kernels, top)


def _times(function: Callable[[], Any], runs: int | None) -> list[float]:
    """The milliseconds of each run."""
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS
    while len(times) < (runs or _MOST_RUNS):
        start = time.perf_counter()
        if runs is None and start > deadline and len(times) >= _FEWEST_RUNS:
            break
        function()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def _record(kernel: Any, runs: int) -> dict[str, Any]:
    """A kernel's share of one run."""
    return {
        "name": kernel.name,
        "calls": kernel.calls / runs,
        "ms": 1e3 * kernel.seconds / runs,
        "bytes": kernel.bytes / runs,
        "flops": kernel.flops / runs,
        "nodes": list(kernel.sources),
    }


def _print_kernels(kernels: list[dict[str, Any]], top: int) -> None:
    total = sum(kernel["ms"] for kernel in kernels) or 1.0
    rows = []
    for kernel in kernels[:top]:
        seconds, nodes = kernel["ms"] / 1e3 or np.inf, kernel["nodes"]
        more = f" and {len(nodes) - _SOURCES_SHOWN} more" if len(nodes) > _SOURCES_SHOWN else ""
        rows.append(
            [
                kernel["name"],
                f"{kernel['calls']:g}",
                f"{kernel['ms']:.3f}",
                f"{kernel['ms'] / total:.0%}",
                f"{kernel['bytes'] / seconds / 1e9:.1f}",
                f"{kernel['flops'] / seconds / 1e9:.1f}",
                ", ".join(nodes[:_SOURCES_SHOWN]) + more,
            ]
        )
    printing.line()
    printing.table(["kernel", ">calls", ">ms", ">share", ">GB/s", ">GFLOP/s", "from"], rows)
    if rest := kernels[top:]:
        printing.line(f"{len(rest)} more kernels take {sum(x['ms'] for x in rest):.3f} ms.")
