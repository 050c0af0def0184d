"""Matrix products, cut into tiles that each take one single-threaded BLAS call."""

import os
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks, products, threads
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, viewer
from gpu_tensor.backends.cpu.casts import converted, from_number, store
from gpu_tensor.backends.cpu.products import SKINNY
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Spec
from gpu_tensor.core.numpy_math import unexpanded
from gpu_tensor.core.primitives import Kernel, Matmul
from gpu_tensor.layout import Axis, Product

RESULT, LEFT, RIGHT, BIAS = range(4)
M, N, K = -3, -2, -1  # a tile's sizes end with these

SERIAL_PRODUCT, _SERIAL_DOT = 1 << 18, 1 << 13  # multiplications that BLAS starts no threads for
_TINY_PRODUCT = 64  # multiplications that cost less than calling BLAS
_MANY = 256  # tiny matrices that repay moving the batch innermost
TASK_NANOSECONDS = 110_000  # the least that is worth waking a thread for
_LEAST_SIDE = 192  # BLAS packs both operands for each tile, which shows below this
# The machine's cores, not the threads in use, so that those change no result.
_CORES = os.cpu_count() or 1
TASKS = _CORES if _CORES.bit_count() == 1 else 4 * _CORES


def prepare(work: Matmul) -> Kernel:
    element, (left, right, *bias) = work.result.dtype, work.tensors
    is_native = element.is_inexact and element.widened is element
    count = work.result.numel * left.shape[-1]
    is_plain = is_native and work.alpha == 1 and (not bias or work.beta == 1)
    # No batch to fold, no operand to copy, and no crowd of tiny matrices.
    is_regular = left.shape[:-2] == right.shape[:-2] and left.is_dense and right.is_dense
    is_regular = is_regular and prod(left.shape[:-2]) < _MANY and _runs_along_memory(left, right)
    is_serial = count <= (SERIAL_PRODUCT if is_regular else _SERIAL_DOT)
    if is_plain and is_serial and left.shape[-1] <= products.LONG:
        return _one_call(work)
    return _tiled(work, is_native)


def _runs_along_memory(*matrices: Spec) -> bool:
    return all(1 in matrix.strides[-2:] for matrix in matrices)


def _one_call(work: Matmul) -> Kernel:
    left, right, *bias = work.tensors
    is_matrix = max(left.rank, right.rank) == 2 and left.shape[-1] > 1
    multiply: Any = Array.dot if is_matrix else np.matmul  # the first starts sooner
    if not bias:
        return lambda result, a, b: quiet().run(multiply, a._array, b._array, result._array)

    def with_bias(out: Array, a: Array, b: Array, term: Array) -> None:
        multiply(a, b, out)
        np.add(out, term, out)

    return lambda out, a, b, c: quiet().run(with_bias, out._array, a._array, b._array, c._array)


def _tiled(work: Matmul, is_native: bool) -> Kernel:
    element, product = work.result.dtype, work.product()
    batch, m, n, k = product
    count = m.size * n.size * k.size
    multiply: Callable[..., Array]
    if count <= _TINY_PRODUCT and layout.volume(batch) >= _MANY:
        multiply = products.across_batch
    else:
        multiply = products.floats if element.is_inexact else products.integers
    needs_copy = [not _suits_blas(m, k, LEFT), not _suits_blas(k, n, RIGHT)]
    is_in_place = is_native and multiply is products.floats
    makes_copies = not is_in_place or any(needs_copy)
    axes = [*batch, m, n, k]
    sizes, tasks = _tile(product, element.widened.itemsize, makes_copies)
    grid = Grid(axes, sizes, [len(axes) - 1])
    is_direct = is_in_place and grid.depth == 1

    result_view = viewer([*batch, m, n], RESULT, element)
    left_view = viewer([*batch, m, k], LEFT, element)
    right_view = viewer([*batch, k, n], RIGHT, element)
    bias_view = viewer([*batch, m, n], BIAS, element)
    wide, has_bias = element.widened.numpy, len(work.operands) == 3 and work.beta != 0

    def load(tile: Array, must_copy: bool) -> Array:
        if batch and 0 in tile.strides[:-2]:
            tile = tile[tuple([slice(None if stride else 1) for stride in tile.strides[:-2]])]
        return converted(tile.copy() if must_copy else tile, wide)

    def sums_of(out: Array, left: Array, right: Array) -> Any:
        if makes_copies:
            left, right = load(left, needs_copy[0]), load(right, needs_copy[1])
        return multiply(left, right, out if is_direct else None)

    def write(out: Array, sums: Array, bias: Array | None) -> None:
        if work.alpha != 1:
            sums *= from_number(wide, work.alpha)
        if bias is not None:
            term = bias if is_native and work.beta == 1 else converted(unexpanded(bias), wide)
            term = term if work.beta == 1 else term * from_number(wide, work.beta)
            # The sums are fewer than the results along a batch that both operands repeat on.
            sums = np.add(sums, term, sums if sums.shape == out.shape else None)
        if not is_direct:
            store(out, sums)

    def whole(result: Any, a: Any, b: Any, bias: Any = None) -> None:
        out = result_view(result)
        write(out, sums_of(out, left_view(a), right_view(b)), bias_view(bias) if has_bias else None)

    if not grid.cuts:
        if count <= (_SERIAL_DOT if m.size == n.size == 1 else SERIAL_PRODUCT):
            return lambda *tensors: quiet().run(whole, *tensors)
        return partial(threads.alone, whole)

    def kernel(result: Any, a: Any, b: Any, bias: Any = None) -> None:
        out, lefts, rights = result_view(result), left_view(a), right_view(b)

        def step(block: Block, earlier: Array | None) -> Any:
            left, right = lefts[(*block[:N], block[K])], rights[(*block[:M], block[K], block[N])]
            sums = sums_of(out[block[:K]], left, right)
            return sums if earlier is None else _add(earlier, sums)

        def finish(block: Block, sums: Array) -> None:
            write(out[block[:K]], sums, bias_view(bias)[block[:K]] if has_bias else None)

        grid.fold(step, finish, _add, tasks)

    return kernel


