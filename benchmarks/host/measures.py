"""Each function yields figures: what was measured, its seconds or its count, and its target."""

import threading
import time
import timeit
from functools import partial
from statistics import median
from unittest.mock import patch

import gpu_tensor as gt
from benchmarks.host.models import GPT2_HEADS, GPT2_POSITIONS, GPT2_VOCABULARY, GPT2_WIDTH, gpt2
from benchmarks.llama import LLAMA_1B, Decoder
from gpu_tensor.backends.cuda.codegen import binaries
from gpu_tensor.base import spec_of
from gpu_tensor.core.caching import forget_plans

F = gt.nn.functional
PROMPT_LENGTHS, NEW_TOKENS = (5, 9, 17, 30, 48, 77, 128, 200, 333, 512, 900), 64
LONGEST_CACHE_READ = 0.005  # seconds; a read takes one millisecond, and a compile forty or more
NEW_LENGTHS = range(100, 400)
DECODED_TOKENS = 256
CALLS, ROUNDS = 500, 41


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def wait_for_compilers():
    """They would slow down what is timed next."""
    for thread in threading.enumerate():
        if thread.name == "gpu_tensor-nvrtc":
            thread.join()


def first_use():
    """The kernel cache must be empty."""
    model, binary_path = gpt2(), binaries.binary_path
    waits, late_waits, passes = [], [], []

    def timed_binary_path(source, architecture):
        if threading.current_thread() is not threading.main_thread():  # it compiles ahead
            return binary_path(source, architecture)
        start = time.perf_counter()
        path = binary_path(source, architecture)
        waits.append(time.perf_counter() - start)
        if len(passes) > 1 and waits[-1] > LONGEST_CACHE_READ:
            late_waits.append(waits[-1])
        return path

    states = model.states
    model.states = lambda *arguments: passes.append(None) or states(*arguments)
    start = time.process_time()
    with patch.object(binaries, "binary_path", timed_binary_path):
        for length in PROMPT_LENGTHS:
            passes.clear()
            model.generate([0] * length, NEW_TOKENS)
    yield "GPT-2 on a cold cache: waiting for NVRTC", sum(waits), 4.0
    yield "The same: waits after a prompt's first token", len(late_waits), 0
    yield "The same: kernels used", len(waits), None
    yield "The same: processor time of all threads", time.process_time() - start, None


def _calls_on_length():
    """For each op, a function of a length that makes its operands and gives the call."""
    empty, width, depth = partial(gt.empty, device="cuda"), GPT2_WIDTH, GPT2_WIDTH // GPT2_HEADS
    weight, bias, table = empty(width, 3 * width), empty(3 * width), empty(GPT2_VOCABULARY, width)
    query, cache = empty(GPT2_HEADS, 1, depth), empty(GPT2_HEADS, GPT2_POSITIONS, depth)
    attend = F.scaled_dot_product_attention
    return {
        "add": lambda n: partial(gt.add, empty(n, width), empty(n, width)),
        "sum": lambda n: partial(gt.sum, empty(n, width), -1),
        "softmax": lambda n: partial(gt.softmax, empty(GPT2_HEADS, 1, n), -1),
        "embedding": lambda n: partial(F.embedding, empty(n, dtype=gt.int64), table),
        "addmm": lambda n: partial(gt.addmm, bias, empty(n, width), weight),
        "matmul, one query by the keys": lambda n: partial(gt.matmul, query, cache[:, :n].mT),
        "attention, one query": lambda n: partial(attend, query, cache[:, :n], cache[:, :n]),
        "layer_norm, which fuses seven ops": lambda n: partial(
            F.layer_norm, empty(n, width), (width,), bias[:width], bias[:width]
        ),
    }


def new_lengths():
    for name, call_on in _calls_on_length().items():
        for length in NEW_LENGTHS:  # compiles the kernels and fills the pools
            call_on(length)()
        wait_for_compilers()
        forget_plans()
        spec_of.cache_clear()  # else the results' specs would not be new
        calls = [call_on(length) for length in NEW_LENGTHS]
        yield f"A new length: {name}", median(map(seconds_of, calls)), 60e-6

    model, ids = gpt2(layers=6), gt.empty(1, dtype=gt.int64, device="cuda")
    cache = model.empty_cache(GPT2_POSITIONS)

    def token(position):
        return seconds_of(lambda: model.next_token(ids, cache, position))

    for name in "a new length", "a length seen before":
        yield f"A distilgpt2 token, at {name}", median(map(token, NEW_LENGTHS)), None


def decode_loop():
    empty = partial(gt.empty, dtype=gt.bfloat16, device="cuda")
    decoder = Decoder(gt, LLAMA_1B, DECODED_TOKENS, empty)
    replay = decoder.captured_step()
    for name, step, target in ("eager", decoder.step, None), ("replayed", replay, 100e-6):
        seconds = median(seconds_of(step) for _ in range(DECODED_TOKENS))
        yield f"A token of Llama-1B's shapes, {name}", seconds, target


def _median_call(timer):
    return median(timer.repeat(ROUNDS, CALLS)) / CALLS


def repeated_calls(driver):
    gt.cuda.synchronize()  # else calls are still written in the journal of those that can fault
    names, queries = {"gt": gt, "x": gt.empty(32, 32, device="cuda")}, 0
    for call in "gt.sum(x, -1)", "gt.softmax(x, -1)", "x @ x":
        timer = timeit.Timer(call, globals=names)  # as text, so that no wrapper is timed too
        timer.timeit(1)
        wait_for_compilers()
        before = driver.device_queries
        timer.timeit(1)
        queries = max(queries, driver.device_queries - before)
        yield f"A repeated call: `{call}`", _median_call(timer), 2.5e-6
    yield "The same: calls of `cudaGetDevice`", queries, 1


def bare_launch():
    """What the same call costs in CuPy alone. It also shows how fast the machine is."""
    import cupy  # only after the driver is in place

    source = 'extern "C" __global__ void nothing(float*, const float*) {}'
    path = str(binaries.binary_path(source, "sm_90"))
    kernel = cupy.RawModule(path=path).get_function("nothing")
    names = {"kernel": kernel, "empty": cupy.empty, "x": cupy.empty((32, 32), "f")}
    timer = timeit.Timer("kernel((1,), (32,), (empty(32, 'f'), x))", globals=names)
    yield "For scale: `cupy.empty` and a RawKernel call", _median_call(timer), None
