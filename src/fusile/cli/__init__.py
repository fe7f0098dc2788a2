"""The ``fusile`` command, which runs, inspects, times, checks and converts models."""

import sys

from fusile.ir.extras import require

__all__ = ["main"]


def main() -> None:
    """Run the command with the arguments of this process."""
    try:
        require("click", "cli")
        require("rich", "cli")
    except ImportError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    from fusile.cli.commands import command

    command(prog_name="fusile")
