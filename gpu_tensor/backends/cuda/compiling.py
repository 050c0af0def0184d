"""Compiles side by side: a plan's later launches, and what a language model would need next."""

from collections.abc import Sequence
from functools import lru_cache

from gpu_tensor.backends.cuda.codegen.binaries import compile_ahead
from gpu_tensor.backends.cuda.codegen.plan import Argument, Gpu, Launch, Plan
from gpu_tensor.backends.cuda.codegen.source import Entry, architecture_of, entry_of
from gpu_tensor.backends.cuda.planners import plan as plan_of
from gpu_tensor.backends.cuda.planners.decoding import on_a_longer_prompt, on_one_token
from gpu_tensor.core.primitives import Matmul, Primitive

_seen: set[tuple[object, ...]] = set()


def start_compiling(work: Primitive, plan: Plan, arguments: Sequence[Argument], gpu: Gpu) -> None:
    """Call it before loading the plan's kernels. It does nothing unless they are new."""
    key: tuple[object, ...] = (gpu.capability,)
    for step in plan:
        key += (step.call.text if isinstance(step, Launch) else step.name,)
    if isinstance(work, Matmul):  # weights that share a tiled kernel may not share a GEMV
        for size in work.tensors[1].shape[-2:]:
            key += (size.bit_length(),)
    if key in _seen:
        return
    _seen.add(key)
    guesses = [*on_one_token(work)]
    if all(isinstance(step, Launch) for step in plan):  # else cuBLAS takes more rows too
        guesses += on_a_longer_prompt(work)
    for steps in plan[1:], *[plan_of(guess, arguments, gpu) for guess in guesses]:
        compile_launches(steps, gpu)


def compile_launches(plan: Plan, gpu: Gpu) -> None:
    """On other threads."""
    for step in plan:
        if isinstance(step, Launch):
            _compile_once(entry_of(step), architecture_of(step, gpu))


@lru_cache(4096)
def _compile_once(entry: Entry, architecture: str) -> None:
    compile_ahead(entry.source, architecture)
