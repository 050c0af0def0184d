"""How many kernels a language model needs, and when. Nothing is compiled or run."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest

import gpu_tensor as gt
from benchmarks.host.measures import PROMPT_LENGTHS
from benchmarks.host.models import GPT2_POSITIONS, gpt2
from benchmarks.stubbed import stubbed_launches
from gpu_tensor.backends.cuda import compiling, prepared
from gpu_tensor.backends.cuda.codegen.source import entry_of
from gpu_tensor.backends.cuda.libraries.cublas import Cublas


@contextmanager
def compiling_nothing():
    """Yields the log of launches, and the entries that would have been compiled ahead."""
    started = set()
    with stubbed_launches() as log, pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "_seen", set())
        patch.setattr(compiling, "_compile_once", lambda entry, _: started.add(entry))
        patch.setattr(prepared, "start_compiling", compiling.start_compiling)
        yield log, started


def generation(model, length):
    """Yields after each token, of a sample of those that follow a prompt."""
    cache = model.empty_cache(GPT2_POSITIONS)
    text = gt.empty(GPT2_POSITIONS + 1, dtype=gt.int64, device="cuda")
    for start, end in (0, length), *((n, n + 1) for n in range(length, GPT2_POSITIONS, 37)):
        text[end : end + 1] = model.next_token(text[start:end], cache, start)
        yield


@pytest.mark.parametrize("length", [1, 2, 5, 17, 128, 900])
def test_generation_needs_no_kernel_that_its_prompt_has_not_started(length):
    with compiling_nothing() as (log, started):
        tokens = generation(gpt2(layers=1), length)
        next(tokens)
        by_the_prompt = started | set(map(entry_of, log.launches))
        list(tokens)
    assert not {each.name for each in log.launches if entry_of(each) not in by_the_prompt}


def test_prompts_of_many_lengths_share_their_kernels():
    with stubbed_launches() as log:
        model = gpt2(layers=1)
        for length in PROMPT_LENGTHS:
            list(generation(model, length))
    assert len(set(map(entry_of, log.launches))) <= 24


@pytest.mark.parametrize("shape", [(5,), (1, 3)])
def test_a_short_prompt_starts_the_kernel_of_a_longer_one(shape):
    with compiling_nothing() as (log, started):
        weight = gt.empty(3072, 768, device="cuda")
        gt.nn.functional.linear(gt.empty(*shape, 768, device="cuda"), weight)
        by_the_prompt, log.launches = set(started), []
        gt.nn.functional.linear(gt.empty(12, 768, device="cuda"), weight)
    assert set() < set(map(entry_of, log.launches)) <= by_the_prompt


def test_a_prompt_on_small_tiles_starts_the_large_ones():
    with compiling_nothing() as (log, started):
        model = gpt2(layers=1)
        next(generation(model, 20))
        used, by_the_prompt = set(map(entry_of, log.launches)), set(started)
        next(generation(model, 300))
    new = {entry_of(each) for each in log.launches if each.name.startswith("matmul")} - used
    assert set() < new <= by_the_prompt


@pytest.mark.parametrize(("rows", "is_ours"), [(20, True), (400, False)])
def test_a_guess_neither_asks_cublas_nor_compiles_what_it_will_take(monkeypatch, rows, is_ours):
    asked, prepared = [], SimpleNamespace(workspace_bytes=0, queue=None)
    monkeypatch.setattr(Cublas, "prepare", lambda _, gemm: asked.append(gemm) or prepared)
    gt.backends.cuda.preferred_blas_library("default")
    empty = partial(gt.empty, dtype=gt.float16, device="cuda")
    with compiling_nothing() as (_, started):
        gt.nn.functional.linear(empty(rows, 1024), empty(1024, 1024))
    assert (not asked) == is_ours
    assert any("matmul_mma.cu" in each.files for each in started) == is_ours
