"""GPU memory, and the order between the streams that use it.

A storage that only one stream has touched needs nothing: that stream's work is in order, and the
pool gives freed memory only to the stream that allocated it. When a second stream comes, the
storage gets a `Sharing`, which makes each use wait for the uses that it conflicts with.
"""

import threading
import weakref
from collections.abc import Collection
from typing import Any

from gpu_tensor.backends.cuda.runtime import cupy_api
from gpu_tensor.backends.cuda.runtime.damage import Damage
from gpu_tensor.backends.cuda.runtime.free_lists import Lease

_lock = threading.RLock()
_groups: "weakref.WeakSet[StorageGroup]" = weakref.WeakSet()


class Storage:
    __slots__ = (
        "memory",
        "pointer",
        "nbytes",
        "stream",
        "sharing",
        "damage",
        "lease",
        "__weakref__",
    )
    memory: Any  # its address is `.ptr`
    pointer: Any  # that address as a launch takes it; only if the memory is ours
    nbytes: int  # as asked for; the pool rounds that up
    stream: Any  # the only stream to have used it, or None once `sharing` is set
    sharing: "Sharing"
    damage: Damage
    lease: Lease  # only if it is small, and ours


class Sharing:
    """The streams that may be using a storage."""

    def __init__(self, storage: Storage, index: int, stream: Any) -> None:
        # Not __del__: in a cycle, the collector could destroy the streams before that ran.
        weakref.finalize(storage, self._before_free, index).atexit = False
        self._id = id(storage)
        self._home = self._writer = stream
        self._users = {stream}  # since the last write, which all of them have waited for
        self.is_writable = True
        self.has_unknown_users = False

    def admit(self, stream: Any, writes: bool) -> None:
        """Orders the next work on `stream`, whose GPU must be current."""
        with _lock:
            if writes:
                for user in self._users - {stream}:
                    cupy_api.order(user.ptr, stream.ptr)
                    self._tell_groups()
                self._writer, self._users = stream, {stream}
            elif stream not in self._users:
                cupy_api.order(self._writer.ptr, stream.ptr)
                self._users.add(stream)
                self._tell_groups()

    def _tell_groups(self) -> None:
        for group in _groups:
            group.note_moved(self._id)

    def _release(self) -> None:
        if self.has_unknown_users:
            cupy_api.wait_for_device()
        else:
            self.admit(self._home, writes=True)

    def _before_free(self, index: int) -> None:
        if not cupy_api.is_forked:
            with cupy_api.selected(index):
                self._release()


class _Borrowing(Sharing):
    """Another library's memory, which that library may reuse on any stream once it is let go."""

    def _release(self) -> None:
        for user in self._users:
            user.synchronize()
        if self.has_unknown_users:
            cupy_api.wait_for_device()


def sharing_of(storage: Storage, index: int) -> Sharing:
    with _lock:
        if storage.stream is not None:
            storage.sharing = Sharing(storage, index, storage.stream)
            storage.stream = None
    return storage.sharing


class StorageGroup:
    """The storages of a graph, which are ordered at a cost that does not grow with their number.

    They count as used by one stream, their home, and only those that another has used since are
    admitted to it again. A use of the group on another stream falls between two points of the
    home's work; but the second such use in a row makes that stream the home.
    """

    def __init__(self, written: Collection[Storage], read: Collection[Storage], index: int) -> None:
        self._index = index
        self._uses = {id(each): (each, each in written) for each in (*written, *read)}
        self._moved: set[int] = set()
        self._home: Any = None
        self._latest: Any = None  # the stream of the last use
        with _lock:
            _groups.add(self)

    def note_moved(self, storage_id: int) -> None:
        if storage_id in self._uses:
            self._moved.add(storage_id)

    def admit(self, stream: Any) -> None:
        """Orders the next work on `stream`, whose GPU must be current. `release` must follow it."""
        with _lock:
            if stream is not self._home and (self._home is None or stream is self._latest):
                self._moved.update(self._uses)
                self._home = stream
            self._latest = stream
            for storage, writes in map(self._uses.__getitem__, self._moved.copy()):
                if storage.stream is not self._home:
                    sharing_of(storage, self._index).admit(self._home, writes)
            self._moved.clear()
        if stream is not self._home:
            cupy_api.order(self._home.ptr, stream.ptr)

    def release(self, stream: Any) -> None:
        if stream is not self._home:
            cupy_api.order(stream.ptr, self._home.ptr)


def borrowed(memory: Any, index: int, is_writable: bool) -> Storage:
    """A storage for another library's memory, which is ready on the current stream."""
    storage = Storage()
    storage.memory, storage.stream, storage.damage = memory, None, Damage()
    storage.nbytes = memory.nbytes
    storage.sharing = _Borrowing(storage, index, cupy_api.current_stream(index))
    storage.sharing.is_writable = is_writable
    return storage
