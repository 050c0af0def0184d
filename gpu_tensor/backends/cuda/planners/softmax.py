"""Plans softmax and log_softmax for kernels/softmax.cu.

A line is a row or a column along the softmax's dim. Lines stay in registers if they fit, else in
registers and shared memory; too few to fill the card are split over blocks, in two launches.
"""

from collections.abc import Sequence
from math import gcd

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Access, View
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    WARP,
    Argument,
    Code,
    Expression,
    Gpu,
    Launch,
    Parameter,
    Pointer,
    Scratch,
    ceil_div,
    invoke,
    next_power_of_two,
    template,
)
from gpu_tensor.backends.cuda.planners import thread_groups
from gpu_tensor.backends.cuda.planners.thread_groups import LINE_BYTES, THREADS, Groups, slowness
from gpu_tensor.core.primitives import Softmax
from gpu_tensor.layout import Axis

REGISTER_STEPS = (3, 4, 6, 8, 12, 16, 24, 32)  # the counts of vectors per thread that are compiled
SHORTEST_UNALIGNED_ROW = 8  # vectors
MOST_STAGED_PER_THREAD = 16  # elements
LONG_THREADS = 512  # on a multiprocessor, so that each has 128 registers
MOST_OVERSIZE = 4  # times what fits on chip; of a longer row so little stays that it is split
MOST_BATCHES = 64  # that a thread adds one after another, which bounds the rounding error
RESERVED_SHARED_BYTES = 1024  # that CUDA takes for each block


