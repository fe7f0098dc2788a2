"""The command's parts put together, and how it ends when something is wrong."""

from __future__ import annotations

from typing import Any

import click

import fusile
from fusile.cli.bench import bench
from fusile.cli.check import check
from fusile.cli.convert import convert
from fusile.cli.inspect import inspect
from fusile.cli.options import MISTAKES, describe_error
from fusile.cli.run import run


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (BrokenPipeError, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            context.exit(130)
        except MISTAKES as error:
            if context.params["traceback"]:
                raise
            click.echo(f"Error: {describe_error(error)}", err=True)
            context.exit(2)


@click.group(
    cls=_Commands,
    commands=[run, inspect, bench, check, convert],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(fusile.__version__)
@click.option("--traceback", is_flag=True, help="Show Python's traceback for an error.")
def command(traceback: bool) -> None:
    """Run, inspect, time, check and convert models.

    A MODEL is an ONNX file, a saved fusile graph, or hf:OWNER/NAME/PATH for a file on the Hugging
    Face Hub. The exit code is 0 for success, 1 when `check` finds a difference, and 2 for an error.

    \b
    Examples:
      fusile inspect hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx
      fusile run model.onnx -i x=batch.npy -o outputs.npz
      fusile bench model.onnx --size batch=8
    """
