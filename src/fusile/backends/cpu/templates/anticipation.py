"""The routines that a model will need whatever its graph is, which are most of its compile time."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from fusile.backends.cpu import machine
from fusile.backends.cpu.runner import runner_module
from fusile.backends.cpu.target import host_target
from fusile.backends.cpu.templates.attention import attention_module
from fusile.backends.cpu.templates.one_row import combination_module
from fusile.backends.cpu.templates.packing import rows_module
from fusile.backends.cpu.templates.parameters import module_of
from fusile.backends.cpu.templates.product import product_module
from fusile.backends.cpu.templates.tiles import ROWS, Arithmetic, tile_module
from fusile.backends.cpu.threads import get_num_threads
from fusile.backends.cpu.transposes import transposer
from fusile.ir import DType, Primitive, primitives


def start_compiling(expected: Collection[Primitive], dtype: DType) -> None:
    """Have another thread compile the routines for these templates, the slowest first."""
    if not expected or get_num_threads() == 1:
        return
    transposer(dtype.itemsize)  # Packing needs it, and must not wait for the others.
    arithmetic = Arithmetic(dtype, dtype, dtype)
    widest, *narrower = arithmetic.vectors(host_target())
    attends = primitives.attention in expected
    routines: list[tuple[Any, ...]] = [
        (product_module, arithmetic),
        *[(attention_module, dtype)] * attends,
        (runner_module,),
        *((tile_module, arithmetic, rows, widest) for rows in ROWS),
        *((tile_module, arithmetic, ROWS[0], vectors) for vectors in narrower if attends),
        (rows_module, dtype, dtype),
        (combination_module, dtype),
    ]
    machine.compile_ahead(module_of(*routine) for routine in routines)
