"""Softmax and its log: in one visit to each block of whole lines, or two if lines are too long."""

from collections.abc import Callable
from functools import partial
from math import prod
from operator import methodcaller
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blocks, lines
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.backends.cpu.casts import converted, store
from gpu_tensor.backends.cpu.lines import Lines
from gpu_tensor.backends.cpu.reducers import LOGSUMEXP, State, shifted_state
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.core.primitives import Kernel, Softmax


def prepare(work: Softmax) -> Kernel:
    (source,), wide = work.tensors, work.result.dtype.widened
    length, numpy = source.shape[work.dim], wide.numpy
    is_native = source.dtype is work.result.dtype is wide
    is_rows = source.is_contiguous and source.strides[work.dim] == 1
    is_small = source.numel <= blocks.SMALL and (is_rows or length <= lines.RUN_ACROSS)
    has_few_rows = is_rows and source.numel <= min(8 * blocks.SMALL, lines.SHORT * length)
    if is_native and (is_small or has_few_rows):
        return _small(work)
    normalise = _log_softmax if work.log else _softmax

    def visit(out: Array, x: Array) -> None:
        values = lines.regular(converted(x, numpy))
        if _can_work_in(out, values):
            normalise(values, out)
        else:
            store(out, normalise(values, None))

    if source.is_contiguous and source.numel <= blocks.uncut():
        shape = prod(source.shape[: work.dim]), length, -1
        return lambda result, x: quiet().run(
            visit, result._array.reshape(shape), x._array.reshape(shape)
        )
    tensors = Lines((work.result, source), work.dim)
    needed = length * min(tensors.width, lines.LEAST_WIDTH)
    if needed > blocks.BLOCK:
        return _two_visits(work, tensors)
    most, unshared = blocks.STREAMED if is_native else 1, 1 if work.log else 2
    grid = tensors.grid(length, blocks.light_block(source.numel, most, unshared))

    def kernel(result: Any, x: Any) -> None:
        write, read = tensors.readers(result, x)
        grid.each(lambda block: visit(write(block), read(block)))

    return kernel


def _can_work_in(out: Array, values: Array) -> bool:
    """Whether the result's block can hold the values between passes, at no loss of speed."""
    fastest = 2 if out.shape[2] > 1 else 1
    return bool(
        out.dtype == values.dtype
        and out.strides[fastest] == values.strides[fastest] == out.itemsize
    )


def _softmax(x: Array, out: Array | None) -> Any:
    powers, sums, _ = lines.exponentials(x, out)
    return np.divide(powers, lines.spread(sums, powers), out=powers)


def _log_softmax(x: Array, out: Array | None) -> Any:
    is_large = x.size > 32 * blocks.SMALL and x.shape[1] >= 16  # else a pass saved is too little
    plain = lines.plain_exponentials(x, out) if is_large else None
    top = lines.extreme(x, largest=True)
    if plain and lines.is_within(plain[1], lines.LEAST_SUM):
        return _less_logs(x, top, plain[1], np.exp(top), plain[0])
    shifted = np.subtract(x, lines.spread(top, x), out=out)
    logs = np.log(lines.total(np.exp(shifted)))
    return np.subtract(shifted, lines.spread(logs, shifted), out=shifted)


def _less_logs(x: Array, top: Array, sums: Array, largest: Array, out: Array) -> Any:
    """The log of the softmax, from each line's top value and its powers' sum and largest."""
    logs = np.log1p((sums - largest) / largest)  # a ratio near 1 would round away more of it
    # The top is taken off first: the log of a probability near 1 would otherwise be lost in
    # x's rounding. Where the top is no larger than the log, one subtraction is as good.
    if not np.count_nonzero(np.abs(top) > logs):
        return np.subtract(x, lines.spread(top + logs, x), out=out)
    np.subtract(x, lines.spread(top, x), out=out)
    return np.subtract(out, lines.spread(logs, out), out=out)


def can_pair(work: Softmax) -> bool:
    return work.tensors[0].dtype is work.result.dtype is work.result.dtype.widened


