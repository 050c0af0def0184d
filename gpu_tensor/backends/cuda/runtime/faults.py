"""Raises on the host what kernels found wrong in their data, without making them wait.

A call that can fault gets a flag of its own in mapped host memory. From then on, calls are written
in a journal. Once their kernels have finished they are retired: dropped if no flag is set and
nothing is damaged, and else followed in order, to find the bytes that depend on a failure.
A graph's replay is one entry, with a copy of the flags of all its calls.

The main thread waits only when a value leaves the library. Other threads wait after each call that
can fault: in a pool, a late error could reach the next task and miss the guilty one.
"""

import atexit
import ctypes
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, cast

from gpu_tensor.backends.cuda.runtime import cupy_api
from gpu_tensor.backends.cuda.runtime.damage import Damage, Failure, damaged
from gpu_tensor.backends.cuda.runtime.execution import Runner
from gpu_tensor.backends.cuda.runtime.failures import Failures, Footprint, GraphFootprint
from gpu_tensor.backends.cuda.runtime.flags import Flag, IdleFlags, ReplayFlags
from gpu_tensor.base import Tensor

CALLS_PER_POLL = 256
_MAIN_THREAD = threading.main_thread().ident

# A call's footprint, its arguments, its tensors' damages, its flag if it has one, and its stream.
# A plain tuple takes a fifth of the time that a named one does.
_OneCall = tuple[Footprint, list[Any], list[Damage], Flag | None, Any]
_Replay = tuple[GraphFootprint, None, list[Damage], ReplayFlags | None, Any]
_Call = _OneCall | _Replay


def _streams_with_flags(calls: list[_Call]) -> set[Any]:
    streams = {stream for _, _, _, flag, stream in calls if flag is not None}
    handles = (stream.ptr for stream in streams)
    if threading.get_ident() != _MAIN_THREAD and cupy_api.PER_THREAD_STREAM in handles:
        cupy_api.wait_for_device()  # this thread cannot name the main thread's stream
    return streams


def _raise_first(errors: list[Exception]) -> NoReturn:
    for message in dict.fromkeys(map(str, errors[1:])):
        errors[0].add_note(f"A later op failed too: {message}")
    raise errors[0]


