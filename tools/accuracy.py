"""Print the table of docs/accuracy.md: ``python -m tools.accuracy [points per function]``."""

import sys

from fusile.ir.dtypes import float32, float64
from tests.backends.cpu.accuracy import NAMES, largest_error
from tests.backends.cpu.vector_harness import runnable_targets


def main(points: int) -> None:
    """Measure every function on each level that this processor runs."""
    targets = dict(reversed(runnable_targets().items()))
    columns = [f"{dtype} {level}" for dtype in (float32, float64) for level in targets]
    print(f"| Function | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for name in NAMES:
        errors = [
            error
            for dtype in (float32, float64)
            for error, _ in largest_error(name, dtype, list(targets.values()), points)
        ]
        print(f"| `{name}` | {' | '.join(f'{error:.1f}' for error in errors)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4_000_000)