def prepare_pair(work: Softmax) -> Kernel:
    """Writes the softmax and its log, of one block, from the same exponentials."""
    shape = prod(work.result.shape[: work.dim]), work.result.shape[work.dim], -1

    def both(powers: Array, logs: Array, x: Array) -> None:
        x = lines.regular(x)
        _, sums, shift = lines.exponentials(x, powers)
        powers /= lines.spread(sums, powers)
        top = lines.extreme(x, largest=True)
        _less_logs(x, top, sums, np.exp(top if shift is None else top - shift), logs)

    return lambda *tensors: quiet().run(both, *[each._array.reshape(shape) for each in tensors])


def _small(work: Softmax) -> Kernel:
    dim, length = work.dim, work.result.shape[work.dim]
    largest: Any = np.maximum.reduce
    add: Any = np.add.reduce
    total: Callable[[Array], Array]
    if dim == work.result.rank - 1 <= 1 and 1 < length <= 16:
        # A square of ones gives each element its line's sum, which saves broadcasting it.
        total = methodcaller("dot", np.ones((length, length), work.result.dtype.numpy))
    elif (dim, work.result.rank) == (0, 2) and length <= 16:
        total = np.ones((length, length), work.result.dtype.numpy).dot
    else:
        total = partial(add, axis=dim, keepdims=True)

    def log_softmax(out: Array, x: Array) -> None:
        np.subtract(x, largest(x, dim, None, None, True), out)
        np.subtract(out, np.log(total(np.exp(out))), out)

    def softmax(out: Array, x: Array) -> None:
        if not (x.item(x.argmax()) <= 70 and x.item(x.argmin()) >= -70):  # sooner than max, min
            x = np.subtract(x, largest(x, dim, None, None, True), out)
        np.divide(out, total(np.exp(x, out)), out)

    normalise = log_softmax if work.log else softmax
    return lambda result, x: quiet().run(normalise, result._array, x._array)


def _two_visits(work: Softmax, tensors: Lines) -> Kernel:
    """Finds each line's shift and sum piece by piece, and then writes the pieces.

    Where the first visit needed no shift, it leaves its powers in the result for the second.
    """
    dim, numpy = tensors.dim, work.result.dtype.widened.numpy
    most = blocks.STREAMED if work.tensors[0].dtype.numpy == numpy else 1
    grid = tensors.grid(lines.SHORT, blocks.BLOCK * blocks.enlargement(work.result.numel, most))
    pieces = Grid(tensors.axes, grid.sizes)
    shape = [1 if number == dim else axis.size for number, axis in enumerate(tensors.axes)]

    def kernel(result: Any, x: Any) -> None:
        write, read = tensors.readers(result, x)
        statistics, with_powers = np.empty((2, *shape), numpy), set()

        def statistics_of(block: Block) -> Array:
            return statistics[(slice(None), *block[:dim], slice(None), *block[dim + 1 :])]

        def load(block: Block) -> tuple[Array, Array | None]:
            out, values = write(block), lines.regular(converted(read(block), numpy))
            return values, out if _can_work_in(out, values) else None

        def step(block: Block, earlier: State | None) -> State:
            values, out = load(block)
            _, sums, shift = lines.exponentials(values, out, always_shift=work.log)
            if shift is None and out is not None:
                with_powers.add(_corner(block))
            state = shifted_state(sums, shift)
            return state if earlier is None else LOGSUMEXP.merge(earlier, state)

        def keep(block: Block, state: State) -> None:
            shift, sums = state
            # Unshifted pieces can leave a sum under 1, which would scale up others' underflows.
            lowering = np.floor(np.log(np.minimum(sums, 1)))
            shift, sums = shift + lowering, sums * np.exp(-lowering)
            sums = np.where(np.isinf(shift), np.nan, np.log(sums) if work.log else sums)
            place = statistics_of(block)
            place[...] = np.reshape([shift, sums], place.shape)

        def normalise(block: Block) -> None:
            target = write(block)
            shift, sums = statistics_of(block).reshape(2, len(target), 1, -1)
            if _corner(block) in with_powers and not shift.any():
                target /= sums
                return
            values, out = load(block)
            values = np.subtract(values, shift, out=out)
            if work.log:
                values -= sums
            else:
                np.divide(np.exp(values, out=values), sums, out=values)
            if out is None:
                store(target, values)

        grid.fold(step, keep, LOGSUMEXP.merge)
        pieces.each(normalise)

    return kernel


def _corner(block: Block) -> tuple[int, ...]:
    return tuple([cut.start for cut in block])
