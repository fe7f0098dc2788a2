"""``fusile inspect``."""

from __future__ import annotations

from typing import Any

import click

from fusile.cli import options, printing
from fusile.cli.inputs import complete_inputs
from fusile.cli.models import Model, Port, open_model
from fusile.ir import dtypes


@click.command(short_help="Show a model's inputs, outputs, operations and fused plan.")
@click.argument("location", metavar="MODEL")
@click.option("--plan", is_flag=True, help="Compile the model, and show its kernels too.")
@click.option("--dot", is_flag=True, help="Print only the graph, in Graphviz's DOT language.")
@click.option("--text", is_flag=True, help="Print only the graph, one typed line an operation.")
@options.inputs
@options.sizes
@options.as_json
def inspect(
    location: str,
    plan: bool,
    dot: bool,
    text: bool,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Show what MODEL takes, gives and does, with every operation that fusile lacks.

    The plan is the one for the given inputs; those not given are made up.

    \b
    Examples:
      fusile inspect model.onnx
      fusile inspect model.onnx --plan --size batch=8
      fusile inspect model.onnx --dot | dot -Tsvg > model.svg
    """
    if (dot or text) and (plan or (dot and text)):
        raise click.UsageError("choose one of --plan, --dot and --text")
    model = open_model(location, strict=False)
    model.open_sizes(sizes)
    if dot or text:
        graph = model.to_graph(sizes)
        form, written = ("dot", graph.to_dot()) if dot else ("text", str(graph))
        click.echo(printing.json_text({form: written}) if as_json else written)
        return
    report = _report(model)
    if not as_json:
        _print_report(model)
    if plan:
        report["plan"] = model.plan(complete_inputs(model, inputs, sizes)).splitlines()
    if as_json:
        click.echo(printing.json_text(report))
    elif plan:
        for line in ["", *report["plan"]]:
            printing.line(line)


def _report(model: Model) -> dict[str, Any]:
    return {
        "format": model.format,
        "weight_bytes": model.weight_bytes,
        "inputs": {name: _port(port) for name, port in model.inputs.items()},
        "outputs": {name: _port(port) for name, port in model.outputs.items()},
        "operations": dict(model.operations.most_common()),
        "unsupported": model.unsupported,
    }


def _port(port: Port) -> dict[str, Any]:
    return {
        "type": port.text,
        "dtype": None if port.dtype is None else dtypes.name(port.dtype),
        "shape": port.shape and [size if type(size) is int else str(size) for size in port.shape],
    }


def _print_report(model: Model) -> None:
    weights = printing.amount(model.weight_bytes, "B")
    printing.line(f"{model.format}: {model.operations.total():,} operations, {weights} of weights")
    for heading, ports in (("input", model.inputs), ("output", model.outputs)):
        printing.line()
        printing.table([heading, "type"], [(name, port.text) for name, port in ports.items()])
    printing.line()
    printing.table(["operation", ">count"], model.operations.most_common())
    printing.line()
    printing.line(f"Unsupported: {', '.join(model.unsupported) or 'nothing'}")
