"""The thread pool that all primitives share, and the conditions that NumPy runs under."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import Context
from queue import SimpleQueue
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import blas

MAX_THREADS = 1024

# `quiet().run(function, ...)` hides floating-point warnings at a tenth of the cost of np.errstate.
_silenced = Context()
_silenced.run(np.seterr, all="ignore")
# With the default buffer, NumPy copies broadcast rows that are long enough to use in place.
_silenced.run(np.setbufsize, 1024)
quiet = _silenced.copy

_chosen_count: int | None = None


def get_num_threads() -> int:
    """How many threads an op may use on the CPU: by default, one for each core open to us."""
    if _chosen_count:
        return _chosen_count
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_num_threads(count: int, /) -> None:
    """Limits the threads of each op on the CPU, matmul included. Results do not depend on it."""
    global _chosen_count
    if isinstance(count, bool) or not isinstance(count, int | np.integer):
        raise RuntimeError(f"set_num_threads: expected an int, not {count!r}")
    if not 1 <= count <= MAX_THREADS:
        raise RuntimeError(f"set_num_threads: expected 1 to {MAX_THREADS} threads, not {count}")
    _chosen_count = int(count)


class _Job:
    """Numbered tasks. Each thread has a run of them, and then helps from the ends of the others.

    So from one op to the next a core meets the same part of a tensor, which its cache may hold.
    """

    def __init__(self, count: int, task: Callable[[int], Iterable[None]]) -> None:
        self.task = task
        shares = min(count, get_num_threads()) if count > 1 else 1
        self.runs = [
            deque(range(n * count // shares, (n + 1) * count // shares)) for n in range(shares)
        ]
        self.errors: dict[int, Exception] = {}
        self.is_over = False

    def work(self, share: int) -> None:
        for run in self.runs[share:] + self.runs[:share]:
            take = run.popleft if run is self.runs[share] else run.pop
            while run and not self.is_over:
                try:
                    number = take()
                except IndexError:  # another thread was sooner
                    break
                # After a failure the earlier tasks still run, so the first error is always found.
                if not self.errors or number < min(self.errors):
                    self._do(number)

    def _do(self, number: int) -> None:
        try:
            for _ in self.task(number):
                if self.is_over:
                    return
        except Exception as error:
            self.errors[number] = error


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.requests: SimpleQueue[tuple[_Job, int, threading.Lock]] = SimpleQueue()
        self.size = 0

    def serve(self) -> None:
        blas.hold_this_thread()
        while True:
            job, share, busy = self.requests.get()
            with busy:
                quiet().run(job.work, share)

    def grow(self, helpers: int) -> None:
        with self.lock:
            while self.size < helpers:
                try:
                    threading.Thread(target=self.serve, name="gpu_tensor", daemon=True).start()
                except RuntimeError:  # at exit, or at the system's limit: the caller does the work
                    break
                self.size += 1


_pool = _Pool()


def _forget_parent() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def run(count: int, task: Callable[[int], Iterable[None]]) -> None:
    """Runs tasks 0 to count - 1. A task yields between its steps, where Ctrl-C can stop it.

    The caller works too, and waits only for helpers that have begun, so a busy pool delays nobody.
    Once this returns or raises, no task is running.
    """
    blas.held(_share_out, _Job(count, task))


def _share_out(job: _Job) -> None:
    pool = _pool
    helpers = len(job.runs) - 1
    locks = [threading.Lock() for _ in range(helpers)]
    try:
        if pool.size < helpers:
            pool.grow(helpers)
        for share, busy in enumerate(locks[: pool.size], 1):
            pool.requests.put((job, share, busy))
        quiet().run(job.work, 0)
        _wait_for(locks)
    except BaseException:
        job.is_over = True
        _wait_for(locks)
        raise
    finally:
        job.is_over = True
        errors, job.errors = job.errors, {}
        del job.task  # an idle helper still holds the job, and must not keep tensors alive
    if errors:
        raise errors[min(errors)]


def alone(function: Callable[..., object], *arguments: Any) -> None:
    """Runs a function quietly on this thread, with BLAS held to it too."""
    blas.held(quiet().run, function, *arguments)


def _wait_for(locks: list[threading.Lock]) -> None:
    for busy in locks:
        with busy:
            pass
