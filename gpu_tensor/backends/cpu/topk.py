"""Top-k and stable sorting. A bound on each row's k-th value leaves few candidates to sort."""

from math import isqrt, prod
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, lines
from gpu_tensor.backends.cpu.blocks import Array, Block
from gpu_tensor.backends.cpu.casts import converted, normalized, store
from gpu_tensor.backends.cpu.lines import Lines
from gpu_tensor.core.primitives import Kernel, TopK
from gpu_tensor.dtypes import bool_

_STABLE = 512  # elements that NumPy's stable sort orders sooner than keys can be made
_FEW = 12  # up to here a pass of argmax for each value is fastest

Best = tuple[Array, Array]  # values and their indices, a row for each line


def prepare(work: TopK) -> Kernel:
    (source,), largest = work.tensors, work.largest
    count, wide = work.result.shape[work.dim], source.dtype.widened.numpy
    is_rows = source.is_contiguous and work.dim == source.rank - 1
    is_plain = source.dtype.widened is source.dtype and source.dtype is not bool_
    if is_rows and is_plain and source.numel <= _STABLE:
        return _small(source.shape, count, largest)
    tensors = Lines((*work.results, source), work.dim)
    dim = tensors.dim
    is_streamed = source.dtype.widened is source.dtype and 16 * count <= tensors.length
    factor = blocks.enlargement(source.numel, blocks.STREAMED if is_streamed else 1)
    grid = tensors.grid(max(blocks.BLOCK, 16 * count), blocks.BLOCK * factor)

    def merge(earlier: Best, later: Best) -> Best:
        values, indices = (np.concatenate(pair, 1) for pair in zip(earlier, later, strict=True))
        order = _ranked(values, count, largest)
        return _picked(values, order), _picked(indices, order)

    def kernel(*arguments: Any) -> None:
        *writes, read = tensors.readers(*arguments)

        def step(block: Block, earlier: Best | None) -> Best:
            x = normalized(read(block)).swapaxes(1, 2)
            rows = converted(np.ascontiguousarray(x.reshape(-1, x.shape[2])), wide)
            order = _best(rows, count, largest)
            start = block[dim].start
            best = _picked(rows, order), order + start if start else order
            return best if earlier is None else merge(earlier, best)

        def finish(block: Block, best: Best) -> None:
            for write, values in zip(writes, best, strict=True):
                out = write((*block[:dim], slice(None), *block[dim + 1 :])).swapaxes(1, 2)
                store(out, values.reshape(out.shape))

        grid.fold(step, finish, merge)

    is_widened = source.dtype.widened is not source.dtype
    return lines.with_very_elements(kernel, work, [work.dim]) if is_widened else kernel


def _small(shape: tuple[int, ...], count: int, largest: bool) -> Kernel:
    starts = np.arange(0, prod(shape), shape[-1]).repeat(count).reshape(*shape[:-1], count)

    # From the largest down, a stable sort is the reverse of that of the reversed row.
    step = -1 if largest else 1
    walk, best = (
        np.s_[..., ::step],
        np.s_[..., : -count - 1 : -1] if largest else np.s_[..., :count],
    )
    positions = np.arange(shape[-1])[walk].copy()

    def kernel(values: Any, indices: Any, x: Any) -> None:
        found = positions.take(
            x._array[walk].argsort(-1, "stable")[best], None, indices._array, "wrap"
        )
        x._array.take(found + starts, None, values._array, "wrap")

    return kernel


def _stably_sorted(rows: Array, count: int, largest: bool) -> Any:
    if largest:
        return rows.shape[-1] - 1 - rows[..., ::-1].argsort(-1, "stable")[..., : -count - 1 : -1]
    return rows.argsort(-1, "stable")[..., :count]


def _picked(rows: Array, order: Array) -> Any:
    if len(rows) > 1:
        order = order + np.arange(0, rows.size, rows.shape[1])[:, None]
    return rows.take(order, mode="wrap")