class Problem:
    """The axes of a softmax, each with the source's stride and the result's, and its vectors."""

    def __init__(self, work: Softmax, arguments: Sequence[Argument], gpu: Gpu) -> None:
        (self.source,), self.result = work.tensors, work.result
        self.log, self.arguments, self.gpu = work.log, arguments, gpu
        self.index = functors.index_type((self.source, self.result))
        self.is_small = self.result.numel <= thread_groups.SMALL_INPUT
        self.itemsize = max(self.source.dtype.itemsize, self.result.dtype.itemsize)
        self.widest = 1 if self.is_small else VECTOR_BYTES // self.itemsize

        shape = self.result.shape
        axes = layout.axes_of(shape, self.source.strides, layout.dense_strides(shape))
        self.along = axes.pop(work.dim)
        self.kept = layout.merge_axes(axes) or [Axis(1, (0, 0))]
        is_read_along = slowness(self.along) <= min(map(slowness, self.kept))
        is_written_along = self.along.strides[1] == 1 and self.kept[-1].strides[1] != 1
        self.on_rows = is_written_along and (is_read_along or self.along.strides[0] == 0)
        # Where one tensor runs along the lines and the other across, a warp must do some of both.
        self.is_crossed = not self.on_rows and (is_read_along or is_written_along)
        if is_written_along and not self.on_rows:
            self.kept = thread_groups.by_stride(self.kept)
        self.axes = [*self.kept, self.along] if self.on_rows else [self.along, *self.kept]

        inner = self.axes[-1]
        self.width = gcd(inner.size, self.widest)
        if inner.strides[1] == 1:
            written = functors.packed_width(arguments[0], self.result.dtype, self._strides(1))
            self.width = gcd(self.width, written)
        self.is_unaligned = (
            self.on_rows
            and self.width < self.widest
            and inner.size >= SHORTEST_UNALIGNED_ROW * self.widest
        )
        if self.is_unaligned:
            self.width = self.widest
        self.vectors = self.along.size // (self.width if self.on_rows else 1)  # in a line
        self.count = layout.volume(self.kept) // (1 if self.on_rows else self.width)  # of groups
        self.vector_bytes = self.width * self.source.dtype.itemsize
        self.is_double = self.itemsize == 8  # its exponentials need twice the registers
        batch_bytes = 32 if self.is_double else 64
        self.steps = min(16, batch_bytes // (self.width * self.itemsize))  # vectors read at once

    def _strides(self, tensor: int) -> list[int]:
        return [axis.strides[tensor] for axis in self.axes]

    @property
    def stats_bytes(self) -> int:
        """The maximum and the sum of exponentials, for each line of a thread group."""
        return 2 * self.result.dtype.widened.itemsize * (1 if self.on_rows else self.width)

    @property
    def has_many_addresses(self) -> bool:
        """Whether addresses take a good part of the registers that elements could have."""
        is_gathered = self.width > 1 and self.loading() == "strided"
        return is_gathered or self.index == "i64" or len(self.kept) > 2

    def loading(self) -> Access:
        """Vectors are aligned in the result; they may or may not be in the source."""
        written, read = self.arguments
        strides = self._strides(0)
        if self.width == 1:
            return "strided"
        if not self.is_unaligned:
            return functors.access_of(read, self.source.dtype, strides, self.width)
        is_aligned = min(written.alignment, read.alignment) == VECTOR_BYTES
        is_in_step = all((a - b) % self.width == 0 for a, b in (x.strides for x in self.kept))
        return "packed" if is_aligned and is_in_step and strides[-1] == 1 else "strided"

    def functors(self) -> tuple[Code, Code]:
        """The sink and the source."""
        (written, read), strides = self.arguments, self._strides(1)
        storing: Access = "packed" if self.width > 1 and strides[-1] == 1 else "strided"
        return (
            functors.store(written, self.result.dtype, storing, self.index, strides),
            functors.load(read, self.source.dtype, self.loading(), self.index, self._strides(0)),
        )

    def groups(self, lanes: int, spacing: int, threads: int) -> Groups:
        if self.on_rows:
            return thread_groups.on_rows(self.index, self.count, lanes, threads)
        return thread_groups.on_columns(self.index, self.count, lanes, spacing, threads)

    def spacings(self) -> list[int]:
        """How many neighbouring columns' vectors a warp might take, widest first for DRAM."""
        if self.on_rows:
            return [1]
        vector_bytes = self.width * self.itemsize
        sector = thread_groups.SECTOR_BYTES // vector_bytes
        widest = sector if self.is_crossed else LINE_BYTES // vector_bytes
        widest = min(widest, WARP, next_power_of_two(self.kept[-1].size // self.width))
        return [each for each in (32, 16, 8, 4, 2, 1) if min(widest, sector) <= each <= widest]

    def launch(
        self, kernel: str, constants: Sequence[int], groups: Groups, *arguments: Expression
    ) -> Launch:
        normalizer = template("Normalizer", self.result.dtype.c_name, self.log)
        call = invoke(template(f"softmax_{kernel}", normalizer, *constants), *arguments)
        lines = "" if kernel == "short_rows" else "_rows" if self.on_rows else "_columns"
        name = f"softmax_{kernel}{lines}{'_log' * self.log}_{self.source.dtype.name}"
        return Launch(name, ("softmax.cu",), call, (groups.blocks,), groups.threads)

    def launch_on_lines(
        self,
        kernel: str,
        constants: Sequence[int],
        groups: Groups,
        *extra: Expression,
        prefetch: bool = False,
    ) -> Launch:
        sink, source = self.functors()
        if prefetch and self.vector_bytes == VECTOR_BYTES and self.loading() == "packed":
            source = invoke("with_l2_prefetch", source)
        sizes = [axis.size for axis in self.kept]
        sizes[-1] //= 1 if self.on_rows else self.width
        lines = invoke(
            template("lines_of", self.width),
            groups.code,
            functors.shape(self.index, sizes),
            Parameter(self.index, self.along.size),
            thread_groups.alignment(sink if self.is_unaligned else None),
        )
        return self.launch(kernel, constants, groups, lines, sink, source, *extra)


def _register_steps(vectors: int, lanes: int) -> int:
    return next(steps for steps in REGISTER_STEPS if steps * lanes >= vectors)


def _short_rows(problem: Problem) -> list[Launch] | None:
    """Rows that lie end to end, and are too short or odd to be worth vectors of their own."""
    length, width = problem.along.size, problem.widest
    has_vectors = problem.width == width and length > width
    if not problem.on_rows or not problem.source.is_contiguous or problem.is_small or has_vectors:
        return None
    most = min(MOST_STAGED_PER_THREAD, 4 * width)
    groups, rounds = thread_groups.on_staged_rows(problem.index, problem.count, length, width, most)
    written, read = problem.arguments
    sink = View(written, problem.result.dtype, (1,)).store(problem.index, width)
    load = View(read, problem.source.dtype, (1,)).load(problem.index, width)
    arguments = groups.code, *thread_groups.staged_sizes(length, length, rounds), sink, load
    is_compiled_in = length <= thread_groups.LONGEST_COMPILED_ROW
    steps = length if is_compiled_in else _register_steps(length, groups.lanes)
    return [problem.launch("short_rows", (steps, width), groups, *arguments)]


def _in_registers(problem: Problem) -> list[Launch] | None:
    """Lines that fit the registers of a block small enough to share its multiprocessor."""
    vectors, spacings = problem.vectors, problem.spacings()
    if problem.is_small:
        most_steps = 8
    elif problem.on_rows:
        most_steps = 8 if problem.width * problem.itemsize < 8 else 4
    else:
        most_steps = 4 if problem.is_double else 32 if problem.width == 1 else 8
    lanes = next_power_of_two(ceil_div(vectors, most_steps))
    if problem.on_rows or problem.is_crossed:  # enough neighbours to use whole sectors
        fewest = problem.width if problem.is_unaligned else 2 if problem.on_rows else 8
        lanes = max(lanes, min(fewest, next_power_of_two(vectors)))
    spacing = spacings[0]
    if problem.is_small:
        spacing = min(spacing, THREADS // lanes)
    elif not problem.is_crossed and spacing * problem.width * problem.itemsize >= LINE_BYTES:
        spacing = max(spacing, min(WARP, THREADS // lanes))
    if lanes * spacing > (2 * THREADS if problem.on_rows else THREADS):
        return None
    steps = 8 if problem.is_small else _register_steps(vectors, lanes)
    groups = problem.groups(lanes, spacing, max(THREADS, lanes))
    is_large = problem.is_double or steps > 16 or steps * problem.width > 32
    resident = (512 if is_large or problem.has_many_addresses else 1024) // groups.threads
    launch = problem.launch_on_lines("registers", (steps,), groups)
    return [launch._replace(resident_blocks=resident)]


def _long(problem: Problem) -> list[Launch] | None:
    """Lines that one block keeps on chip, or nearly. Smaller blocks overlap each other's phases."""
    gpu, steps = problem.gpu, problem.steps
    in_registers = 2 if problem.is_double or steps > 4 else 4  # batches in registers
    if problem.has_many_addresses:
        in_registers = in_registers // 2 if problem.on_rows else 1
    sizes = (128, 256, LONG_THREADS) if problem.on_rows else (256, LONG_THREADS)
    options = [(spacing, threads) for spacing in problem.spacings() for threads in sizes]
    for spacing, threads in options:
        resident = LONG_THREADS // threads
        static_bytes = problem.stats_bytes * (WARP if problem.on_rows else threads)
        room = gpu.shared_bytes_per_multiprocessor // resident - RESERVED_SHARED_BYTES
        room = min(room, gpu.shared_bytes_per_block) - static_bytes
        batch_bytes = steps * threads * problem.vector_bytes
        batches = ceil_div(problem.vectors, steps * (threads // spacing))
        in_shared = max(0, min(batches - in_registers, room // batch_bytes))
        groups = problem.groups(threads // spacing, spacing, threads)
        is_last = problem.on_rows and (spacing, threads) == options[-1]
        fits = batches <= (in_registers + in_shared) * (MOST_OVERSIZE if is_last else 1)
        fills = 2 * groups.blocks >= gpu.multiprocessors * resident or batches <= in_registers
        if room >= 0 and fits and fills:
            is_narrow = not problem.on_rows and spacing * problem.vector_bytes < LINE_BYTES
            counts, extra = (steps, in_registers), Parameter("i32", in_shared)
            launch = problem.launch_on_lines("long", counts, groups, extra, prefetch=is_narrow)
            return [launch._replace(shared_bytes=in_shared * batch_bytes, resident_blocks=resident)]
    return None


def _split(problem: Problem) -> list[Launch]:
    spacing = problem.spacings()[0]
    groups = problem.groups(THREADS // spacing, spacing, THREADS)
    batches = ceil_div(problem.vectors, problem.steps * groups.lanes)
    to_fill = ceil_div(8 * problem.gpu.multiprocessors, groups.blocks)
    # Every block of the second launch reads all the statistics of its lines, so they are kept few.
    affordable = max(1, int((batches * groups.lanes) ** 0.5))
    splits = min(max(to_fill, batches // MOST_BATCHES), batches, affordable, 2048)
    partials = Scratch(nbytes=splits * problem.count * problem.stats_bytes)
    return [
        problem.launch_on_lines(
            kernel, (problem.steps,), groups, Pointer(partials, pointee)
        )._replace(grid=(groups.blocks, splits), resident_blocks=2 if problem.is_double else 3)
        for kernel, pointee in (("stats", "void"), ("normalize", "const void"))
    ]


def plan(work: Softmax, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    problem = Problem(work, arguments, gpu)
    return _short_rows(problem) or _in_registers(problem) or _long(problem) or _split(problem)
