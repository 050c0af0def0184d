"""Cuts work into blocks that fit in cache, and runs them on the pool.

The cut depends on shapes and strides alone, so results are the same for any number of threads.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar, copy_context
from functools import reduce
from math import prod
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from gpu_tensor.backends.cpu import threads
from gpu_tensor.base import Tensor
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis

Array = np.ndarray[Any, Any]
Block = tuple[slice, ...]
Prepared = TypeVar("Prepared")

# Sizes in elements. Under BLOCK, threads lose more to the interpreter's lock than cache gains.
BLOCK = 1 << 18
STREAMED = 4  # blocks are this many times larger for work that reads once and keeps nothing
SMALL = 1 << 10  # up to here the number of NumPy calls is all that counts
_FOLD_TASKS = 32

own_array: Callable[[Tensor], Array] = attrgetter("_array")


def viewer(axes: Sequence[Axis], which: int, element: dtype) -> Callable[[Tensor], Array]:
    """A function that shows a tensor along `axes`, by stride number `which` of each."""
    shape = tuple([axis.size for axis in axes])
    strides = tuple([axis.strides[which] * element.itemsize for axis in axes])
    numpy = element.numpy
    return lambda tensor: np.ndarray(shape, numpy, tensor._storage, tensor._offset, strides)


def fastest_first(axes: Sequence[Axis], which: int) -> list[int]:
    """The axes' numbers by one tensor's strides, with those that it repeats along last."""
    return sorted(range(len(axes)), key=lambda number: axes[number].strides[which] or np.inf)


_least_factor = ContextVar("least_factor", default=1)


def within_block(factor: int, prepare: Callable[[], Prepared]) -> Prepared:
    """Prepares kernels for one block of a fused group, `factor` times the usual size."""
    context = copy_context()
    context.run(_least_factor.set, factor)
    return context.run(prepare)


def uncut() -> int:
    """The most elements that a kernel takes as one block."""
    return BLOCK * _least_factor.get()


def enlargement(elements: int, most: int) -> int:
    """How many times larger the blocks of a large tensor can be, with enough left to share out.

    For work that makes many short NumPy calls on each block: every call hands the interpreter's
    lock to another thread, and that costs more than a block that overflows the cache does.
    """
    factor = _least_factor.get()
    while factor < most and elements > 3 * factor * factor * BLOCK:
        factor *= 2
    return factor


def light_block(elements: int, most: int, unshared: int = 3) -> int:
    """The size of block for a few quick passes. Up to `unshared` blocks are one.

    There a second thread loses more by waking, and by fetching from another core's cache, than it
    saves.
    """
    is_unshared = most > 1 and elements <= unshared * BLOCK
    return max(elements, BLOCK) if is_unshared else BLOCK * enlargement(elements, most)


def streamed_block(elements: int, itemsize: int) -> int | None:
    """The size of block for one pass at the speed of memory; None if one thread is sooner."""
    words = elements * itemsize // 4
    return None if words <= 3 * BLOCK else BLOCK * enlargement(words, STREAMED) * 4 // itemsize


def fit(
    axes: Sequence[Axis],
    budget: int,
    order: Iterable[int] | None = None,
    least: Sequence[int] | None = None,
) -> list[int]:
    """A block's sizes: from `least`, each axis in `order` grows as far as the budget allows."""
    sizes = list(least or [1] * len(axes))
    for number in reversed(range(len(axes))) if order is None else order:
        size = axes[number].size
        room = max(sizes[number], budget // (prod(sizes) // sizes[number]))
        if room >= size:
            sizes[number] = size
        elif room > sizes[number]:
            pieces = -(-size // room)
            sizes[number] = -(-size // (pieces + pieces % 2))  # an even number shares out better
    return sizes


class Grid:
    """The blocks that tile some axes. Those that differ only along `folded` axes form a chain."""

    def __init__(
        self, axes: Sequence[Axis], sizes: Sequence[int], folded: Sequence[int] = ()
    ) -> None:
        self.sizes = sizes
        self.whole = tuple([slice(0, axis.size) for axis in axes])
        counts = [-(-axis.size // size) for axis, size in zip(axes, sizes, strict=True)]
        kept = [number for number in range(len(axes)) if number not in folded]
        self.cuts = [(n, counts[n], sizes[n]) for n in reversed([*kept, *folded]) if counts[n] > 1]
        self.depth = prod([counts[number] for number in folded])
        self.chains = prod(counts) // self.depth

    def block(self, number: int) -> Block:
        block = list(self.whole)
        for axis, count, size in self.cuts:
            number, position = divmod(number, count)
            block[axis] = slice(position * size, min((position + 1) * size, block[axis].stop))
        return tuple(block)

    def _uncut(self, function: Callable[..., object], *arguments: Any) -> None:
        """On more than a usual block, BLAS would start threads of its own."""
        run = threads.alone if prod(self.sizes) > BLOCK else threads.quiet().run
        run(function, *arguments)

    def each(self, work: Callable[[Block], object]) -> None:
        """Calls `work` on every block: chains side by side, and the blocks of one in order."""

        def visit(number: int) -> tuple[()]:
            work(self.block(number))
            return ()

        if not self.cuts:
            self._uncut(work, self.whole)
        elif self.depth == 1:
            threads.run(self.chains, visit)
        else:
            self.fold(lambda block, _: work(block))

    def fold(
        self,
        step: Callable[[Block, Any], Any],
        finish: Callable[[Block, Any], object] = lambda block, state: None,
        merge: Callable[[Any, Any], Any] | None = None,
        tasks: int = _FOLD_TASKS,
    ) -> None:
        """Passes a state, at first None, through `step` along each chain, and then to `finish`.

        Given `merge`, a few long chains are cut into about `tasks` pieces that run side by side.
        """
        if not self.cuts:
            self._uncut(lambda: finish(self.whole, step(self.whole, None)))
            return
        depth = self.depth
        pieces = min(depth, -(-tasks // self.chains)) if merge else 1
        states: dict[int, Any] = {}

        def walk(task: int) -> Iterator[None]:
            state = None
            for number in range(task * depth // pieces, (task + 1) * depth // pieces):
                block = self.block(number)
                state = step(block, state)
                yield
            if pieces == 1:
                finish(block, state)
            else:
                states[task] = state

        threads.run(self.chains * pieces, walk)
        if merge and pieces > 1:
            for chain in range(self.chains):
                parts = [states[chain * pieces + piece] for piece in range(pieces)]
                state = threads.quiet().run(reduce, merge, parts)
                threads.quiet().run(finish, self.block(chain * depth), state)
