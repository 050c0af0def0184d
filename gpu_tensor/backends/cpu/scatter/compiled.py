"""Additions at indices, by the loops behind SciPy's sparse matrices.

Unlike `np.add.at` and `np.bincount`, those let other threads run and add whole rows at once. They
are called directly, as the matrix classes would start from zeros, which loses the sign of -0. They
check no index.
"""

from functools import cache
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.core.primitives import Scatter


@cache
def _loops() -> Any:
    from scipy.sparse import _sparsetools

    return _sparsetools


def repays(element: np.dtype[Any], count: int) -> bool:
    """Whether there is a loop for the dtype, and enough work to be worth importing SciPy for."""
    return count > 4 * blocks.SMALL and (element.kind in "iu" or element.char in "fd")


def can_add(work: Scatter) -> bool:
    return work.combine == "sum" and repays(work.result.dtype.numpy, work.tensors[0].numel)


def add_at(totals: Array, index: Array, updates: Array) -> None:
    """totals[b, index[b, i]] += updates[b, i] in order, for contiguous totals of their dtype."""
    batch, size, length = totals.shape
    count = index.size
    if length == 1:  # a matrix with these entries, added to a dense one
        starts = np.arange(0, count + 1, count // batch)
        _loops().csr_todense(batch, size, starts, index, updates, totals)
        return
    if batch > 1:
        index = index + np.arange(0, batch * size, size)[:, None]
    add_rows(totals.reshape(-1, length), np.arange(count + 1), index, updates)


def add_rows(totals: Array, ranks: Array, targets: Array, updates: Array) -> None:
    """Adds row i of the updates to row targets[ranks[i]], or skips it if the next rank is equal.

    That is the product with a matrix that has at most a single 1 in each column.
    """
    ones = np.ones(targets.size, totals.dtype)
    size, length = totals.shape
    _loops().csc_matvecs(size, len(ranks) - 1, length, ranks, targets, ones, updates, totals)
