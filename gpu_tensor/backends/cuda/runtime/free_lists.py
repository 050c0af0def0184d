"""The blocks of freed small tensors, kept by size for the next ones.

They stand in front of CuPy's pool, which asks for the current GPU and searches its blocks at every
call. Nothing here takes a lock: a block has one owner because `list.pop` is atomic. Threads switch
after calls, so none may come between a change to the lists and that to their count of bytes.
"""

import weakref
from collections import defaultdict
from typing import Any


class Block:
    """Memory from a pool, which gets it back when this object goes."""

    __slots__ = ("memory", "ptr", "pointer", "size", "handle")

    def __init__(self, memory: Any, pointer: Any, handle: int | None) -> None:
        self.memory, self.ptr, self.size = memory, memory.ptr, memory.mem.size
        self.pointer = pointer  # the address as a launch takes it
        # Of the only stream that may reuse it. The stream itself must be free to go: the pools
        # cache memory by handle, and a later stream that gets the handle inherits that memory.
        self.handle = handle


class Lease(weakref.ref[Any]):
    """A storage's weak reference to itself, whose callback is `FreeLists.end_lease`.

    A `__del__` would run Python code at every free, and a Ctrl-C that landed there would be lost.
    Callbacks run newest first, so a `Sharing` has ordered its streams by then. In a garbage cycle
    the callback is not run, and the block goes straight to the pool.
    """

    __slots__ = ("block",)
    block: Block


class FreeLists:
    """Those of one GPU. Its pool counts their blocks as in use."""

    __slots__ = ("end_lease", "nbytes", "bytes_over_peak", "_ended", "_by_size")

    def __init__(self) -> None:
        self._ended: list[Lease] = []  # their blocks are not listed yet
        self._by_size: defaultdict[int, list[Block]] = defaultdict(list)
        self.end_lease = self._ended.append
        self.nbytes = 0  # of the listed blocks
        self.bytes_over_peak = 0  # the pools' last count, less the most that tensors have had

    def take(self, size: int, handle: int) -> Block | None:
        """A block for work on the stream with this handle, or None if the pool must be asked."""
        try:
            while self._ended:
                block = self._ended.pop().block
                if block.size == size and block.handle == handle:
                    return block
                self.nbytes += block.size
                self._by_size[block.size].append(block)
            if not (blocks := self._by_size[size]):
                return None
            self.nbytes -= size  # before the call, since Ctrl-C can land after it
            block = blocks.pop()
        except IndexError:  # another thread took the last one
            return None
        # A block that is dropped goes to the pool, which keeps it for its stream and finds peaks.
        may_be_a_peak = self.nbytes < self.bytes_over_peak
        return None if may_be_a_peak or block.handle != handle else block

    def list_ended(self) -> None:
        self.take(0, 0)  # no block fits, so all are listed

    def clear(self) -> None:
        self._ended.clear()
        self.nbytes = 0
        self._by_size.clear()
