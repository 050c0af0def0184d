"""The tilings of an implicit GEMM: so few that a whole model soon has all that it needs."""

from functools import cache
from typing import NamedTuple

from gpu_tensor.backends.cuda.codegen.plan import Gpu
from gpu_tensor.backends.cuda.planners.matmul import variants
from gpu_tensor.backends.cuda.planners.matmul.schedule import Tile
from gpu_tensor.backends.cuda.planners.matmul.tilings import (
    BF16,
    BF16X3,
    F16,
    F64,
    FMA,
    FMA64,
    TF32,
    Tiling,
    WarpGemm,
)
from gpu_tensor.backends.cuda.planners.matmul.variants import Layout, Variant
from gpu_tensor.dtypes import dtype


class Budget(NamedTuple):
    """A tiling whose rows are positions, and the registers that a thread needs for it.

    They are caps at which nothing spills, or 0 if there is none.
    """

    tiling: Tiling
    registers: int
    registers_on_sm75: int  # where loads are held in registers
    takes_any_operands: bool = True  # False if 64-bit offsets or narrow vectors would spill


def _half_budgets(gemm: WarpGemm) -> list[Budget]:
    return [
        Budget(Tiling(gemm, Tile(128, 256, 64), (2, 4), 4, 0.95), 255, 0, False),
        Budget(Tiling(gemm, Tile(96, 256, 64), (2, 4), 4, 0.88), 255, 0, False),
        Budget(Tiling(gemm, Tile(128, 128, 32), (2, 2), 4, 0.82), 255, 255, False),
        Budget(Tiling(gemm, Tile(256, 64, 32), (4, 1), 4, 0.82), 255, 0, False),
        Budget(Tiling(gemm, Tile(128, 64, 32), (2, 2), 4, 0.7), 168, 255),
        Budget(Tiling(gemm, Tile(64, 64, 64), (2, 2), 4, 0.6), 168, 255),
        Budget(Tiling(gemm, Tile(128, 32, 32), (4, 1), 4, 0.5), 128, 168),
    ]


TIGHTEST = Tiling(BF16X3, Tile(128, 128, 16), (2, 2), 2, 0.85)  # has no register to spare

BUDGETS = [
    *_half_budgets(F16),
    *_half_budgets(BF16),
    Budget(TIGHTEST, 255, 0, False),
    Budget(Tiling(BF16X3, Tile(128, 64, 16), (2, 2), 2, 0.72), 255, 0),
    Budget(Tiling(BF16X3, Tile(64, 64, 32), (2, 2), 2, 0.6), 255, 0),
    Budget(Tiling(TF32, Tile(128, 64, 32), (2, 2), 4, 0.65), 255, 0),
    Budget(Tiling(FMA, Tile(128, 128, 8), (2, 2), 4, 0.85), 255, 255, False),
    Budget(Tiling(FMA, Tile(64, 64, 16), (2, 2), 4, 0.65), 168, 168),
    Budget(Tiling(F64, Tile(64, 64, 16), (2, 2), 4, 0.7), 168, 0),
    Budget(Tiling(FMA64, Tile(32, 32, 16), (2, 2), 2, 0.5), 168, 168),
]


class Kind(NamedTuple):
    """All that the choice of kernels depends on, but for sizes."""

    dtype: dtype
    width: int  # of the operands' vectors
    is_usual: bool  # offsets have 32 bits, and vectors 16 bytes
    has_channels_last: bool
    excluded: tuple[str, ...]  # the names of tilings, or of their warp-level GEMMs, to leave out
    gpu: Gpu


@cache
def variants_of(kind: Kind) -> dict[str, list[Variant]]:
    """By the name of each tiling that can serve. The columns are the result's contiguous axis."""
    element, gpu, found = kind.dtype, kind.gpu, {}
    layouts = [Layout(True, kind.width, False)] * 2
    for tiling, registers, registers_on_sm75, takes_any_operands in BUDGETS:
        name, gemm, (positions, channels, depth) = tiling.name, tiling.gemm, tiling.tile
        if element not in gemm.dtypes or not gemm.rate(gpu) or {name, gemm.name} & {*kind.excluded}:
            continue
        if not kind.has_channels_last:
            if positions.bit_count() > 1:  # the epilogue shares out columns in powers of two
                continue
            tiling = tiling._replace(
                tile=Tile(channels, positions, depth), warps=tiling.warps[::-1]
            )
        loaders, _ = variants.loaders_of(tiling, element.itemsize, layouts, gpu)
        needed = registers if gpu.capability >= 80 else registers_on_sm75
        fitting = list(variants.variants_with(tiling, element, loaders, needed, gpu))
        if fitting and (kind.is_usual or takes_any_operands):
            found[name] = fitting
    return found
