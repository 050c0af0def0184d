"""GPU memory, cached in one of CuPy's pools for each class of sizes.

A pool serves a request by cutting it from any larger free block, which then cannot go back to the
driver. In a single pool, one scalar could so hold on to gigabytes.
"""

import gc
from bisect import bisect
from typing import Any

import cupy
from numpy.lib import NumpyVersion

from gpu_tensor.backends.cuda.runtime.free_lists import FreeLists
from gpu_tensor.core.errors import OutOfMemoryError

# Where each class of sizes ends. Larger tensors share CuPy's default pool with its own arrays.
SIZE_CLASSES = (1 << 20, 16 << 20, 256 << 20)
_SMALL = SIZE_CLASSES[0]
ROUNDING = 512  # a pool's blocks are multiples of this

# CuPy 14.0 walks all its blocks to count them, so there the peak is kept to within one part in 64.
_is_counting_slow = NumpyVersion(cupy.__version__) < "14.1.0"
_PEAK_PRECISION = 64
# Smaller tensors use the free lists, which need a count after every allocation from a pool.
LISTED_BELOW = 0 if _is_counting_slow else _SMALL

_memory = cupy.cuda.memory


class Pools:
    """The memory of one GPU, which must be current in every call."""

    def __init__(self, index: int) -> None:
        self.index = index
        # Not `cupy.cuda.alloc`: after `set_allocator`, reuse might no longer follow the streams.
        self._default = cupy.get_default_memory_pool()
        own = [_memory.SingleDeviceMemoryPool(self._reserve) for _ in SIZE_CLASSES]
        for pool in own:
            pool.set_limit(size=0)  # the default pool's limit holds for them all
        self._small = own[0]
        self._all = (*own, self._default)
        self._mallocs = (*(pool.malloc for pool in own), self._malloc_large)
        self.free_lists = FreeLists()
        self.peak_bytes = 0  # the most in use
        self.peak_reserved_bytes = 0  # the most before a release
        self._uncounted_bytes = 0
        self._default_bytes = 0  # in use when last counted; counting them asks for the current GPU
        self._larger_bytes = 0  # likewise, in all pools but the smallest

    def allocate(self, nbytes: int) -> Any:
        """A block for work on the current stream; its address is `.ptr`."""
        size_class = 0 if nbytes < _SMALL else bisect(SIZE_CLASSES, nbytes)
        malloc = self._mallocs[size_class]
        try:
            block = malloc(nbytes)
        except _memory.OutOfMemoryError:
            block = None
        if block is None:
            block = self._retry(malloc, nbytes)
        if _is_counting_slow:
            self._uncounted_bytes += nbytes + ROUNDING
            if self._uncounted_bytes < self.peak_bytes // _PEAK_PRECISION:
                return block
            self._uncounted_bytes = 0
        if size_class or _is_counting_slow:  # else the larger pools have not grown
            _, medium, large, _ = self._all  # sum() would double the cost
            self._larger_bytes = medium.used_bytes() + large.used_bytes() + self._default_bytes
        counted, free_lists = self._small.used_bytes() + self._larger_bytes, self.free_lists
        if counted - free_lists.nbytes > self.peak_bytes:
            self._count_larger()
            free_lists.list_ended()
            # In this order, since another thread may empty the lists as soon as a call returns.
            listed, counted = free_lists.nbytes, self._small.used_bytes() + self._larger_bytes
            self.peak_bytes = max(self.peak_bytes, counted - listed)
        free_lists.bytes_over_peak = counted - self.peak_bytes
        return block

    def used_bytes(self) -> int:
        self.free_lists.clear()
        self._count_larger()
        return int(self._small.used_bytes() + self._larger_bytes)

    def _count_larger(self) -> None:
        self._default_bytes = self._default.used_bytes()
        _, medium, large, _ = self._all
        self._larger_bytes = medium.used_bytes() + large.used_bytes() + self._default_bytes

    def reserved_bytes(self) -> int:
        return sum(pool.total_bytes() for pool in self._all)

    def device_bytes(self) -> int:
        return int(cupy.cuda.runtime.memGetInfo()[1])

    def release_unused(self) -> None:
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.reserved_bytes())
        self.free_lists.clear()
        for pool in self._all:
            pool.free_all_blocks()

    def _retry(self, malloc: Any, nbytes: int) -> Any:
        """A pool that runs out gives back only its own free blocks."""
        gc.collect()
        self.release_unused()
        try:
            return malloc(nbytes)
        except _memory.OutOfMemoryError:
            pass  # leaving this clause frees a block that went over the limit
        self.release_unused()
        free, total = cupy.cuda.runtime.memGetInfo()
        limit = self._default.get_limit()
        raise OutOfMemoryError(
            f"cuda:{self.index} is out of memory: {nbytes:,} bytes were needed; "
            f"{self.used_bytes():,} are in use and {self.reserved_bytes():,} are reserved here"
            f"{f', of a limit of {limit:,}' if limit else ''}, and {free:,} of {total:,} are free"
        )

    def _reserve(self, nbytes: int) -> Any:
        """A new block for one of our pools, which already counts it."""
        self._check_limit(nbytes)
        return _memory.MemoryPointer(_memory.Memory(nbytes), 0)

    def _malloc_large(self, nbytes: int) -> Any:
        block = self._default.malloc(nbytes)
        self._check_limit(nbytes)
        self._default_bytes = self._default.used_bytes()
        return block

    def _check_limit(self, nbytes: int) -> None:
        limit = self._default.get_limit()
        if limit and self.reserved_bytes() > limit:
            raise _memory.OutOfMemoryError(nbytes, self.reserved_bytes() - nbytes, limit)
