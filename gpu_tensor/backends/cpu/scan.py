"""Running sums, products and extremes. Each block of a line starts from the last one's end."""

from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.backends.cpu import blocks
from gpu_tensor.backends.cpu.blocks import Array, Block
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.lines import SHORT, Lines, with_very_elements
from gpu_tensor.backends.cpu.reducers import UFUNCS
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.numpy_math import is_moderate
from gpu_tensor.core.primitives import Kernel, Scan

_MANY_LINES = 256  # enough to pay for a NumPy call at each step along them
_WIDE = 2048  # lines side by side, whose steps are long enough without being cut into pieces
_PIECE = 16
_DOUBLED = 1 << 13  # longer rows would take too many passes
_TRIANGLE = np.triu(np.ones((_PIECE, _PIECE)))
_BATCH = 1024  # pieces in one product, which is then small enough that BLAS does not pack it


def prepare(work: Scan) -> Kernel:
    (source,), ufunc, dim = work.tensors, UFUNCS[work.combine], work.dim
    has_indices, element = len(work.results) == 2, work.result.dtype
    wide = element.widened.numpy
    # A running total takes a rounding at each step, so a long one needs more digits.
    is_long = element.is_inexact and source.shape[dim] > SHORT // 4 and not has_indices
    running = dtypes.promote_types(element, dtypes.float64).numpy if is_long else wide
    if source.numel <= blocks.SMALL and not has_indices:
        return lambda out, x: quiet().run(ufunc.accumulate, x._array, dim, running, out._array)
    if source.numel <= blocks.SMALL and wide == element.numpy:
        return _small_with_indices(ufunc, source.shape, dim)
    tensors = Lines((*work.results, source), dim)
    factor = blocks.enlargement(source.numel, blocks.STREAMED if has_indices else 2)
    grid = tensors.grid(SHORT, blocks.BLOCK * factor)

    def kernel(*arguments: Any) -> bool:
        *writes, read = tensors.readers(*arguments)
        doubtful = []

        def step(block: Block, carried: list[Array] | None) -> list[Array]:
            x, out = converted(read(block), wide), writes[0](block)
            values = out if out.dtype == wide else np.empty(x.shape, wide)
            ends = [_scan(ufunc, values, x, running, carried and carried[0])]
            if values is not out:
                store(out, values)
            if has_indices:
                is_best = x == values
                if wide.kind == "f" and (np.isnan(values[:, -1]).any() or (values == 0).any()):
                    doubtful.append(block)
                    is_best |= x != x
                start = block[tensors.dim].start
                ends.append(_last_places(writes[1](block), is_best, start, carried and carried[1]))
            return ends

        grid.fold(step)
        return bool(doubtful)

    return with_very_elements(kernel, work, [dim]) if has_indices else kernel


def _small_with_indices(ufunc: np.ufunc, shape: tuple[int, ...], dim: int) -> Kernel:
    positions = np.indices(shape)[dim].copy()
    places = np.arange(positions.size).reshape(shape)

    def scan(values: Array, indices: Array, x: Array) -> None:
        is_best = (ufunc.accumulate(x, dim) == x) | (x != x)
        found = np.maximum.accumulate(np.where(is_best, places, 0), dim)
        x.take(found, None, values, "wrap")
        positions.take(found, None, indices, "wrap")

    return lambda values, indices, x: quiet().run(scan, values._array, indices._array, x._array)


def _last_places(out: Array, is_best: Array, start: int, carried: Any) -> Any:
    """Writes the position of each line's latest True, and returns those at the lines' ends."""
    length = out.shape[1]
    narrow = np.min_scalar_type(-start - length)
    positions = is_best * np.arange(start, start + length, dtype=narrow)[:, None]
    return _scan(
        np.maximum, out, positions, narrow, carried if carried is None else carried.astype(narrow)
    )


