"""Runs the CUDA path with nothing compiled, allocated or launched."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import gpu_tensor as gt
from gpu_tensor.backends.cuda.codegen.plan import Launch
from gpu_tensor.core.caching import forget_plans

SPACING = 1 << 40  # of the addresses given out, which are never touched but must not overlap


def empty_operands(case, device):
    pairs = zip(case.operand_axes, case.operand_dtypes, strict=True)
    return [gt.empty(case.shape(a), dtype=getattr(gt, dtype), device=device) for a, dtype in pairs]


class IdleFunction:
    def __call__(self, *arguments):
        pass

    linear_launch = __call__


@contextmanager
def stubbed_launches():
    """Yields a log of the `launches` that are planned and the sizes of the `allocations`."""
    from gpu_tensor.backends.cuda import prepared  # it imports CuPy
    from gpu_tensor.backends.cuda.runtime import allocating, clusters, cupy_api, free_lists

    log, runner_of = SimpleNamespace(launches=[], allocations=[]), prepared.runner_of

    def allocate(pools, nbytes):
        log.allocations.append(nbytes)
        return SimpleNamespace(ptr=len(log.allocations) * SPACING, mem=SimpleNamespace(size=nbytes))

    def recording_runner_of(launches, *others):
        log.launches += launches
        return runner_of([each for each in launches if isinstance(each, Launch)], *others)

    stubs = {"load_kernel": lambda *arguments: None, "launcher": lambda *_: IdleFunction()}
    forget_plans()
    try:
        with (
            patch.multiple(cupy_api, **stubs),
            patch.object(prepared, "start_compiling"),
            patch.object(cupy_api.Pools, "allocate", allocate),
            # Made-up blocks must not be kept for real tensors, nor real ones go unlogged.
            patch.object(allocating, "Lease", lambda storage, end: free_lists.Lease(storage)),
            patch.object(free_lists.FreeLists, "take", lambda *arguments: None),
            patch.object(prepared, "runner_of", recording_runner_of),
            patch.object(clusters, "resident_grid", lambda launch, _: launch.grid),
        ):
            yield log
    finally:
        forget_plans()
