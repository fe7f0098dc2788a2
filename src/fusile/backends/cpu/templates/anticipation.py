"""The routines that a model will need whatever its graph is, which are most of its compile time."""

from __future__ import annotations

from collections.abc import Collection

from fusile.backends.cpu.runner import runner
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.attention import attention_module
from fusile.backends.cpu.templates.one_row import row_routine
from fusile.backends.cpu.templates.packing import rows_module
from fusile.backends.cpu.templates.parameters import routine, tile_table
from fusile.backends.cpu.templates.product import product_module
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.backends.cpu.threads import get_num_threads
from fusile.backends.cpu.transposes import transposer
from fusile.ir import DType, Primitive, primitives


def start_compiling(expected: Collection[Primitive], dtype: DType) -> None:
    """Have other threads compile the routines for these templates."""
    if not expected or get_num_threads() == 1:
        return
    arithmetic = Arithmetic(dtype, dtype, dtype)
    # First what packing needs, and then the slowest.
    transposer(dtype.itemsize)
    routine(product_module, arithmetic)
    if primitives.attention in expected:
        routine(attention_module, dtype)
        tile_table(arithmetic, None, None)
    runner()
    tile_table(arithmetic, None, arithmetic.panel_columns(host_target()))
    routine(rows_module, dtype, dtype)
    row_routine(dtype, dtype, arithmetic.panel_columns(host_target()))
