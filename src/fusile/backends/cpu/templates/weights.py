"""Packing constant weights once, in place of the originals."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fusile.backends.cpu.short_threads import on_threads
from fusile.backends.cpu.templates.narrowing import narrowed, restored
from fusile.backends.cpu.templates.tiles import Arithmetic
from fusile.backends.cpu.transposes import transposer
from fusile.ir import Literal, dtypes
from fusile.runtime import buffers, pool

_packed: dict[tuple[Any, ...], Literal] = {}
# Smaller weights are not worth narrowing, nor rebuilding when something asks for the originals.
_LARGE_BYTES = 1 << 16
# So much of the originals' memory is kept for the next panels, which then need no new pages.
_REUSED_BYTES = 16 << 20
# Starting a thread takes as long as transposing a megabyte or two.
_BYTES_FOR_A_THREAD = 4 << 20


def strided_view(array: np.ndarray, shape: Any, strides: Any, offset: Any) -> np.ndarray:
    """Part of a row-major array, by strides and an offset in elements."""
    flat = np.ascontiguousarray(array).reshape(-1)[offset:]
    return np.lib.stride_tricks.as_strided(flat, shape, [step * flat.itemsize for step in strides])


def derived(weights: Literal, use: Hashable, make: Callable[[], np.ndarray]) -> Literal:
    """What is made of a constant for some use, shared by all programs for as long as it lives."""
    key = (id(weights), use)
    if key not in _packed:
        original = weights.array
        _packed[key] = Literal(make())
        buffers.unmap_pages(original)
        weakref.finalize(weights, _packed.pop, key, None)
    return _packed[key]


def packed_weights(
    weights: Literal,
    layout: tuple[Any, Any, Any],
    matrices: tuple[int, int, int],
    arithmetic: Arithmetic,
    width: int,
    narrows: bool,
) -> Literal:
    """Panels for a view of a constant, shared by all the programs that use it so.

    ``layout`` is the view's shape, strides and offset. Its elements in row-major order are
    ``matrices``: so many of so many columns of so much depth. With ``narrows``, new panels are
    kept in 16 bits if that loses nothing.
    """
    shape, dtype = weights.shape, weights.dtype
    is_large = math.prod(shape) * dtype.itemsize >= _LARGE_BYTES

    def pack() -> np.ndarray:
        view = strided_view(weights.array, *layout)
        panels = _pack_view(view, matrices, arithmetic, width)
        return (
            narrowed(panels) if narrows and is_large and panels.dtype == dtypes.float32 else panels
        )

    panels = derived(weights, (layout, matrices, arithmetic), pack)

    def rebuild() -> np.ndarray:
        batch, count, words, _, depth = panels.shape
        rows = restored(panels.array).transpose(0, 1, 3, 2, 4)
        rows = rows.reshape(batch, count * width, words * depth)
        array = np.empty(shape, dtype)
        strided_view(array, *layout)[...] = rows[:, : matrices[1], : matrices[2]].reshape(layout[0])
        return array

    if is_large and _covers(layout, shape):
        weights.release(rebuild)
        pool.trim(_REUSED_BYTES)
    return panels


def _covers(layout: tuple[Any, Any, Any], shape: tuple[int, ...]) -> bool:
    """Whether a view shows each element exactly once."""
    step = 1
    for stride, size in sorted(zip(layout[1], layout[0])):
        if size != 1 and stride != step:
            return False
        step *= size
    return step == math.prod(shape)


def _pack_view(
    view: np.ndarray, matrices: tuple[int, int, int], arithmetic: Arithmetic, width: int
) -> np.ndarray:
    """Like :func:`_pack`, for any view whose elements in row-major order are ``matrices``."""
    filters = np.moveaxis(view, -1, 1)
    is_window = view.size > 0 and view[0].size == matrices[2] > view.shape[-1]
    if arithmetic.depth > 1 or not is_window or not filters.flags.c_contiguous:
        # Axes may have to be merged, and the pool has pages for that copy.
        view = buffers.dense(view) if view.ndim > 3 else view
        return _pack(view.reshape(matrices).swapaxes(1, 2), arithmetic, width)
    # Filters lie by channel, and are read by tap. Once they are packed, whole rows trade places.
    panels = _pack(filters.reshape(matrices).swapaxes(1, 2), arithmetic, width)
    for panel in panels.reshape(-1, view.shape[-1], matrices[2] // view.shape[-1], width):
        panel.reshape(-1)[:] = panel.swapaxes(0, 1).reshape(-1)
    return panels


def _pack(matrices: np.ndarray, arithmetic: Arithmetic, width: int) -> np.ndarray:
    """``[batch, depth, columns]`` as ``[batch, panel, word, column, depth]``, padded with zeros."""
    (batch, length, columns), depth = matrices.shape, arithmetic.depth
    if length % depth:
        matrices = np.pad(matrices, ((0, 0), (0, -length % depth), (0, 0)))
    words, whole = -(-length // depth), columns // width
    shape = (batch, -(-columns // width), words, width, depth)
    panels = buffers.allocate_lasting(shape, arithmetic.right)
    grouped = matrices.reshape(batch, words, depth, columns)
    front = grouped[..., : whole * width].reshape(batch, words, depth, whole, width)
    if depth == 1 and matrices.dtype == panels.dtype and matrices.strides[1] == panels.itemsize:
        _transpose_each(front[:, :, 0].swapaxes(1, 2), panels)
    else:
        for place in range(depth):
            panels[:, :whole, :, :, place] = front[:, :, place].swapaxes(1, 2)
    if columns % width:
        panels[:, whole] = 0
        panels[:, whole, :, : columns % width] = grouped[..., whole * width :].transpose(0, 1, 3, 2)
    return panels


def _transpose_each(blocks: np.ndarray, panels: np.ndarray) -> None:
    """Copy ``[batch, panel]`` blocks that lie by columns, several times faster than NumPy does."""
    item, (length, width) = blocks.itemsize, blocks.shape[2:]
    transpose = transposer(item).function(f"transpose{item}", 6)
    places = list(np.ndindex(blocks.shape[:2]))
    stride = blocks.strides[3] // item
    share = max(_BYTES_FOR_A_THREAD // max(length * width * item, 1), 1)

    def take(first: int) -> None:
        for index in places[first : first + share]:
            source, target = blocks[index].ctypes.data, panels[index].ctypes.data
            transpose(source, stride, target, width, width, length)

    on_threads(take, range(0, len(places), share))


def cannot_saturate(weights: Literal | None) -> bool:
    """Whether any two of these weights, times any unsigned bytes, sum within 16 bits."""
    if weights is None or weights.dtype != dtypes.int8 or not math.prod(weights.shape):
        return False
    # Remembered, since the original may be gone when this is asked again.
    limits = derived(
        weights, "limits", lambda: np.array([weights.array.min(), weights.array.max()])
    )
    return -64 <= limits.array[0] <= limits.array[1] <= 64
