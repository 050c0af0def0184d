"""Runs a group block by block: each term's usual kernel, on a block that stays in cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from math import prod
from threading import get_ident
from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks, indices, threads
from gpu_tensor.backends.cpu.block_program import BlockProgram, kernel_of
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid
from gpu_tensor.base import Spec, allocated, contiguous_spec, view_of
from gpu_tensor.core.primitives import (
    Fused,
    Gather,
    Kernel,
    Map,
    Matmul,
    OnLines,
    Primitive,
    Reduce,
    Term,
)
from gpu_tensor.layout import Ints

# Sizes in elements.
BLOCK = blocks.BLOCK
LONGEST_LINES = 1 << 19  # a block holds whole lines; longer ones are cut, or are not fused
LEAST_WIDTH = 256  # of a block of lines that lie across memory
_PIECEWISE = ("sum", "mean", "norm", "prod", "amax", "amin", "any", "all")


def is_worthwhile(elements: int) -> bool:
    """Smaller tensors stay in cache without help."""
    return elements > 2 * BLOCK


def checker(work: Primitive) -> Callable[..., object] | None:
    """Raises a gather's bad index at the op itself, although its kernel runs later."""
    if not isinstance(work, Gather):
        return None
    source, index = work.tensors
    check = indices.checker(work, index, source.shape[work.dim])
    return lambda table, positions: check(positions)


def _is_read_in_place(spec: Spec) -> bool:
    has_long_rows = spec.strides[-1] == 1 and spec.shape[-1] >= LEAST_WIDTH
    return (spec.is_contiguous or has_long_rows) and spec.dtype.widened is spec.dtype


class _Domain:
    """The shape that all terms broadcast to, and the dims that a block has to span."""

    def __init__(self, work: Fused) -> None:
        lined = [x.work for x in work.terms if isinstance(x.work, OnLines)]
        self.shape = lined[0].tensors[0].shape if lined else work.result.shape
        self.lines: Ints = lined[0].dims if lined else ()
        walked = [x.work.tensors[0] for x in work.terms if x.work in lined] or [work.result]
        self.order = layout.memory_order(self.shape, *(spec.strides for spec in walked))[::-1]
        self.axes = layout.axes_of(self.shape)

        self.least = [size if dim in self.lines else 1 for dim, size in enumerate(self.shape)]
        moving = [dim for dim in self.order if self.shape[dim] > 1]
        if self.lines and moving and moving[0] not in self.lines:
            self.least[moving[0]] = min(self.shape[moving[0]], LEAST_WIDTH)
        self.has_long_lines = prod(self.least) > LONGEST_LINES
        self.work = work

    @cached_property
    def factor(self) -> int:
        """How much to enlarge blocks: not where kernels convert or transpose through copies."""
        specs = (self.work.result, *self.work.tensors)
        large = [spec for spec in specs if spec.span > BLOCK]
        if not large or not all(map(_is_read_in_place, large)):
            return 1
        most = blocks.STREAMED * 4 // max(4, *(spec.dtype.itemsize for spec in large))
        return blocks.enlargement(max(spec.numel for spec in large), most)

    def grid(self) -> Grid:
        least = None if self.has_long_lines else self.least
        return Grid(self.axes, blocks.fit(self.axes, BLOCK * self.factor, self.order, least))


def accepts(work: Fused) -> bool:
    anchors = [term for term in work.terms if not isinstance(term.work, Map)]
    domain, last = _Domain(work), work.terms[-1].work
    if not is_worthwhile(prod(domain.shape)):
        return False
    if domain.has_long_lines:
        is_piecewise = isinstance(last, Reduce) and last.reducer in _PIECEWISE
        return is_piecewise and len(anchors) == 1
    for anchor, sources in anchors[:1]:
        if isinstance(anchor, Matmul):  # its product waits in the result
            return anchor.result.dtype is work.result.dtype and work.result.is_contiguous
        if isinstance(anchor, Gather):
            return sources[0] < len(work.operands)
    return True


def prepare(work: Fused) -> Kernel:
    if any(isinstance(term.work, Matmul) for term in work.terms):
        return _after_product(work)
    domain = _Domain(work)
    return _in_pieces(work, domain) if domain.has_long_lines else _blocked(work, domain)