def _add(sums: Array, more: Array) -> Array:
    sums += more
    return sums


def _suits_blas(rows: Axis, columns: Axis, which: int) -> bool:
    steps = sorted((axis.strides[which], axis.size) for axis in (rows, columns) if axis.size > 1)
    if len(steps) < 2:
        return all(stride > 0 for stride, _ in steps)
    (fast_stride, fast_size), (slow_stride, _) = steps
    return fast_stride == 1 and slow_stride >= fast_size


def _tile(product: Product, itemsize: int, makes_copies: bool) -> tuple[list[int], int]:
    """A tile's sizes, halved until it is small enough, and how many tasks the work is worth."""
    axes = [*product.batch, product.m, product.n, product.k]
    sizes = [axis.size for axis in axes]
    m, n, k = sizes[M:]
    in_float32 = m * n * k / 100 + (m * k + k * n + m * n) / 8
    nanoseconds = prod(sizes[:M]) * (in_float32 * max(itemsize / 4, 1) + 20)
    tasks = max(1, min(TASKS, int(nanoseconds / TASK_NANOSECONDS)))
    is_skinny = min(m, n) <= SKINNY
    count, longest = 1, blocks.STREAMED * blocks.BLOCK
    while True:
        m, n, k = sizes[M:]
        matrices = prod(sizes[:M])
        if makes_copies:
            limit = blocks.BLOCK * (1 if is_skinny or matrices > 1 else blocks.STREAMED)
            if n == 1 and m * k <= _TINY_PRODUCT:  # many short calls, and no transposition
                limit *= blocks.enlargement(layout.volume(axes), blocks.STREAMED)
            is_too_large = matrices * max(m * k, k * n, m * n) > limit
        else:  # only so that sums stay accurate, a bias meets a tile in cache, and Ctrl-C is heard
            is_too_large = k > longest or matrices * m * n > 16 * blocks.BLOCK
        if not is_too_large and count >= tasks:
            return sizes, tasks
        if matrices > 1:
            axis = next(number for number, size in enumerate(sizes) if size > 1)
        elif k > longest:
            axis = K
        else:
            axis = _side_to_cut(product, m, n, k, is_skinny, is_too_large and makes_copies)
            if not is_too_large and sizes[axis] < (2 * _LEAST_SIDE if count > 1 else 2):
                return sizes, tasks
        sizes[axis] = -(-sizes[axis] // 2)
        count *= 2


def _side_to_cut(product: Product, m: int, n: int, k: int, is_skinny: bool, to_fit: bool) -> int:
    side, axis, which = (M, product.m, LEFT) if m >= n else (N, product.n, RIGHT)
    if is_skinny and m * n > blocks.BLOCK:
        return side
    if is_skinny:  # keep the large operand's pieces contiguous
        is_k_slower = product.k.strides[which] > axis.strides[which]
        if is_k_slower and k >= SKINNY * 4 * min(m, n):
            return K
        if not is_k_slower and max(m, n) >= 4 * SKINNY:
            return side
    return K if k > max(m, n) * (1 if to_fit else 8) else side
