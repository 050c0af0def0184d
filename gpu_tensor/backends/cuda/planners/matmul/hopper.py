"""Plans the Hopper kernels. None is a default: a tuned table must choose it."""

from functools import partial
from typing import NamedTuple

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.plan import (
    Argument,
    Code,
    Launch,
    ceil_div,
    construct,
    invoke,
    template,
)
from gpu_tensor.backends.cuda.planners.matmul.epilogue import Output, output_of
from gpu_tensor.backends.cuda.planners.matmul.problem import RESULT, Candidate, Operand, Problem
from gpu_tensor.backends.cuda.planners.matmul.schedule import (
    Schedule,
    Tile,
    split_k_schedule,
    tile_count,
)
from gpu_tensor.backends.cuda.planners.matmul.variants import LONGEST_PLAIN_SUM
from gpu_tensor.backends.cuda.runtime.tensor_maps import ROW_BYTES, Matrices

CAPABILITY = 90  # wgmma is in no other architecture, older or newer
TILE_ROWS = 128
WARPGROUP = 128
CONSUMER_WARPS = 8
WARP_ROWS = 16
BOX_BYTES = WARP_ROWS * ROW_BYTES
SPARE_BYTES = 2048  # to align the stages, and for the barriers
LEAST_SPLIT_K_DEPTH = 1024  # of a range of K, so that its partial sums cost little beside it

BF16X3_COLUMNS = 128
BF16X3_SHARED_BYTES = (3 * 32 + 2 * 24 + 64) * 1024 + SPARE_BYTES  # stages, parts and totals


def _suffix(cluster: int) -> str:
    return "_multicast" if cluster > 1 else ""


class Half(NamedTuple):
    """A choice of tiles for kernels/matmul_hopper.cu."""

    columns: int
    stages: int
    boxes: int  # of 64 columns, that a warp can have on their way out
    cluster: int = 1  # blocks that multicast what their tiles have in common

    @property
    def name(self) -> str:
        return f"hopper_{TILE_ROWS}x{self.columns}_{self.stages}_stages{_suffix(self.cluster)}"

    @property
    def shared_bytes(self) -> int:
        stage = (TILE_ROWS + self.columns) * ROW_BYTES
        return self.stages * stage + CONSUMER_WARPS * self.boxes * BOX_BYTES + SPARE_BYTES


def _matrices(operand: Operand, problem: Problem) -> Matrices:
    if operand.k_major:
        row, column, pitch = operand.depth, operand.lines, operand.line_stride
    else:
        row, column, pitch = operand.lines, operand.depth, operand.k_stride
    sizes = row, column, *problem.batch
    return Matrices(operand.dtype.itemsize, sizes, (pitch, *operand.batch_strides))


def _tma_tensor(matrices: Matrices, argument: Argument, box_rows: int) -> Code:
    steps = (int(stride != 0) for stride in matrices.strides[1:])
    return construct("", matrices.map(argument, box_rows), functors.values("i32", steps))


def _loader(operand: Operand, problem: Problem, lines: int, cluster: int = 1) -> Code:
    box_rows = lines // cluster if operand.k_major else ROW_BYTES // operand.dtype.itemsize
    rank = len(operand.batch_strides)
    name = template("hopper::TmaLoader", operand.dtype.c_name, lines, operand.k_major, rank)
    return construct(name, _tma_tensor(_matrices(operand, problem), operand.argument, box_rows))


def _can_load(problem: Problem) -> bool:
    return problem.gpu.capability == CAPABILITY and all(
        operand.is_aligned and _matrices(operand, problem).can_be_mapped(operand.argument)
        for operand in (problem.left, problem.right)
    )


