"""The file form of a graph: a safetensors file with the graph as JSON in its metadata."""

from fusile.ir.file.container import from_bytes, load_graph, save_graph, to_bytes

__all__ = ["from_bytes", "load_graph", "save_graph", "to_bytes"]