def _best(rows: Array, count: int, largest: bool) -> Any:
    """The positions of each row's best values, best first."""
    height, length = rows.shape
    if count <= _FEW and (count == 1 or length >= max(lines.SHORT, 8 * count)):
        picks = _one_by_one(rows, count, largest)
        if picks is not None:
            return picks
    if length < 16 * count or length < 2 * lines.SHORT or rows.size <= 4 * blocks.SMALL:
        return _ranked(rows, count, largest)

    # At least `count` values are as good as the count-th best of the winners of some groups.
    groups = min(max(4 * count, 2 * isqrt(length), lines.SHORT), length // 2)
    grouped = rows[:, : length - length % groups].reshape(height, -1, groups)
    winners = lines.extreme(grouped, largest)[:, 0]
    winners.sort()
    bound = winners[:, groups - count if largest else count - 1, None]
    is_out = rows < bound if largest else rows > bound  # never true of NaN
    found = np.flatnonzero(~is_out)
    if len(found) > rows.size // 4:
        return _ranked(rows, count, largest)

    # Rows are filled up with the worst value, which being last loses every tie.
    starts = np.arange(0, rows.size + 1, length)
    edges = np.searchsorted(found, starts)
    counts = np.diff(edges)
    width = counts.max()
    candidates = np.full((height, width), _worst(rows.dtype, largest), rows.dtype)
    candidates[np.arange(width) < counts[:, None]] = rows.take(found)
    chosen: Array = found.take(_ranked(candidates, count, largest) + edges[:-1, None])
    chosen -= starts[:-1, None]
    return chosen


def _one_by_one(rows: Array, count: int, largest: bool) -> Array | None:
    """Takes each row's best and strikes it out, unless a value could be mistaken for the strike."""
    is_float = rows.dtype.kind == "f"
    strike = np.inf if is_float and not largest else _worst(rows.dtype, largest)
    find: Any = Array.argmax if largest else Array.argmin
    rest = rows.copy() if count > 1 else rows
    flat, starts = rest.reshape(-1), np.arange(0, rest.size, rest.shape[1])
    picks = np.empty((count, len(rows)), np.intp)
    for number, pick in enumerate(picks):
        places = find(rest, 1, pick) + starts
        if number == 0 and is_float and not largest and np.isnan(flat[places]).any():
            return None  # argmin prefers NaN, which here is the worst
        if number < count - 1:
            flat[places] = strike
    return None if count > 1 and (flat[places] == strike).any() else picks.T


def _worst(element: np.dtype[Any], largest: bool) -> Any:
    if element.kind == "f":
        return -np.inf if largest else np.nan
    if element.kind == "b":
        return not largest
    return np.iinfo(element).min if largest else np.iinfo(element).max


def _keys(rows: Array, largest: bool) -> Any:
    """Integers that are lower for better values, and equal for equal ones."""
    if rows.dtype.kind != "f":
        return ~rows if largest else rows
    rows = rows + 0  # -0 becomes 0
    if np.isnan(rows.max()):
        rows[np.isnan(rows)] = np.nan
    keys: Array = rows.view(f"i{rows.itemsize}")
    flips = keys >> (8 * rows.itemsize - 1)
    flips &= np.iinfo(keys.dtype).max
    keys ^= flips
    return np.invert(keys, out=keys) if largest else keys


def _by_leading_bits(keys: Array, shift: int) -> Array | None:
    """A stable sort, with positions in place of the low bits. None if many keys then tie."""
    mask = (1 << shift) - 1
    sample = np.sort(keys[0, : min(keys.size // 16, 4 * blocks.SMALL)] >> shift)
    if np.count_nonzero(sample[1:] == sample[:-1]) > sample.size // 64:
        return None
    packed: Array = keys & ~mask
    packed |= np.arange(keys.shape[1])
    packed.sort()
    gaps = packed[:, 1:] ^ packed[:, :-1]
    rows, columns = np.divmod(np.flatnonzero(gaps.view(np.uint64) <= mask), gaps.shape[1])
    packed &= mask
    if len(rows) > keys.size // 16:
        return None
    places = rows * keys.shape[1] + columns
    rows, columns = np.divmod(np.union1d(places, places + 1), keys.shape[1])
    tied = packed[rows, columns]
    packed[rows, columns] = tied[np.lexsort((keys[rows, tied], rows))]
    return packed


def _ranked(rows: Array, count: int, largest: bool) -> Any:
    """The first `count` positions of a stable sort of each row.

    NumPy's plain sort is many times faster than its stable one. With a position in each key's low
    bits no two keys are equal, so the plain one is stable too.
    """
    length = rows.shape[1]
    if rows.size <= _STABLE:
        return _stably_sorted(rows, count, largest)
    keys, shift = _keys(rows, largest), (length - 1).bit_length()
    positions = np.arange(length)
    if 8 * keys.itemsize + shift > 63 and max(int(keys.max()), -int(keys.min())) >> (63 - shift):
        if 4 * count > length and (order := _by_leading_bits(keys, shift)) is not None:
            return order[:, :count]
        # No bits to spare: sort once, then put each run of equals in order by its number.
        positions = keys.argsort(1)
        keys = _picked(keys, positions)
        is_new = np.zeros(keys.shape, bool)
        np.not_equal(keys[:, 1:], keys[:, :-1], out=is_new[:, 1:])
        if is_new[:, 1:].all():
            return positions[:, :count]
        keys = is_new.cumsum(1)
    packed: Array = keys.astype(np.int64)
    packed <<= shift
    packed |= positions
    if 4 * count <= length > 4 * lines.SHORT:
        packed.partition(count - 1)
        packed = packed[:, :count]
    packed.sort()
    return packed[:, :count] & ((1 << shift) - 1)