def _schedule(problem: Problem, columns: int) -> Schedule:
    tile = Tile(TILE_ROWS, columns, ROW_BYTES // problem.dtype.itemsize)
    blocks_per_tile = problem.gpu.multiprocessors // tile_count(problem, tile)
    split_k = min(blocks_per_tile, problem.product.k.size // LEAST_SPLIT_K_DEPTH)
    return split_k_schedule(problem, tile, split_k)


def _cluster(choice: Half, schedule: Schedule) -> int:
    """A cluster's blocks keep step, so its tiles may not lie in different ranges of K."""
    tiles = schedule.work_tiles // schedule.split_k
    return 1 if schedule.split_k > 1 and tiles % choice.cluster else choice.cluster


def _launch(
    stem: str, schedule: Schedule, call: Code, threads: int, shared_bytes: int, cluster: int = 1
) -> Launch:
    problem = schedule.problem
    room = max(problem.gpu.multiprocessors // cluster, 1)
    return Launch(
        f"{stem}_{schedule.tile}{_suffix(cluster)}_{problem.dtype.name}",
        (f"{stem}.cu",),
        call,
        (min(ceil_div(schedule.work_tiles, cluster), room) * cluster,),
        threads,
        shared_bytes,
        resident_blocks=1,  # setmaxnreg is ignored without a register cap
        chip_specific=True,
        cluster=cluster,
        persistent=True,
    )


def _half_output(problem: Problem, output: Output) -> Code:
    """The result by TMA if the sink would only store it, in whole 16-byte chunks."""
    batch, m, n, _ = problem.product
    sizes = tuple(axis.size for axis in (n, m, *batch))
    matrices = Matrices(2, sizes, tuple(axis.strides[RESULT] for axis in (m, *batch)))
    result = problem.arguments[RESULT]
    if output.staged is not problem.dtype or output.width < 8 or not matrices.can_be_mapped(result):
        return output.code()
    name = template("hopper::TmaOutput", problem.dtype.c_name, len(batch))
    return construct(name, _tma_tensor(matrices, result, WARP_ROWS))


def _serves_half(choice: Half, problem: Problem) -> bool:
    if problem.dtype not in (dtypes.float16, dtypes.bfloat16) or not _can_load(problem):
        return False
    # It has no room for totals, without which the tensor cores' truncation adds up.
    return _schedule(problem, choice.columns).split_k_depth <= LONGEST_PLAIN_SUM[problem.dtype]


def _plan_half(choice: Half, problem: Problem) -> list[Launch]:
    schedule = _schedule(problem, choice.columns)
    cluster = _cluster(choice, schedule)
    output, finish = output_of(problem, schedule.split_k)
    call = invoke(
        template("hopper::matmul", choice.stages, choice.boxes, cluster),
        schedule.code(),
        _loader(problem.left, problem, TILE_ROWS, cluster),
        _loader(problem.right, problem, choice.columns, cluster),
        _half_output(problem, output),
    )
    launch = _launch("matmul_hopper", schedule, call, 3 * WARPGROUP, choice.shared_bytes, cluster)
    return [launch, *finish]


def _serves_bf16x3(problem: Problem) -> bool:
    return problem.dtype is dtypes.float32 and _can_load(problem)


def _plan_bf16x3(is_pingpong: bool, problem: Problem) -> list[Launch]:
    schedule = _schedule(problem, BF16X3_COLUMNS)
    output, finish = output_of(problem, schedule.split_k)
    call = invoke(
        template("hopper::matmul_bf16x3", is_pingpong),
        schedule.code(),
        _loader(problem.left, problem, TILE_ROWS),
        _loader(problem.right, problem, BF16X3_COLUMNS),
        problem.left.code(problem.index),
        problem.right.code(problem.index),
        output.code(),
    )
    launch = _launch("matmul_hopper_bf16x3", schedule, call, 4 * WARPGROUP, BF16X3_SHARED_BYTES)
    return [launch, *finish]


_HALVES = (
    Half(256, 4, 2),  # the least L2 traffic without clusters
    Half(256, 3, 4),  # for a short K: a whole tile can be on its way out
    Half(192, 4, 3),  # fills the last wave where 256 columns would not
    Half(128, 6, 2),  # for small or narrow results
    *(Half(256, 4, 2, cluster=2), Half(192, 4, 3, cluster=2), Half(128, 6, 2, cluster=2)),
)

_CANDIDATES = [
    *(
        Candidate(half.name, partial(_serves_half, half), partial(_plan_half, half))
        for half in _HALVES
    ),
    Candidate("hopper_bf16x3", _serves_bf16x3, partial(_plan_bf16x3, False)),
    Candidate("hopper_bf16x3_pingpong", _serves_bf16x3, partial(_plan_bf16x3, True)),
]
CANDIDATES = {candidate.name: candidate for candidate in _CANDIDATES}
