"""Launches of the kernels in ``library/sorting.cuh``."""

from __future__ import annotations

from fusile.backends.cuda.forms import BLOCK
from fusile.backends.cuda.kernels import Grid
from fusile.backends.cuda.launches import Code, Evaluate, KernelCall, Launch, with_index
from fusile.backends.cuda.source import type_of
from fusile.dims import Size, product
from fusile.fusion.expressions import Buffer
from fusile.fusion.steps import HostStep
from fusile.ir import DType, Node, dtypes
from fusile.ir import primitives as p

# So many elements are sorted in a block's own memory.
_TILE = 1024
_IN_TILES, _ACROSS_TILES, _PICK, _SEARCH = range(4)


def _text(kernel: int, dtype: DType = dtypes.int64) -> str:
    settings = f"typedef {type_of(dtype)} Element;\n#define KERNEL {kernel}\n#define TILE {_TILE}"
    return with_index(f'#include "types.cuh"\n{settings}\n#include "sorting.cuh"\n')


def _threads(count: int) -> Grid:
    return Grid(-(-count // BLOCK), BLOCK)


def argsort(
    x: Buffer, keys: Buffer, positions: Buffer, rows: Size, length: Size, nodes: list[Node]
) -> Launch:
    """Sort each row of ``x``. ``keys`` are then in order, and equal where the elements are."""
    in_tiles, across = _text(_IN_TILES, x.dtype), _text(_ACROSS_TILES)

    def calls(value: Evaluate) -> list[KernelCall]:
        if not value(rows * length):
            return []
        shift = (value(length) - 1).bit_length()
        shape, count = (value(rows), value(length), shift), value(rows) << shift
        tiles = Grid(-(-count // _TILE), _TILE // 2)
        found = [KernelCall(in_tiles, tiles, (0, 1, 2), (*shape, 2, min(1 << shift, _TILE)))]
        for level in range(_TILE.bit_length(), shift + 1):
            for gap in reversed(range(_TILE.bit_length() - 1, level)):
                numbers = (*shape, 1 << level, 1 << gap)
                found.append(KernelCall(across, _threads(count // 2), (1, 2), numbers))
            found.append(KernelCall(in_tiles, tiles, (0, 1, 2), (*shape, 1 << level, 1 << level)))
        return found

    return Launch(
        "sort", nodes, [x, keys, positions], [keys, positions], calls, code=Code(in_tiles)
    )


def _for_each(
    name: str, text: str, nodes: list[Node], buffers: list[Buffer], *sizes: Size
) -> Launch:
    """A kernel with a thread for each element of its last buffer."""

    def calls(value: Evaluate) -> list[KernelCall]:
        numbers = [value(size) for size in (buffers[-1].count, *sizes)]
        grid = _threads(numbers[0])
        return [KernelCall(text, grid, range(len(buffers)), numbers)] if grid.blocks else []

    return Launch(name, nodes, buffers, buffers[-1:], calls, code=Code(text))


def sorting_launches(step: HostStep) -> list[Launch]:
    """The launches of a ``sort``, an ``argsort`` or a ``searchsorted``."""
    node, (x, *others), [result] = step.node, step.reads, step.writes
    *outer, length = step.operands[0].shape
    if node.primitive is p.searchsorted:
        to_right = int(node.params["side"] == "right")
        return [
            _for_each(
                "search", _text(_SEARCH, x.dtype), [node], [x, *others, result], length, to_right
            )
        ]
    positions = result if node.primitive is p.argsort else Buffer(dtypes.int64, x.count)
    launches = [
        argsort(x, Buffer(dtypes.uint64, x.count), positions, product(outer), length, [node])
    ]
    if node.primitive is p.sort:
        launches.append(
            _for_each("map", _text(_PICK, x.dtype), [node], [x, positions, result], length)
        )
    return launches