class Faults:
    """The journal of one GPU, which must be current."""

    def __init__(self, index: int) -> None:
        self._index = index
        self.journal: list[_Call] = []  # any thread appends; only the holder of the lock removes
        self._retired = 0  # calls that have left it
        self._checkpoints: deque[tuple[int, list[Any]]] = deque()  # calls, and events after them
        self._next_poll = CALLS_PER_POLL
        self._idle = IdleFlags()
        self._failures = Failures()
        self._lock = threading.RLock()
        atexit.register(self._print_unraised)

    # ---- Making calls

    def run(
        self,
        runner: Runner,
        footprint: Footprint,
        values: list[Any],
        damages: list[Damage],
        stream: Any,
    ) -> Any:
        """Makes a call and writes it down. A flag's address is passed after the values."""
        # Ctrl-C lands at calls, so none may come between the launches and their entry.
        flag, waits = None, False
        if runner.can_fault:
            waits = threading.get_ident() != _MAIN_THREAD
            try:
                flag = self._idle.single.pop()
            except IndexError:
                flag = self._idle.new_single()
            values.append(ctypes.addressof(flag))
        try:
            outcome = runner.queue(values, stream)
        except BaseException:  # any of its launches may have been made
            self.journal.append((footprint.unsure(), values, damages, flag, stream))
            raise
        if waits:
            self._finish_now((footprint, values, damages, flag, stream))
        else:
            self.journal.append((footprint, values, damages, flag, stream))
        if len(self.journal) >= self._next_poll:
            self._poll()
        return outcome

    def _finish_now(self, call: _OneCall) -> None:
        footprint, values, damages, flag, stream = call
        assert flag is not None
        stream.synchronize()
        if flag.code:
            with self._lock:  # so that the main thread cannot take this error for its own
                self.journal.append(call)
                self._settle()
                self._failures.check(damages[0], values[0], footprint.tensors[0][1])
            return
        self._idle.single.append(flag)
        if self.journal or damaged:
            self.journal.append((footprint, values, damages, None, stream))

    def replay(
        self, queue: Callable[[int, Any], None], footprint: GraphFootprint, stream: Any
    ) -> None:
        """Queues a graph and writes that down. `queue` takes where its flags go, and the stream."""
        flags = self._idle.for_replay(footprint.flags) if footprint.flags else None
        damages, waits = footprint.damages, threading.get_ident() != _MAIN_THREAD
        try:
            queue(flags.address if flags else 0, stream)
        except BaseException:
            self.journal.append((footprint.unsure(), None, damages, flags, stream))
            raise
        if flags and waits:
            stream.synchronize()
            if flags.code:
                with self._lock:  # as in `_finish_now`
                    self.journal.append((footprint, None, damages, flags, stream))
                    self._settle()
                    _raise_first(self._failures.take(flags.failures))
            self._idle.give_back([flags])
            flags = None
        if flags or self.journal or damaged:
            self.journal.append((footprint, None, damages, flags, stream))
            if len(self.journal) >= self._next_poll:
                self._poll()

    # ---- Retiring them

    def _poll(self) -> None:
        """Retires what has finished, and sets events after the rest. Never waits."""
        with self._lock:
            checkpoints = self._checkpoints
            start = checkpoints[-1][0] if checkpoints else self._retired
            calls = self.journal[start - self._retired :]
            events = list(map(cupy_api.event_after, _streams_with_flags(calls)))
            checkpoints.append((start + len(calls), events))
            while checkpoints and all(list(map(cupy_api.is_done, checkpoints[0][1]))):
                self._retire(checkpoints[0][0])
            self._next_poll = len(self.journal) + CALLS_PER_POLL

    def _settle(self) -> None:
        """Waits for every call that can fault, and retires all that have been made."""
        if not self.journal:
            return
        with self._lock:
            calls, start = self.journal.copy(), self._retired
        for stream in _streams_with_flags(calls):
            stream.synchronize()
        with self._lock:
            self._retire(start + len(calls))
            self._next_poll = len(self.journal) + CALLS_PER_POLL

    def _retire(self, end: int) -> None:
        calls = self.journal[: max(0, end - self._retired)]
        flags = [flag for _, _, _, flag, _ in calls if flag is not None]
        if damaged or any([flag.code for flag in flags]):  # noqa: C419  (a generator is slower)
            for call in calls:  # one at a time, so that after Ctrl-C the others are still there
                self._follow(call)
                self._retired += 1
                del self.journal[0]
            for flag in flags:
                flag.clear()
        else:
            count = len(calls)
            self._retired += count
            del self.journal[:count]
        self._idle.give_back(flags)
        while self._checkpoints and self._checkpoints[0][0] <= self._retired:
            self._checkpoints.popleft()

    def _follow(self, call: _Call) -> None:
        footprint, values, damages, flag = cast(tuple[Any, ...], call[:4])
        if not (flag is not None and flag.code) and not any(each.is_marked for each in damages):
            return
        if isinstance(footprint, GraphFootprint):
            self._follow_replay(footprint, flag)
        else:
            self._failures.follow(footprint, values, damages, flag and flag.failure())

    def _follow_replay(self, graph: GraphFootprint, flags: ReplayFlags | None) -> None:
        failures: list[Failure] = []
        for footprint, values, damages, number in graph.calls:
            found = flags.each[number].failure() if flags and number is not None else None
            cause = self._failures.follow(footprint, values, damages, found)
            if found and cause:
                failures.append(cause)
        graph.arena.clear()
        if flags:
            flags.failures = failures

    # ---- Raising

    def _is_unsettled(self, damage: Damage) -> bool:
        """Whether the journal could change a storage's marks."""
        sources = {damage}
        for footprint, _, damages, flag, _ in reversed(self.journal.copy()):
            if not sources.isdisjoint(damages[: footprint.results]):
                if flag is not None or any(each.is_marked for each in damages):
                    return True
                sources.update(damages)
        return any(each.shared_span for each in sources)

    def check(self, tensor: Tensor) -> None:
        """Raises if the tensor depends on an op that failed. Called before its values leave."""
        if not (self.journal or damaged):
            return
        damage = tensor._storage.damage
        # Another thread does not wait for the main thread's work unless it has used the results.
        if threading.get_ident() == _MAIN_THREAD or self._is_unsettled(damage):
            self._settle()
        if damage.is_marked:
            with self._lock:
                self._failures.check(damage, tensor._array, tensor._spec)

    def share(self, damage: Damage, start: int, end: int) -> None:
        with self._lock:
            self._failures.share(damage, start, end)

    def _take_unraised(self) -> list[Exception]:
        self._settle()
        with self._lock:
            return self._failures.take_unraised()

    def raise_unraised(self) -> None:
        """In the main thread, raises the first error that it has not seen, and names the others."""
        if threading.get_ident() == _MAIN_THREAD and (errors := self._take_unraised()):
            _raise_first(errors)

    def _print_unraised(self) -> None:
        if cupy_api.is_forked:
            return
        if self.journal:
            with cupy_api.selected(self._index):
                self._settle()
        for message in dict.fromkeys(map(str, self._take_unraised())):
            print(
                f"gpu_tensor: an op failed on cuda:{self._index}, and its result was never read: "
                f"{message}",
                file=sys.stderr,
            )
