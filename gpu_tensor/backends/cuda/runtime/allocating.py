"""Makes the storages of new tensors: small ones from the free lists, and others from the pools."""

from collections.abc import Callable
from typing import Any

from gpu_tensor.backends.cuda.runtime import cupy_api
from gpu_tensor.backends.cuda.runtime.damage import Damage
from gpu_tensor.backends.cuda.runtime.free_lists import Block, Lease
from gpu_tensor.backends.cuda.runtime.pools import LISTED_BELOW, ROUNDING, Pools
from gpu_tensor.backends.cuda.runtime.streams import Storage

MOST_LISTED_BYTES = 8 << 20  # lists that hold more are emptied before a tensor grows the pool


def storage_allocator(nbytes: int, pools: Pools) -> Callable[[], tuple[Storage, int]]:
    """A function that gives a storage for work on the current stream, and its address."""
    index, free_lists = pools.index, pools.free_lists
    is_listed, size = 0 < nbytes < LISTED_BELOW, -(-nbytes // ROUNDING) * ROUNDING

    def allocate() -> tuple[Storage, int]:
        storage = Storage()
        storage.stream = stream = cupy_api.current_stream(index)  # it refuses a forked process
        storage.nbytes = nbytes
        storage.damage = Damage()
        if is_listed:
            memory = free_lists.take(size, stream.ptr) or _new_block(nbytes, stream.ptr, pools)
            storage.memory, storage.pointer = memory, memory.pointer
            storage.lease = lease = Lease(storage, free_lists.end_lease)
            lease.block = memory
        else:
            storage.memory = memory = _from_pool(nbytes, pools)
            storage.pointer = cupy_api.as_pointer(memory.ptr)
        return storage, memory.ptr

    return allocate


def _new_block(nbytes: int, handle: int, pools: Pools) -> Block:
    if pools.free_lists.nbytes > MOST_LISTED_BYTES:
        pools.free_lists.clear()
    # Only the pool tells the threads' default streams apart, so their blocks must go back to it.
    is_per_thread = handle == cupy_api.PER_THREAD_STREAM
    memory = _from_pool(nbytes, pools)
    return Block(memory, cupy_api.as_pointer(memory.ptr), None if is_per_thread else handle)


def _from_pool(nbytes: int, pools: Pools) -> Any:
    if cupy_api.has_several_gpus and cupy_api.current_device() != pools.index:
        with cupy_api.selected(pools.index):
            return pools.allocate(nbytes)
    return pools.allocate(nbytes)
