"""Euclidean distances from products, a tile of pairs at a time.

Where many pairs of float32 points would cancel, the product is in float64. Pairs that still cancel
are computed again: those of a cluster by a product around one of its own points, and what is then
left by differences.
"""

from math import prod
from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks, lines, matmul, products, reducers, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.core.primitives import Distances, Kernel

_WORTH_A_PRODUCT = 1 << 15  # differences, which take as long as the calls around a product
_NORM = reducers.norm(1)
_FLOAT64 = np.dtype(np.float64)
_SHALLOW = 16  # with so few coordinates many pairs cancel, and a product in float64 costs little
_WORTH_A_SAMPLE, _WORTH_THREADS = 1 << 23, 1 << 24  # multiplications
_WIDE_SIDE = 512  # of a tile whose product far outlasts the copies of its points
_WIDE_SHARE = 2.0**-23  # as LEAST_SHARE, for float32 points multiplied in float64
_NEAR = 64  # a centre is near if its square times this share is under the variance


def prepare(work: Distances) -> Kernel:
    shape, (*b_batch, _, depth) = work.result.shape, work.tensors[1].shape
    if prod(b_batch) == 1:  # then a's batch is more rows
        shape = prod(shape[:-1]), shape[-1]
    batch, grid = shape[:-2], Grid(layout.axes_of(shape), _tile(shape, depth))
    is_large = work.result.numel * depth >= _WORTH_A_SAMPLE

    def measure(out: Array, a: Array, b: Array) -> None:
        if batch:
            a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
        else:
            out, a, b = out.reshape(shape), a.reshape(-1, depth), b.reshape(-1, depth)
        widens = a.dtype != _FLOAT64 and (depth <= _SHALLOW or (is_large and _cancels(work, a, b)))
        element = _FLOAT64 if widens else a.dtype
        is_cut = any(axis != len(batch) for axis, _, _ in grid.cuts)
        every_b = None if is_cut else _Targets(work, b, element)

        def visit(block: Block) -> None:
            tile, left, right = out[block], a[block[:-1]], b[(*block[:-2], block[-1])]
            pending = (every_b or _Targets(work, right, element)).measure(tile, left)
            if pending is not None:
                _recompute(work, tile, pending, left, right)

        grid.each(visit)

    return lambda result, a, b: threads.alone(measure, result._array, a._array, b._array)