def _after_product(work: Fused) -> Kernel:
    """BLAS needs tiles far larger than the cache, so the maps make a second pass, in place."""
    count = len(work.operands)
    place, product = next(x for x in enumerate(work.terms, count) if isinstance(x[1].work, Matmul))

    def renumbered(source: int) -> int:
        return count if source == place else source + (count <= source < place)

    maps = [Term(x.work, tuple(map(renumbered, x.sources))) for x in work.terms if x is not product]
    rest = replace(work, operands=(*work.operands, product.work.result), terms=tuple(maps))
    multiply = kernel_of(product.work)
    finish = _blocked(rest, _Domain(rest), overwrites_operand=True)

    def kernel(result: Any, *operands: Any) -> None:
        multiply(result, *[operands[source] for source in product.sources])
        finish(result, *operands, result)

    return kernel


class _Programs:
    """A group's program for each size of block. A grid has at most two sizes along each dim."""

    def __init__(self, work: Fused, domain: _Domain, overwrites_operand: bool = False) -> None:
        self.grid = grid = domain.grid()
        self.dims = dims = [n for n, size in enumerate(grid.sizes) if size < grid.whole[n].stop]

        @cache
        def of_sizes(sizes: Ints) -> BlockProgram:
            cuts = dict(zip(dims, sizes, strict=True))
            program = partial(BlockProgram, work, cuts, overwrites_operand)
            return blocks.within_block(domain.factor, program)

        self.of_sizes = of_sizes

    def runner(self, results: Sequence[Any], operands: Sequence[Any]) -> Callable[[Block], None]:
        latest: dict[int, tuple[Ints, Callable[[Ints], None]]] = {}  # for each thread

        def run(block: Block) -> None:
            thread, start = get_ident(), tuple([block[dim].start for dim in self.dims])
            sizes = tuple([block[dim].stop - block[dim].start for dim in self.dims])
            if thread not in latest or latest[thread][0] != sizes:
                latest.pop(thread, None)  # frees its buffers first
                latest[thread] = sizes, self.of_sizes(sizes).bound(results, operands)
            latest[thread][1](start)

        return run


def _blocked(work: Fused, domain: _Domain, overwrites_operand: bool = False) -> Kernel:
    programs, count = _Programs(work, domain, overwrites_operand), len(work.results)
    return lambda *given: programs.grid.each(programs.runner(given[:count], given[count:]))


def _in_pieces(work: Fused, domain: _Domain) -> Kernel:
    """Reduces each piece of the long lines, and then the pieces' results."""
    (reduce, sources), result, grid = work.terms[-1], work.result, domain.grid()
    assert isinstance(reduce, Reduce)
    wide = result.densified(result.dtype.widened)
    partial = replace(reduce, results=(wide,))
    of_piece = replace(work, results=(wide,), terms=(*work.terms[:-1], Term(partial, sources)))
    programs = _Programs(of_piece, domain)

    counts = [-(-domain.shape[dim] // grid.sizes[dim]) for dim in reduce.dims]
    is_mean = reduce.reducer == "mean"
    pieces = contiguous_spec((prod(counts), result.numel), wide.dtype, wide.device)
    merge = kernel_of(Reduce(work.op, (result,), (pieces,), reduce.reducer, (0,)))

    def kernel(out: Any, *operands: Any) -> None:
        partials, lengths = allocated(pieces), np.empty(prod(counts))

        def visit(block: Block) -> None:
            place = [block[dim].start // grid.sizes[dim] for dim in reduce.dims]
            piece = int(np.ravel_multi_index(place, counts))
            lengths[piece] = prod(block[dim].stop - block[dim].start for dim in reduce.dims)
            programs.runner([view_of(partials, wide, piece * result.numel)], operands)(block)

        grid.each(visit)
        if is_mean:
            threads.alone(_store_weighted_mean, out._array, partials._array, lengths)
        else:
            merge(out, partials)

    return kernel


def _store_weighted_mean(out: Array, means: Array, lengths: Array) -> None:
    shares = np.ldexp(lengths, -np.frexp(lengths.sum())[1])  # exact, and under 1 in all
    out[...] = (shares @ means / shares.sum()).reshape(out.shape)
