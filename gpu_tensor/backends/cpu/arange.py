"""Evenly spaced values, each computed from its position in 64 bits."""

from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Grid
from gpu_tensor.backends.cpu.casts import from_number, store
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.primitives import Arange, Kernel
from gpu_tensor.layout import Axis

_ROW = 1 << 11  # positions that NumPy counts one at a time; it adds the rest in vectors


def _positions(first: int, count: int, wide: np.dtype[Any], out: Array) -> Array:
    """They are written to `out` if it has the wide dtype."""
    if count < 8 * _ROW:
        return np.arange(first, first + count, dtype=wide)
    values = out if out.dtype == wide else np.empty(count, wide)
    whole = count - count % _ROW
    starts = np.arange(first, first + whole, _ROW, dtype=wide)[:, None]
    np.add(starts, np.arange(_ROW, dtype=wide), values[:whole].reshape(-1, _ROW))
    values[whole:] = np.arange(first + whole, first + count, dtype=wide)
    return values


def prepare(work: Arange) -> Kernel:
    count, wide = work.result.numel, np.dtype(np.float64 if float in work.operands else np.int64)

    def fill(out: Array, first: int, start: Any, step: Any) -> None:
        values = _positions(first, len(out), wide, out)
        if step != 1:
            values *= from_number(wide, step)
        if start != 0 or step < 0:  # or the first would be -0
            values += from_number(wide, start)
        if values is not out:
            store(out, values)

    axes = [Axis(count, (1,))]
    view = blocks.viewer(axes, 0, work.result.dtype)
    if count <= blocks.BLOCK:
        return lambda result, start, step: quiet().run(fill, view(result), 0, start, step)
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK * blocks.enlargement(count, 2)))
    return lambda result, start, step: grid.each(
        lambda block: fill(view(result)[block], block[0].start, start, step)
    )
