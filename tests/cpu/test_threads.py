"""The pool: thread counts, errors, Ctrl-C, fork, several callers, and memory."""

import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import gpu_tensor as gt
from gpu_tensor.backends.cpu import blocks, threads

PATIENCE = 20  # seconds before a hang counts as a failure

OPS = {
    "sum": lambda x, index: x.sum(),
    "sum down": lambda x, index: x.sum(0),
    "var": lambda x, index: x.var(0),
    "argmax": lambda x, index: x.argmax(0),
    "logsumexp": lambda x, index: x.logsumexp((0, 1)),
    "softmax": lambda x, index: x.softmax(1),
    "softmax down": lambda x, index: x.softmax(0),
    "cumsum": lambda x, index: x.cumsum(0),
    "topk": lambda x, index: x.view(-1).topk(20).indices,
    "gram": lambda x, index: x.T @ x[:, :40],
    "skinny": lambda x, index: x @ x[:3].T,
    "gather": lambda x, index: x.gather(0, index),
    "map": lambda x, index: x.T.erf(),
}


def operands(rows, dtype=gt.float32):
    rng = np.random.default_rng(0)
    x = gt.from_numpy(rng.standard_normal((rows, 250), np.float32)).to(dtype)
    return x, gt.from_numpy(rng.integers(0, rows, x.shape, np.int32))


def child(code):
    command = [sys.executable, "-c", "import os, gpu_tensor as gt\n" + code]
    return subprocess.check_output(command, text=True, timeout=PATIENCE).split()


@pytest.mark.parametrize("name", OPS)
def test_results_do_not_depend_on_the_calling_thread_or_any_thread_count(name):
    arguments, results = operands(9000), set()
    for count in (1, 2, 5):
        threads.set_num_threads(count)
        with threadpoolctl.threadpool_limits(count):
            results.add(OPS[name](*arguments).numpy().tobytes())
    with ThreadPoolExecutor(1) as worker:
        results.add(worker.submit(OPS[name], *arguments).result().numpy().tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", [gt.float32, gt.bfloat16])
@pytest.mark.parametrize("name", OPS)
def test_temporaries_are_bounded_by_the_block(small_blocks, monkeypatch, name, dtype):
    monkeypatch.setattr(blocks, "BLOCK", 1 << 13)
    threads.set_num_threads(1)
    x, index = operands(4000, dtype)
    OPS[name](x, index)  # plans and imports
    tracemalloc.start()
    try:
        result = OPS[name](x, index)
        extra = tracemalloc.get_traced_memory()[1] - result.numel() * result.element_size()
    finally:
        tracemalloc.stop()
    assert extra < 96 * blocks.BLOCK < x.numel()


def test_callers_on_several_threads_get_their_own_results(small_blocks):
    arguments = operands(100)
    expected = {name: op(*arguments) for name, op in OPS.items()}
    with ThreadPoolExecutor(4) as callers:
        results = callers.map(lambda name: (name, OPS[name](*arguments)), list(OPS) * 3)
        assert all(result.equal(expected[name]) for name, result in results)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_as_many_threads_work_as_were_asked_for(count):
    threads.set_num_threads(count)
    meeting, seen = threading.Barrier(count, timeout=PATIENCE), set()

    def task(number):
        seen.add(threading.get_ident())
        meeting.wait()
        yield

    threads.run(3 * count, task)
    assert len(seen) == count == threads.get_num_threads()


@pytest.mark.parametrize("count", [0, -1, 10**6, 2.0, True, "2"])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(RuntimeError, match="set_num_threads"):
        threads.set_num_threads(count)
    assert threads.get_num_threads() == 3


def test_each_thread_starts_on_its_own_run_of_tasks():
    meeting, firsts, done = threading.Barrier(3, timeout=PATIENCE), {}, []

    def task(number):
        if firsts.setdefault(threading.get_ident(), number) == number:
            meeting.wait()
        done.append(number)
        yield

    threads.run(30, task)
    assert firsts[threading.get_ident()] == 0
    assert sorted(firsts.values()) == [0, 10, 20]
    assert sorted(done) == list(range(30))


@pytest.mark.parametrize(("rows", "is_shared"), [(3, False), (7, True)])
def test_light_work_on_a_few_blocks_stays_on_one_thread(small_blocks, monkeypatch, rows, is_shared):
    x, jobs, run = gt.ones(rows * blocks.BLOCK // 8, 8), [], threads.run
    monkeypatch.setattr(threads, "run", lambda count, task: (jobs.append(count), run(count, task)))
    sums, differences = x.sum(1), x - x[0]
    assert len(jobs) == 2 * is_shared
    assert (sums == 8).all()
    assert not differences.any()


def test_the_earliest_error_is_raised():
    later_has_failed = threading.Event()

    def task(number):
        if number == 0:
            later_has_failed.wait(PATIENCE)
        later_has_failed.set()
        raise ValueError(number)

    with pytest.raises(ValueError, match=r"^0$"):
        threads.run(100, task)


def test_ctrl_c_stops_every_helper_before_it_is_raised():
    meeting, caller, running = threading.Barrier(3, timeout=PATIENCE), threading.get_ident(), set()

    def task(number):
        running.add(number)
        try:
            meeting.wait()
            while threading.get_ident() != caller:
                yield
            raise KeyboardInterrupt
        finally:
            running.remove(number)

    with pytest.raises(KeyboardInterrupt):
        threads.run(3, task)
    assert not running
    assert gt.ones(1 << 21).sum().item() == 1 << 21


def test_an_idle_pool_keeps_no_tensor_alive():
    x = gt.ones(1 << 21)
    x.exp_()
    memory = weakref.ref(x._storage)
    del x
    assert memory() is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and CPU affinity")
def test_affinity_fork_and_exit():
    code = """
import atexit, threading, warnings
warnings.simplefilter("ignore")
gt.set_default_device("cpu")
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
x = gt.ones(1500, 1500)
print(gt.get_num_threads(), x.sum().item(), threading.active_count(), flush=True)
gt.set_num_threads(2)
x.sum()
if os.fork() == 0:
    print((x[:99] @ x).max().item(), threading.active_count(), flush=True)
    os._exit(0)
os.wait()
atexit.register(lambda: (gt.set_num_threads(3), print(x.exp().log().round().sum().item())))
"""
    assert child(code) == ["1", "2250000.0", "1", "1500.0", "2", "2250000.0"]
