"""Binary search."""

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, normalized
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Kernel, Search
from gpu_tensor.layout import Axis

_SEARCHES_IN_A_BLOCK = 1 << 15  # each takes some fifty times as long as an addition
_SHORT_ROW, _MANY_VALUES = 255, 1 << 11


def _bisected(row: Array, values: Array, right: bool) -> Array:
    """All values step together, with no branch to mispredict. The row has no NaN."""
    is_before = np.less if right else np.less_equal
    passed = np.zeros(len(values), np.min_scalar_type(len(row)))
    for bit in reversed(range(len(row).bit_length())):
        probes = row[(1 << bit) - 1 :].take(passed, mode="clip")
        passed += (~is_before(values, probes)).view(np.uint8) * passed.dtype.type(1 << bit)
    return passed.clip(0, len(row))


def _suits_bisection(row: Array, values: Array) -> bool:
    """NumPy's own search is quicker for values in order, whose branches are predictable."""
    if len(values) < _MANY_VALUES or row[-1] != row[-1]:
        return False
    return len(row) <= _SHORT_ROW or bool((values[1:] < values[:-1]).any())


def prepare(work: Search) -> Kernel:
    spec, side = work.tensors[0], "right" if work.right else "left"
    count, wide = spec.numel // spec.shape[-1], spec.dtype.widened.numpy
    if (
        spec.rank == 1
        and work.result.numel < _MANY_VALUES
        and wide.kind != "b"
        and wide == spec.dtype.numpy
    ):

        def one_call(result: Tensor, row: Tensor, values: Tensor) -> None:
            result._array[...] = row._array.searchsorted(values._array, side)

        return one_call
    axes = [Axis(count, ()), Axis(work.result.numel // count, ())]
    grid = Grid(axes, blocks.fit(axes, _SEARCHES_IN_A_BLOCK))

    def kernel(*tensors: Tensor) -> None:
        points, rows, values = (each._array.reshape(count, -1) for each in tensors)
        rows = quiet().run(converted, normalized(rows), wide)

        def search(block: Block) -> None:
            wanted = converted(normalized(values[block]), wide)
            for found, row, run in zip(points[block], rows[block[0]], wanted, strict=True):
                if _suits_bisection(row, run):
                    found[...] = _bisected(row, run, work.right)
                else:
                    found[...] = row.searchsorted(run, side)

        grid.each(search)

    return kernel