def _tile(shape: layout.Ints, depth: int) -> list[int]:
    """Halved until it fits the cache and each core has one. Deep points need large products."""
    sizes, most = list(shape), blocks.BLOCK * (2 if depth <= 4 * _SHALLOW else blocks.STREAMED)
    if _multiplications(shape, depth) <= _WORTH_THREADS:
        return sizes
    while True:
        *batch, m, n = sizes
        footprint = prod(batch) * (m * n + (m + n) * depth // 2)
        side = prod(batch) * max(m, n)
        if prod(shape) >= matmul.TASKS * prod(sizes):
            is_done = footprint <= most or side <= _WIDE_SIDE
        else:
            is_done = footprint <= blocks.BLOCK // 2 or side <= _WIDE_SIDE // 8
        if is_done:
            return sizes
        axis = next((axis for axis, size in enumerate(batch) if size > 1), -2 if m >= n else -1)
        sizes[axis] = -(-sizes[axis] // 2)


def _multiplications(shape: layout.Ints, depth: int) -> int:
    """With as many more as copying the points and finishing the pairs are worth."""
    *batch, m, n = shape
    return prod(batch) * (m * n * (depth + 32) + 16 * (m + n) * depth)


def _cancels(work: Distances, a: Array, b: Array) -> bool:
    """Whether so many pairs of a sample cancel that a product in float64 is the quicker way."""
    first = (0,) * (a.ndim - 2)
    a, b = a[first][:: -(-a.shape[-2] // 16)], b[first][:: -(-b.shape[-2] // 96)]
    pending = _Targets(work, b, a.dtype).measure(np.empty((len(a), len(b)), a.dtype), a)
    return pending is not None and 64 * int(np.count_nonzero(pending)) > pending.size


def _extended(points: Array, element: np.dtype[Any], centre: Array | None, place: int) -> Array:
    """Points around the centre with two more coordinates: 1, and at `place` the squared length."""
    depth = points.shape[-1]
    extended = np.empty((*points.shape[:-1], depth + 2), element)
    if centre is None:
        extended[..., :depth] = points
    else:
        np.subtract(points, centre, out=extended[..., :depth])
    rows = extended.reshape(-1, depth + 2)
    rows[:, place] = lines.total(rows[:, :depth, None], squared=True).ravel()
    rows[:, -3 - place] = 1
    return extended


def _far_centre(extended: Array, share: float) -> Array | None:
    """The points' mean; None if it is so near the origin that moving it there would gain little."""
    count = extended.shape[-2]
    means = np.full((1, count), 1 / count, extended.dtype) @ extended
    centre = means[..., :-2]
    if (np.vecdot(centre, centre) * (1 + _NEAR * share) <= means[..., -1]).all():
        return None
    return np.where(np.isfinite(centre), centre, 0)


class _Targets:
    """Points of the second set, ready for products in `element` that give squared distances."""

    def __init__(
        self, work: Distances, b: Array, element: np.dtype[Any], centre: Array | None = None
    ) -> None:
        self.share = work.LEAST_SHARE if element == b.dtype else _WIDE_SHARE
        b = b[tuple([slice(None if stride else 1) for stride in b.strides[:-2]])]  # no repeats
        extended = _extended(b, element, centre, -1)
        if centre is None and (centre := _far_centre(extended, self.share)) is not None:
            extended = _extended(b, element, centre, -1)
        extended[..., :-2] *= -2
        self.centre, self.squares = centre, extended[..., None, :, -1]
        self.largest, self.least_square = self.squares.max(), work.least_square
        is_skinny = b.shape[-2] <= products.SKINNY  # then a copy allows wider panels
        self.columns = extended.mT.copy() if is_skinny else extended.mT

    def measure(self, out: Array, a: Array) -> Array | None:
        """Writes the distances from `a`, and marks any that cannot be trusted."""
        share, least = self.share, self.least_square
        rows = _extended(a, self.columns.dtype, self.centre, -2)
        if rows.dtype == out.dtype:
            products.floats(rows, self.columns, out)
        else:
            out[...] = products.floats(rows, self.columns, None)
        squares, pending = rows[..., -2:-1], None
        largest = squares.max() + self.largest
        if not (largest < np.finfo(out.dtype).max / 4 and out.min() > share * largest + least):
            bounds = (share * squares + least).astype(out.dtype)
            bounds = bounds + (share * self.squares).astype(out.dtype)
            pending = ~((out > bounds) & (out < np.inf))
        np.sqrt(out, out=out)
        return pending


def _recompute(work: Distances, tile: Array, pending: Array, a: Array, b: Array) -> None:
    depth = a.shape[-1]
    if np.count_nonzero(pending) * depth >= _WORTH_A_PRODUCT:
        for matrix in map(tuple, np.argwhere(pending.sum((-2, -1)) * depth >= _WORTH_A_PRODUCT)):
            _by_clusters(work, tile[matrix], pending[matrix], a[matrix], b[matrix])
    places, at_once = np.flatnonzero(pending), max(1, blocks.BLOCK // depth)
    for start in range(0, len(places), at_once):
        pairs = np.unravel_index(places[start : start + at_once], pending.shape)
        differences = a[pairs[:-1]] - b[(*pairs[:-2], pairs[-1])]
        tile[pairs] = _NORM.finish(_NORM.partial(differences[..., None]))[0].ravel()


def _by_clusters(work: Distances, tile: Array, pending: Array, a: Array, b: Array) -> None:
    """Settles most of the pairs that are pending because both points are in one cluster."""
    counts = pending.sum(1)
    is_open = counts * counts * a.shape[-1] >= _WORTH_A_PRODUCT
    while is_open.any():
        row = is_open.argmax()
        columns = np.flatnonzero(pending[row])
        rows = np.flatnonzero(pending[:, columns[len(columns) // 2]] & is_open)
        is_open[rows] = False
        left, right, centre = a[rows], b[columns], a[row]
        found = np.empty((len(rows), len(columns)), tile.dtype)
        cancels = _Targets(work, right, tile.dtype, centre).measure(found, left)
        if cancels is None:
            cancels = np.zeros(found.shape, bool)
        # Copies of the centre are exactly 0 apart.
        cancels &= (left != centre).any(1)[:, None] | (right != centre).any(1)
        cluster = np.ix_(rows, columns)
        tile[cluster] = np.where(cancels, tile[cluster], found)
        pending[cluster] &= cancels
