"""Settings of the process that keep accidents of the operating system out of a CPU comparison."""

import ctypes
import os
import platform
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
HAS_GLIBC = platform.libc_ver()[0] == "glibc"

torch_cores = nullcontext  # the context in which PyTorch is timed


@contextmanager
def _on_cores(cores):
    usual = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, usual)


def _keep_freed_memory():
    """As `MALLOC_MMAP_MAX_=0` and an endless `MALLOC_TRIM_THRESHOLD_` do, so no page faults."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)


def _bind_torch_threads():
    """Linux may wake two of its spinning threads on one core, which adds milliseconds to each op.

    OpenMP also binds the thread that loads it, and our threads would inherit that. So the main
    thread is bound only while PyTorch is timed.
    """
    global torch_cores
    os.environ.update(OMP_PLACES="cores", OMP_PROC_BIND="spread")
    with _on_cores(os.sched_getaffinity(0)), suppress(ImportError):
        import torch

        torch.ones(1 << 20).sum()  # starts the threads
        torch_cores = partial(_on_cores, os.sched_getaffinity(0))


def apply(device, peers):
    """Call it before PyTorch is imported. Says whether this system has the settings."""
    if HAS_GLIBC:
        _keep_freed_memory()
        if device == "cpu" and "torch" in peers:
            _bind_torch_threads()
    return HAS_GLIBC
