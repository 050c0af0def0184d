"""Ways to multiply one tile. Each takes the two operands, and a result that it may ignore."""

from math import prod
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import lines
from gpu_tensor.backends.cpu.blocks import BLOCK, Array

SKINNY = 16  # with this few rows or columns a product is bound by memory
# OpenBLAS multiplies in place, without packing, up to this many products; and if both operands
# run along K, up to this many results.
UNPACKED_PRODUCTS, _UNPACKED_RESULTS = 10**6, 1200
_LEAST_PANEL = 32
_MOST_SHALLOW = 256  # up to this K, transposing a result costs as much as packing saves
_MOST_SWAPPED = 128  # rows
LONG = 4096  # for a small result BLAS adds in one chain, which drifts when K is longer


def floats(left: Array, right: Array, out: Array | None) -> Any:
    if left.shape[-1] > LONG and (run := _run_length(left, right)):
        return _by_runs(left, right, out, run)
    return _unsplit(left, right, out)


def _unsplit(left: Array, right: Array, out: Array | None) -> Any:
    (m, k), n = left.shape[-2:], right.shape[-1]
    if 1 < min(m, n) <= SKINNY and (panel := _panel_width(left, right)):
        out = _result(left, right, out)
        _by_panels(*((left, right, out) if m <= n else (right.mT, left.mT, out.mT)), panel)
        return out
    is_along = left.strides[-1] == right.strides[-2] == left.itemsize
    if is_along and SKINNY < m <= _LEAST_PANEL and 32 <= k <= _MOST_SHALLOW and n >= 8 * m:
        out = _result(left, right, out)
        _by_panels(left, right, out, _LEAST_PANEL)
        return out
    has_few_rows = 1 < m <= min(k // 3, n // 3, _MOST_SWAPPED) and m * n > _UNPACKED_RESULTS
    if has_few_rows and right.strides[-2] == right.itemsize:
        return _swapped(left, right, _result(left, right, out))
    # np.matmul holds the interpreter's lock while it makes a small result, however long it takes.
    # np.dot does not, but it copies strided operands, and skips a factor of 0 when K is 1.
    is_dense = left.flags.forc and right.flags.forc and (out is None or out.flags.c_contiguous)
    if left.ndim == 2 and is_dense and k > 1 and m * n <= 4096:
        return left.dot(right, out)
    return np.matmul(left, right, out)


def _result(left: Array, right: Array, out: Array | None) -> Array:
    if out is not None:
        return out
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    return np.empty((*batch, left.shape[-2], right.shape[-1]), left.dtype)


def _swapped(left: Array, right: Array, out: Array) -> Array:
    """For a few rows and a large operand that runs along K, such as a linear layer's weight.

    OpenBLAS packs that several times sooner as its left operand, which repays a transposition.
    """
    width = max(8 * left.shape[-2], BLOCK // 2 // prod(out.shape[:-1]))
    for start in range(0, right.shape[-1], width):
        columns = slice(start, start + width)
        out[..., columns] = np.matmul(right[..., columns].mT, left.mT).mT
    return out


def _run_length(left: Array, right: Array) -> int:
    """How much of K to add in one go, or 0 for all of it."""
    k = left.shape[-1]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    results = prod(batch) * left.shape[-2] * right.shape[-1]
    is_along = left.strides[-1] == right.strides[-2] == left.itemsize  # then in many chains
    run = max(LONG // 2 if is_along else LONG // 16, k * results // BLOCK)
    return run if 2 * run <= k else 0


def _by_runs(left: Array, right: Array, out: Array | None, run: int) -> Any:
    whole = left.shape[-1] // run * run
    lefts = left[..., :whole].reshape(*left.shape[:-1], -1, run).swapaxes(-2, -3)
    rights = right[..., :whole, :].reshape(*right.shape[:-2], -1, run, right.shape[-1])
    sums = np.add.reduce(_unsplit(lefts, rights, None), -3, np.result_type(left, np.float64))
    rest = np.matmul(left[..., whole:], right[..., whole:, :], out)
    return np.add(sums, rest, rest)


def _panel_width(left: Array, right: Array) -> int:
    """The width at which pieces of a skinny product need no packing, or 0 if that is no gain."""
    short, long = sorted((left.shape[-2], right.shape[-1]))
    most = UNPACKED_PRODUCTS // (short * left.shape[-1])
    if left.strides[-1] == right.strides[-2] == left.itemsize and left.shape[-1] >= 32:
        most = min(most, _UNPACKED_RESULTS // short)
    is_gain = max(_LEAST_PANEL, 3 * short) <= most < long
    return 1 << (most.bit_length() - 1) if is_gain else 0


def _by_panels(left: Array, right: Array, out: Array, width: int) -> None:
    """Packing a wide operand for a few rows takes several times as long as multiplying it."""
    whole = right.shape[-1] // width * width

    def panels(x: Array) -> Array:
        return x[..., :whole].reshape(*x.shape[:-1], -1, width).swapaxes(-2, -3)

    np.matmul(left[..., None, :, :], panels(right), panels(out))
    np.matmul(left, right[..., whole:], out[..., whole:])


def integers(left: Array, right: Array, out: Array | None) -> Any:
    """Through BLAS where no sum can outgrow a float's digits."""
    if min(left.shape[-2], right.shape[-1]) >= SKINNY:
        bound = left.shape[-1] * prod(max(int(x.max()), -int(x.min())) for x in (left, right))
        if bound <= 2**53:
            exact = np.float32 if bound <= 2**24 else np.float64
            sums = left.astype(exact) @ right.astype(exact)
            return sums.astype(np.int64).astype(left.dtype, copy=False)
    return np.einsum("...ik,...kj->...ij", left, right)


def _repeated(rows: Array, count: int) -> Array:
    """np.repeat along the axis before the last, which is quick only for rows of 2^n bytes."""
    length = rows.shape[-1]
    if length.bit_count() == 1:
        return np.repeat(rows, count, -2)
    copies = np.empty((*rows.shape[:-2], count, length), rows.dtype)
    row = f"V{length * rows.itemsize}"
    targets, source = copies.view(row), np.ascontiguousarray(rows).view(row)
    for number in range(count):
        targets[..., number : number + 1, :] = source
    return copies


def across_batch(left: Array, right: Array, out: Array | None) -> Any:
    """Tiny matrices, in loops that run along the batch.

    A vector is repeated for each row. Otherwise the batch is moved innermost.
    """
    is_by_rows = left.flags.c_contiguous and left.dtype.kind == "f" and left.shape[-1] > 1
    if right.shape[-1] == 1 and is_by_rows and left.shape[:-2] == right.shape[:-2]:
        terms = _repeated(right.mT, left.shape[-2])
        terms *= left
        return lines.total(terms.reshape(-1, left.shape[-1], 1)).reshape(*left.shape[:-1], 1)
    rank = left.ndim
    order = (rank - 2, rank - 1, *range(rank - 2))
    sums = np.einsum(
        "ik...,kj...->ij...", left.transpose(order).copy(), right.transpose(order).copy()
    )
    return sums.transpose(*range(2, rank), 0, 1)
