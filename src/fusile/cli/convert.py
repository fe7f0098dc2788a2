"""``fusile convert``."""

from __future__ import annotations

from pathlib import Path

import click

from fusile.cli import options, printing
from fusile.cli.models import open_model


@click.command(short_help="Save a model as a fusile graph, which runs without onnx.")
@options.model
@click.argument("destination", type=click.Path(dir_okay=False, path_type=Path))
@options.sizes
@options.as_json
def convert(
    location: str, strict: bool, destination: Path, sizes: dict[str, int], as_json: bool
) -> None:
    """Save MODEL with its weights as a fusile graph, which runs without the onnx package.

    Open axes stay open, unless --size fixes them.

    \b
    Example:
      fusile convert model.onnx model.fusile --size batch=1
    """
    if destination.suffix.lower() == ".onnx":
        raise click.UsageError("convert writes fusile graphs, not ONNX; name the file *.fusile")
    graph = open_model(location, strict).to_graph(sizes)
    graph.save(destination)
    size, nodes = destination.stat().st_size, len(graph.nodes)
    if as_json:
        click.echo(printing.json_text({"path": str(destination), "bytes": size, "nodes": nodes}))
    else:
        printing.line(f"Wrote {destination}: {nodes:,} nodes, {printing.amount(size, 'B')}")