def _scan(ufunc: np.ufunc, out: Array, x: Array, running: np.dtype[Any], carried: Any) -> Any:
    """Scans along the middle axis in the `running` dtype, and returns the lines' ends in it.

    NumPy's own scan waits for each result before the next, which is quick only for integers.
    """
    outer, length, inner = x.shape
    is_extreme = ufunc in (np.maximum, np.minimum)
    if is_extreme and inner == 1 and _PIECE < length <= _DOUBLED and x.size >= 4 * blocks.SMALL:
        return _by_doubling(ufunc, out, x, carried)
    is_whole = running.kind in "iu" and not is_extreme
    is_quick = is_whole and inner == 1 and length >= _PIECE
    is_few = x.size < _MANY_LINES * _PIECE * (4 if is_whole else 2)
    # A product of doubles in another order could underflow where the one in order does not.
    can_regroup = ufunc is not np.logaddexp and running.kind != "c"
    can_regroup &= not (ufunc is np.multiply and x.dtype == np.float64)
    has_short_rows = inner == 1 and length <= min(SHORT, outer // _PIECE)
    ends = None
    if can_regroup and length > _PIECE and not (is_quick or is_few or has_short_rows):
        is_row_sum = ufunc is np.add and inner == 1 and running == np.float64
        if is_row_sum:
            ends = _summed_by_products(out[..., 0], x[..., 0], carried)
        if ends is None and inner < _WIDE:
            ends = _in_pieces(ufunc, out, x, running, carried)
    if ends is not None:
        return ends
    is_stepped = outer * inner >= _MANY_LINES and not is_quick
    if is_stepped and inner < SHORT:
        steps = x.transpose(1, 2, 0).astype(running, "C").swapaxes(1, 2)
    else:
        steps = x.astype(running).swapaxes(0, 1)
    if carried is not None:
        ufunc(carried, steps[0], out=steps[0])
    if is_stepped:
        _advance(ufunc, steps)
    else:
        ufunc.accumulate(steps, 0, running, steps)
    out[...] = steps.swapaxes(0, 1)
    return steps[-1].copy()


def _advance(ufunc: np.ufunc, steps: Array) -> None:
    """Scans in place along the first axis, with one call for each step of all the lines."""
    earlier, *rest = steps
    for step in rest:
        earlier = ufunc(earlier, step, out=step)


def _by_doubling(ufunc: np.ufunc, out: Array, x: Array, carried: Any) -> Any:
    """Each pass doubles the window that an extreme covers, and reads all rows as one."""
    passes = (x.shape[1] - 1).bit_length()
    is_usable = out.dtype == x.dtype and out.flags.c_contiguous
    buffers = out if is_usable else np.empty(x.shape, x.dtype), np.empty(x.shape, x.dtype)
    x = np.ascontiguousarray(x)
    for number in range(passes):
        wider, shift = buffers[(passes - 1 - number) % 2], 1 << number
        flat = x.reshape(-1)
        ufunc(flat[:-shift], flat[shift:], out=wider.reshape(-1)[shift:])
        wider[:, :shift] = x[:, :shift]  # which met the row before
        x = wider
    if carried is not None:
        ufunc(carried[:, None], x, out=x)
    if not is_usable:
        out[...] = x
    return x[:, -1]


def _summed_by_products(out: Array, x: Array, carried: Any) -> Any:
    """As `_in_pieces` for rows, but a product with a triangle of ones sums each piece as it lies.

    Gives up on infinities and NaN too, which the triangle's zeros would spread backwards.
    """
    (height, length), pieces = x.shape, -(-x.shape[1] // _PIECE)
    count = height * pieces
    batches = -(-count // _BATCH)
    terms, sums = np.empty((2, batches, -(-count // batches), _PIECE))
    rows, flat = terms.reshape(-1)[: count * _PIECE].reshape(height, -1), sums.reshape(-1, _PIECE)
    rows[:, :length], rows[:, length:], terms.reshape(-1)[rows.size :] = x, 0, 0
    np.matmul(terms, _TRIANGLE, sums)
    ends = np.empty((height, pieces + 1))
    ends[:, :1] = 0 if carried is None else carried
    ends[:, 1:] = flat[:count, -1].reshape(height, pieces)
    np.add.accumulate(ends, 1, None, ends)
    if not is_moderate(ends):
        return None
    starts = np.zeros((len(flat), 2))  # BLAS is slow on a product of single columns
    starts[:count, 0] = ends[:, :-1].reshape(-1)
    np.matmul(starts.reshape(batches, -1, 2), _TRIANGLE[:2], terms)
    terms += sums
    out[...] = rows[:, :length]
    return rows[:, length - 1 : length].copy()


def _in_pieces(
    ufunc: np.ufunc, out: Array, x: Array, running: np.dtype[Any], carried: Any
) -> Array | None:
    """Makes many short lines of the long ones, and then joins to each the end of the one before.

    Gives up on totals so large that the order of their terms could decide whether they overflow.
    """
    outer, length, inner = x.shape
    count, rest = divmod(length, _PIECE)
    pieces = count + (rest > 0)
    if inner >= _PIECE:
        steps = np.empty((_PIECE, outer, pieces, inner), running)
    else:
        steps = np.empty((_PIECE, outer, inner, pieces), running).swapaxes(2, 3)

    def parts(block: Array) -> list[tuple[Array, Array]]:
        whole = block[:, : length - rest].reshape(outer, count, _PIECE, inner)
        last = block[:, length - rest :].swapaxes(0, 1), steps[:rest, :, -1]
        return [(whole.transpose(2, 0, 1, 3), steps[:, :, :count]), last]

    steps[rest:, :, -1] = 1  # past the end
    for source, target in parts(x):
        target[...] = source
    _advance(ufunc, steps)
    starts = np.empty_like(steps[-1])
    starts[:, 1:] = steps[-1, :, :-1]
    neutral = steps[0, :, 0] if ufunc.identity is None else ufunc.identity
    starts[:, 0] = neutral if carried is None else carried
    if inner >= _MANY_LINES:
        _advance(ufunc, starts.swapaxes(0, 1))
    else:
        ufunc.accumulate(starts, 1, running, starts)
    if running.kind == "f" and ufunc.identity is not None:
        is_product = ufunc is np.multiply
        if not is_moderate(steps[-1]) or (is_product and not np.abs(starts).max() < 2.0**128):
            return None
    ufunc(starts, steps, out=steps)
    for target, source in parts(out):
        target[...] = source
    return steps[rest - 1, :, -1].copy()
