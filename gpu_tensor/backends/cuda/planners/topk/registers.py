"""Plans kernels/topk_registers.cu."""

from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    WARP,
    Launch,
    ceil_div,
    invoke,
    next_power_of_two,
    template,
)
from gpu_tensor.backends.cuda.planners.topk.problem import Problem

THREADS = 128
RESIDENT_BLOCKS = 4  # left to itself, the compiler spills to fit more
LARGEST_K_BY_ENTRY_BYTES = {4: 16, 8: 16, 16: 8}  # a lane holds two lists of k entries
MOST_ROW_BYTES = 16 * 1024  # past this, reducing segments first takes fewer instructions a byte
WIDEST_UNPACKED_SEGMENT = 4  # each element takes a register
SEGMENTS_PER_LANE = 8  # with fewer, merging the lanes costs more than reading
FEWEST_LANES = 4  # so that a thread group reads 64 bytes at a time
MOST_STAGING_LANES = 4  # the words of a segment
SEGMENTS_PER_STAGED_WINNER = 8  # with more, reading the winners again adds little


def _lanes_to_fill_card(problem: Problem) -> int:
    return next_power_of_two(ceil_div(problem.resident_threads // 4, problem.row_count))


def serves(problem: Problem) -> bool:
    if problem.k > LARGEST_K_BY_ENTRY_BYTES[problem.entry_bytes]:
        return False
    if problem.lies_across(problem.source) and _lanes_to_fill_card(problem) <= FEWEST_LANES:
        return True
    return problem.length * problem.dtype.itemsize <= MOST_ROW_BYTES


def plan(problem: Problem) -> list[Launch]:
    source, kept = problem.source, next_power_of_two(problem.k)
    widest = VECTOR_BYTES // problem.dtype.itemsize
    is_packed = source.packed_width() == widest and problem.length % widest == 0
    width = widest if is_packed else min(widest, WIDEST_UNPACKED_SEGMENT)
    segments = ceil_div(problem.length, width)
    fewest = 1 if problem.lies_across(source) else FEWEST_LANES
    most = min(WARP, next_power_of_two(ceil_div(segments, SEGMENTS_PER_LANE)))
    lanes = min(most, max(fewest, _lanes_to_fill_card(problem)))
    ranks_segments = segments >= max(2 * kept, 4)
    steps = max(kept, 4)  # segments that a lane reads at once
    staged_bytes = ceil_div(segments, steps * lanes) * steps * THREADS * VECTOR_BYTES
    is_staged = (
        is_packed
        and ranks_segments
        and problem.dtype.itemsize <= 4
        and lanes <= MOST_STAGING_LANES
        and segments < SEGMENTS_PER_STAGED_WINNER * kept
        and RESIDENT_BLOCKS * staged_bytes <= problem.gpu.shared_bytes_per_multiprocessor
    )
    options = kept, lanes, width, is_packed, ranks_segments, is_staged
    kernel = template("RegisterTopK", problem.order, problem.entry, *options)
    call = invoke(f"{kernel}::run", *problem.extent(), problem.results.code(), source.load())
    blocks = ceil_div(problem.row_count, THREADS // lanes)
    name, files = problem.name("registers"), ("topk_registers.cu",)
    return [
        Launch(name, files, call, (blocks,), THREADS, is_staged * staged_bytes, RESIDENT_BLOCKS)
    ]
