"""The Fused suite at 16 times its sizes, on a GPU: ``python -m benchmarks.gpu``.

Each engine has a process of its own. All prepare and check their cases at once, and are then timed
in turns.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import statistics
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.array_function import ArrayFunction, generate
from benchmarks.checking import check, widen
from benchmarks.engines import Engine, Fusile, Jax, TorchCompile
from benchmarks.suites.fused import functions
from benchmarks.timing import time_once, time_round

SCALE, ROUNDS, ROUND_SECONDS, IN_A_ROW = 16, 7, 0.03, 20
COPY_BYTES = 1 << 30
# Its arithmetic takes far longer than its traffic.
COMPUTE_BOUND = ("nearest",)


class TorchOnGpu(TorchCompile):
    """`torch.compile` with Triton."""

    def asarray(self, array: np.ndarray) -> Any:
        return self.torch.tensor(array, device="cuda")

    def compile(self, function: Any) -> Any:
        # All cases stay compiled at once, so each needs a code object of its own.
        code = function.__code__.replace(co_name=f"case{id(function)}")
        own = types.FunctionType(code, function.__globals__, closure=function.__closure__)
        return self.torch.compile(own, fullgraph=True, dynamic=False)

    def finish(self, result: Any) -> Any:
        result = result.contiguous()
        self.torch.cuda.synchronize()
        return result


class JaxOnGpu(Jax):
    """`jax.jit`, which leaves the other engines their share of the memory."""

    platform = "cuda"

    def __init__(self) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.3")
        super().__init__()


class FusileOnGpu(Fusile):
    """`fusile.jit` on arrays that are on the GPU."""

    def asarray(self, array: np.ndarray) -> Any:
        return self.finish(self.xp.asarray(array, device="cuda"))


ENGINES = {engine.name: engine for engine in (TorchOnGpu, JaxOnGpu, FusileOnGpu)}


def with_reference(case: ArrayFunction) -> tuple[list[np.ndarray], np.ndarray]:
    """Return a case's arguments, and NumPy's result in float64."""
    arrays = generate(case.inputs)
    return arrays, case.function(np, *map(widen, arrays))


def prepare(engine: Engine) -> dict[str, Callable[[], Any]]:
    """Return a call for each case, which is compiled and checked but does not wait."""
    cases, calls, checks, xp = functions(SCALE), {}, [], engine.xp

    def call_of(case: ArrayFunction, arrays: list[np.ndarray]) -> Callable[[], Any]:
        function, arguments = case.function, [engine.asarray(array) for array in arrays]
        compiled = engine.compile(lambda *operands: function(xp, *operands))
        return lambda: compiled(*arguments)

    with ThreadPoolExecutor(4) as pool:
        for case, (arrays, expected) in zip(cases, pool.map(with_reference, cases)):
            calls[case.name] = call_of(case, arrays)
            result = engine.finish(calls[case.name]())
            result = np.asarray(result.cpu() if hasattr(result, "cpu") else result)
            tolerance = 1e-9 if case.work.dtype == "float64" else 2e-4
            checks.append(pool.submit(check, result, expected, tolerance, case.wrong_share))
    for outcome in checks:
        outcome.result()
    return calls


def serve(name: str, connection: Any) -> None:
    """Time a round of each case that is asked for: one finished call, and one of many in a row."""
    engine = ENGINES[name]()
    calls = prepare(engine)
    connection.send(engine.version())
    while case := connection.recv():
        call = calls[case]

        def in_a_row(call: Callable[[], Any] = call) -> None:
            for _ in range(IN_A_ROW - 1):
                call()
            engine.finish(call())

        alone = time_round(lambda call=call: engine.finish(call()), ROUND_SECONDS)
        connection.send((alone, time_once(in_a_row) / IN_A_ROW))


def copy_bandwidth() -> tuple[str, float]:
    """Return the card's name, and the bytes read and written in a second by the driver's copy."""
    from fusile.backends.cuda import driver, memory

    source = memory.upload(np.random.default_rng(0).integers(0, 256, COPY_BYTES, np.uint8))
    target = source.copy()

    def copy() -> None:
        for _ in range(IN_A_ROW):
            target.assign(source)
        target.wait()

    seconds = min(time_once(copy) for _ in range(ROUNDS)) / IN_A_ROW
    return driver.gpu().name, 2 * COPY_BYTES / seconds


def measure(names: list[str]) -> dict[str, Any]:
    """Return the median seconds by case and engine, with the card and the versions."""
    context, connections = multiprocessing.get_context("spawn"), {}
    for name in names:
        connections[name], theirs = context.Pipe()
        context.Process(target=serve, args=(name, theirs), daemon=True).start()
        theirs.close()
    versions = {name: connection.recv() for name, connection in connections.items()}
    card, bandwidth = copy_bandwidth()
    seconds: dict[str, Any] = {}
    for case in functions(SCALE):
        rounds: dict[str, list[Any]] = {name: [] for name in names}
        for name in names * ROUNDS:
            connections[name].send(case.name)
            rounds[name].append(connections[name].recv())
        seconds[case.name] = {x: [*map(statistics.median, zip(*rounds[x]))] for x in names}
    for connection in connections.values():
        connection.send(None)
    return {"card": card, "bandwidth": bandwidth, "versions": versions, "seconds": seconds}


def table(run: dict[str, Any], column: int) -> str:
    """Return the times of finished calls (column 0) or of calls in a row (1), as Markdown."""
    names, ratios = list(run["versions"]), []
    lines = [f"| Case | {' | '.join(f'{x}, µs' for x in names)} | Ratio | Of a copy |"]
    lines.append(f"|---{'|--:' * (len(names) + 2)}|")
    for case in functions(SCALE):
        times = {name: pair[column] for name, pair in run["seconds"][case.name].items()}
        ours = times["fusile"]
        ratios.append(
            min((x for name, x in times.items() if name != "fusile"), default=ours) / ours
        )
        share = (
            "" if case.name in COMPUTE_BOUND else f"{case.work.bytes / ours / run['bandwidth']:.0%}"
        )
        cells = " | ".join(f"{seconds * 1e6:.0f}" for seconds in times.values())
        lines.append(f"| {case.name} | {cells} | {ratios[-1]:.2f}x | {share} |")
    mean = statistics.geometric_mean(ratios)
    return "\n".join([*lines, f"| geometric mean |{' |' * len(names)} {mean:.2f}x | |"])


def main() -> None:
    """Run the suite and print its tables."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "--peers", nargs="*", choices=list(ENGINES)[:-1], default=list(ENGINES)[:-1]
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    run = measure([*options.peers, "fusile"])
    if options.json:
        options.json.write_text(json.dumps(run, indent=1) + "\n")
    print(f"{run['card']}, which copies at {run['bandwidth'] / 1e9:,.0f} GB/s; {run['versions']}")
    print("Targets: a mean of 1.0x, and 80% of a copy's bandwidth.")
    print(f"\nOne call, until its result is finished:\n\n{table(run, 0)}")
    print(f"\nOne of {IN_A_ROW} calls in a row:\n\n{table(run, 1)}")


if __name__ == "__main__":
    main()
