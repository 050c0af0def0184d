"""Gathers one case's evidence, and holds it against the aims."""

from typing import NamedTuple

from benchmarks.audit import resources, traffic
from benchmarks.audit.resources import Resources
from benchmarks.audit.traffic import Traffic, Twin
from benchmarks.case import Case
from benchmarks.tables import megabytes, percent, times
from gpu_tensor.backends.cuda.planners.convolution.tilings import BUDGETS
from gpu_tensor.backends.cuda.planners.matmul import tiled
from tests import simulator

MOST_TRAFFIC, LEAST_SECTOR_USE, MOST_CONFLICTS = 1.1, 0.9, 0.05
LEAST_FILL = 0.95  # 128 blocks count as a full card
LEAST_TILE_FILL = 0.75  # of a tiled product, whose blocks are few and all take equally long
SCRATCH_SHARE, SCRATCH_BYTES = 0.05, 32e6
TILED_KERNELS = (
    *(f"matmul_{name}_" for name in tiled.CANDIDATES),
    *(f"convolution_{budget.tiling.name}_" for budget in BUDGETS),
)


class Finding(NamedTuple):
    name: str
    case: Case
    is_small: bool
    kernels: list[Resources]
    scratch_bytes: int
    twin: Twin | None
    traffic: Traffic | None
    is_simulated: bool = True  # False if only its plan was examined

    @property
    def tiled_kernel(self):
        """If it is a tiled product: its first kernel, or the one after a convolution's packing."""
        first = next(x for x in self.kernels if not x.name.startswith("convolution_pack"))
        return first if first.name.startswith(TILED_KERNELS) else None

    @property
    def scratch_limit(self):
        return max(SCRATCH_SHARE * sum(self.case.operand_bytes), SCRATCH_BYTES)

    def misses(self):
        for kernel in self.kernels:
            if kernel.spilled_bytes:
                yield f"`{kernel.name}` spills {kernel.spilled_bytes} bytes"
        if self.scratch_bytes > self.scratch_limit:
            yield f"{megabytes(self.scratch_bytes)} of scratch"
        if self.is_small:
            return
        blocks = max(kernel.blocks for kernel in self.kernels)
        if product := self.tiled_kernel:
            if product.fill < LEAST_TILE_FILL:
                yield f"its {product.blocks} blocks fill {percent(product.fill)} of the card"
        elif blocks < LEAST_FILL * self.kernels[0].card.multiprocessors:
            yield f"only {blocks} blocks"
        if not self.is_simulated:
            return
        if self.traffic is None:
            yield "no small shape reaches its kernels, so its traffic is not known"
            return
        moved, _, sector_use, _, write_use, conflicts = self.traffic
        if moved > MOST_TRAFFIC:
            yield f"moves {times(moved)} the least"
        use = write_use if self.case.is_lookup else sector_use
        if use < LEAST_SECTOR_USE:
            yield f"uses {percent(use)} of the sectors that it requests"
        if conflicts and conflicts > MOST_CONFLICTS:
            yield f"{conflicts:.2f} bank conflicts a request"


def examine(case, family, candidate=None):
    """With a matmul candidate, the case as that kernel runs it; None if it does not serve it."""
    with resources.choosing(None):
        usual, _ = resources.plan_of(case, "cuda:0")
    with resources.choosing(candidate), traffic.small_card():
        launches, scratch_bytes = resources.plan_of(case, "cuda:0")
        if candidate and launches[0].name == usual[0].name:
            return None
        twin = traffic.twin_of(case, launches, scratch_bytes)
        return Finding(
            case.name + " (tuned)" * bool(candidate),
            case,
            family.has_fixed_size,
            [resources.resources_of(launch) for launch in launches],
            scratch_bytes,
            twin,
            twin and traffic.traffic_of(twin),
        )


def examine_plan(case, family, card):
    """The case's kernels on a card, without their traffic."""
    with resources.choosing(None):
        launches, scratch_bytes = resources.plan_of(case, simulator.device(card.key))
    kernels = [resources.resources_of(launch, card) for launch in launches]
    name = f"{case.name} on the {card.key.upper()}"
    return Finding(name, case, family.has_fixed_size, kernels, scratch_bytes, None, None, False)
