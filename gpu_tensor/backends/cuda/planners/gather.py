"""Plans gathers for kernels/gather.cu."""

from collections.abc import Sequence
from math import gcd, prod

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import View
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Argument,
    Code,
    Gpu,
    Launch,
    Parameter,
    ceil_div,
    construct,
    invoke,
    next_power_of_two,
    template,
)
from gpu_tensor.backends.cuda.planners import indexing
from gpu_tensor.backends.cuda.planners.map import STEPS_BY_WIDTH, THREADS, linear_walk
from gpu_tensor.core.primitives import Gather
from gpu_tensor.layout import Axis

FILES = ("gather.cu",)
MOST_RESIDENT = 3  # blocks, which leaves registers for 16 scattered loads in each thread
WIDEST_PICK = 8  # elements loaded one by one for a vector; more would cost too many registers
SMALLEST_STAGED_BYTES = 1024  # the cache serves scattered reads of fewer lines fast enough
FEWEST_STAGED_PICKS = 256
PICKS_PER_STAGED_ELEMENT = 4  # in a part, if the row is long enough, so that staging costs little
STAGED_ELEMENTS_PER_PICK = 4  # beyond this, picks would leave many of the row's sectors unread


class _Planner:
    def __init__(self, work: Gather, arguments: Sequence[Argument], gpu: Gpu) -> None:
        result, (source, indices) = work.result, work.tensors
        picked_stride, other_strides = indexing.split_strides(source, work.dim)
        axes = layout.axes_of(result.shape, result.strides, other_strides, indices.strides)
        axes = layout.merge_axes(axes) or [Axis(1, (1, 0, 0))]
        strides = list(zip(*(axis.strides for axis in axes), strict=True))
        element = indexing.MOVED_AS[result.dtype.itemsize]

        self.gpu = gpu
        self.sizes = [axis.size for axis in axes]
        self.source_size = source.shape[work.dim]
        self.index = indexing.index_type(source, work.dim, result, indices)
        self.bounds = indexing.bounds(work, self.index, self.source_size)
        self.result = View(arguments[0], element, strides[0])
        self.source = View(arguments[1], element, (picked_stride, *strides[1]))
        self.indices = View(arguments[2], indices.dtype, strides[2])

    def launch(self) -> Launch:
        if self.indices.strides[-1] == 0:
            return self._rows()
        # Indices and results both move 16 bytes at most, so that a warp's accesses have no gaps.
        width = min(self.result.packed_width(), VECTOR_BYTES // self.indices.dtype.itemsize)
        if self.indices.strides[-1] == 1:
            width = min(width, self.indices.packed_width())
        return self._staged(width) or self._mapped("elements", "PickElements", width)

    def _name(self, path: str) -> str:
        return f"gather_{path}_{8 * self.result.dtype.itemsize}bit"

    def _rows(self) -> Launch:
        width = min(self.result.packed_width(), self.source.packed_width())
        flat = View(self.result.argument, self.result.dtype, (1,))
        flat_width = min(flat.packed_width(), WIDEST_PICK)
        while flat_width > self.sizes[-1] + 1:  # a vector may meet only two rows
            flat_width //= 2
        if len(self.sizes) == 1 or flat_width == 1 or width >= max(2, flat_width // 2):
            return self._mapped("rows", "PickVectors", width)
        name = template("PickAcrossRows", self.index, len(self.sizes))
        picker = construct(name, functors.shape(self.index, self.sizes))
        return self._map("unaligned", picker, [prod(self.sizes)], flat, flat_width)

    def _mapped(self, path: str, picker: str, width: int) -> Launch:
        return self._map(path, construct(picker), self.sizes, self.result, width)

    def _map(self, path: str, picker: Code, sizes: list[int], result: View, width: int) -> Launch:
        steps = indexing.steps_for(prod(sizes), width, self.gpu)
        walk, blocks = linear_walk(self.index, sizes, width, steps)
        source = self.source.load(self.index, width if path == "rows" else 1)
        if self.source_size == 0:
            source = invoke("constant", construct(self.source.dtype.c_name))
        store, indices = result.store(self.index, width), self.indices.load(self.index, width)
        call = invoke("gather", walk, picker, store, source, indices, self.bounds)
        resident = min(MOST_RESIDENT, indexing.resident_blocks(self.index, len(self.sizes)))
        return Launch(self._name(path), FILES, call, (blocks,), THREADS, resident_blocks=resident)

    def _staged(self, width: int) -> Launch | None:
        *outer, picks = self.sizes
        picked_stride, *outer_strides, moving_stride = self.source.strides
        size, gpu = self.source_size, self.gpu
        row_bytes = size * self.source.dtype.itemsize
        # Two blocks must fit, so that one loads while the other picks. Each keeps 1 KB besides.
        resident = gpu.shared_bytes_per_multiprocessor // (row_bytes + 1024)
        if (
            (picked_stride, moving_stride) != (1, 0)
            or row_bytes < SMALLEST_STAGED_BYTES
            or resident < 2
            or picks < max(FEWEST_STAGED_PICKS, size // STAGED_ELEMENTS_PER_PICK)
        ):
            return None

        width = gcd(width, picks)
        steps = STEPS_BY_WIDTH[width]
        filling = next_power_of_two(gpu.threads_per_multiprocessor // 2 // resident)
        threads = min(max(filling, THREADS), max(64, next_power_of_two(picks // (width * steps))))
        tile = threads * width * steps
        part = tile * ceil_div(PICKS_PER_STAGED_ELEMENT * size, tile)
        parts = [*outer, ceil_div(picks, part)]
        if prod(parts) < gpu.multiprocessors:
            return None

        row = self.source._replace(strides=(*outer_strides, 1))
        row_width = gcd(row.packed_width(), size)
        index = self.index
        call = invoke(
            template("gather_staged", width, steps, row_width),
            functors.shape(index, parts),
            Parameter(index, part),
            Parameter(index, picks),
            self.result.store(index, width),
            row.load(index, row_width),
            self.indices.load(index, width),
            self.bounds,
        )
        return Launch(self._name("staged"), FILES, call, (prod(parts),), threads, row_bytes)


def plan(work: Gather, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    return [_Planner(work, arguments, gpu).launch()]
