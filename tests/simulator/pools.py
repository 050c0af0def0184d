"""Tells the engine which bytes of a pool's blocks are in use, so that bounds hold to the byte."""

import sys

import cupy

from gpu_tensor.backends.cuda.runtime import cupy_api
from gpu_tensor.backends.cuda.runtime.free_lists import Lease

from .driver import devices, memory, streams

# A pool puts allocations side by side, and hands freed addresses out again. Either can hide a stray
# access, so with this off each allocation gets a new block, between two gaps.
reuses_blocks = True


class _Hook(cupy.cuda.MemoryHook):
    """It ignores `device_id`, which is that of the device that was current at a pool's start."""

    name = "simulator"

    def malloc_preprocess(self, **_):
        if not reuses_blocks:
            cupy_api.pools_of(devices.current_device()).release_unused()

    def alloc_postprocess(self, mem_ptr, mem_size, **_):
        if mem_ptr:
            memory.release(mem_ptr, mem_size)

    def malloc_postprocess(self, size, mem_ptr, **_):
        if mem_ptr:
            queue = streams.queue_of(cupy.cuda.get_current_stream().ptr, devices.current_device)
            memory.claim(mem_ptr, size, queue.device, queue)

    def free_preprocess(self, mem_ptr, mem_size, is_finalizing=sys.is_finalizing, **_):
        if not is_finalizing():  # when the modules may be gone
            memory.release(mem_ptr, mem_size)


def watched_lease(storage, end_lease):
    """CuPy's hooks do not see a block go to the free lists, or come back from them."""
    block, free = storage.memory, _Hook().free_preprocess
    if block.handle is not None:  # its home, so that reuse on another stream is a race
        queue = streams.queue_of(block.handle, lambda: block.memory.device_id)
        memory.claim(block.ptr, storage.nbytes, queue.device, queue)

    def end(lease):
        free(block.ptr, block.size)
        end_lease(lease)

    return Lease(storage, end if reuses_blocks else None)


def watch_this_thread():
    """CuPy keeps its hooks for each thread."""
    _Hook().__enter__()
