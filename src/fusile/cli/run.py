"""``fusile run``."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click
import numpy as np

import fusile
from fusile.cli import options, outputs, printing
from fusile.cli.inputs import read_inputs
from fusile.cli.models import open_model
from fusile.ir import dtypes
from fusile.runtime.backend import current_backend

_SHOWN = 6


def _check_destination(context: click.Context, option: click.Parameter, path: Any) -> Any:
    if path is not None and path.suffix.lower() not in outputs.WRITERS:
        raise click.BadParameter(f"the name must end in one of {', '.join(outputs.WRITERS)}")
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {str(path.parent)!r}")
    return path


@click.command(short_help="Run a model on inputs from files or JSON.")
@options.model
@options.inputs
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_check_destination,
    help="Write the outputs to this .npy, .npz, .safetensors or .json file.",
)
@click.option("--only", multiple=True, metavar="NAME", help="Keep only this output. Repeatable.")
@click.option("--backend", type=click.Choice(["cpu", "numpy"]), help="Compiled, or the reference.")
@options.threads
@options.as_json
def run(
    location: str,
    strict: bool,
    inputs: tuple[str, ...],
    output: Path | None,
    only: tuple[str, ...],
    backend: str | None,
    as_json: bool,
) -> None:
    """Run MODEL, and print a summary of each output.

    Inputs are cast to the model's dtypes, unless that would change an integer. With --json and no
    output file, the values are printed too.

    \b
    Examples:
      fusile run model.onnx -i image.npy
      fusile run model.onnx -i ids=ids.npy -i 'mask=[[1, 1, 0]]' -o outputs.npz
      fusile run model.fusile -i inputs.safetensors --json
    """
    model = open_model(location, strict)
    if unknown := set(only) - model.outputs.keys():
        raise ValueError(
            f"the model has no output {min(unknown)!r}; it has {', '.join(model.outputs)[:500]}"
        )
    with fusile.use_backend(backend or current_backend().name):
        results = model(model.cast(read_inputs(model, inputs)))
        arrays = outputs.flatten({name: results[name] for name in only or results})
    if output is not None:
        outputs.write_outputs(arrays, output)
    if as_json:
        records = {name: _record(array, output is None) for name, array in arrays.items()}
        click.echo(printing.json_text({"outputs": records}))
        return
    printing.table(
        ["output", "type", ">min", ">mean", ">max", "values"],
        [_row(name, array) for name, array in arrays.items()],
    )
    if output is not None:
        printing.line(f"Wrote {output}")


def _statistics(array: np.ndarray) -> dict[str, Any]:
    if not array.size or dtypes.kind(array.dtype) not in "biuf":
        return dict.fromkeys(["min", "mean", "max"])
    with np.errstate(all="ignore"):
        mean = array.astype(np.float64).mean()
        return {"min": array.min().item(), "mean": float(mean), "max": array.max().item()}


def _record(array: np.ndarray, with_values: bool) -> dict[str, Any]:
    record = {"dtype": dtypes.name(array.dtype), "shape": array.shape, **_statistics(array)}
    return {**record, "values": array} if with_values else record


def _row(name: str, array: np.ndarray) -> list[str]:
    first = array.reshape(-1)[:_SHOWN].tolist()
    values = " ".join([*map(_short, first), *["..."] * (array.size > _SHOWN)])
    return [name, printing.type_of(array), *map(_short, _statistics(array).values()), values]


def _short(value: Any) -> str:
    if isinstance(value, float | complex):
        return f"{value:.5g}"
    return "" if value is None else repr(value)[:40]
