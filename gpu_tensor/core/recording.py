"""Where the rest of the library meets the work that compiled functions and graphs hold back.

A compiled function's work must run before anything changes what it reads. Our own writes call
`settle`. Memory that other libraries can write, at any moment, is listed here so that nothing waits
to read it. Whatever a graph's replay could not repeat calls `refuse_in_capture`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from enum import Enum
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from gpu_tensor.core.capture import Capture
    from gpu_tensor.fusion.tape import Tape

recordings: list[Tape] = []  # one for each thread that is in a compiled function
captures: list[Capture] = []  # one for each thread that is capturing a graph
# Autocast's copies of parameters, by the id of a storage. Whatever may write to it drops them.
kept_casts: dict[int, tuple[Any, dict[Any, Any]]] = {}


class _ThisThread(threading.local):
    tape: Tape | None = None
    capture: Capture | None = None
    is_in_kernel = False  # then ops run at once, and write only memory that nothing waits to read


this_thread = _ThisThread()


class Uncapturable(Enum):
    """What cannot be done during a capture, and why."""

    READING = (
        "read or export a tensor's values",
        "captured ops run only in replay(), so read their results after it. An op also reads a "
        "value if it takes a 0-d tensor as a number or an index, or if its shape depends on data",
    )
    SHAPE_FROM_DATA = (
        "make a tensor whose shape depends on data",
        "every replay has the same shapes; keep the shape with where() or masked_fill()",
    )
    HOST_DATA = (
        "make a tensor of Python or NumPy data",
        "every replay would use the same values; make it beforehand, and write to it in place",
    )
    CPU_OPERAND = (
        "copy a CPU tensor to {place}",
        "every replay would use the same values; move it beforehand, and write to it in place",
    )
    SHARING = (
        "share memory with another library",
        "a replay would not repeat that library's work; share it beforehand",
    )
    LIBRARY = (
        "run {op} on these tensors",
        "it needs cuSOLVER, or the host in place of a missing library, and a replay would not "
        "repeat their work; run it between two graphs",
    )
    SECOND_DEVICE = "use both {first} and {second}", "a graph runs on one device"
    WAITING = "wait for, query or time a GPU's work", "captured ops run only in replay()"
    GROWING = (
        "resize a tensor past its storage",
        "every replay would read the old storage; resize it beforehand",
    )
    SEEDING = "seed a generator", "a replay would not repeat that; seed it before replay()"
    NESTING = "capture or replay a graph", "call the code that it captures"


def refuse_in_capture(what: Uncapturable) -> None:
    if captures and (capture := this_thread.capture):
        capture.refuse(what)


def settle_where(is_due: Callable[[Tape], bool]) -> None:
    """Runs the pending work of each thread whose tape is due."""
    if not this_thread.is_in_kernel:
        for tape in filter(is_due, recordings.copy()):
            tape.run_all()


def settle(written: Any = None) -> None:
    """Runs this thread's pending work, and that of others which reads the tensor `written`."""
    if recordings:
        settle_where(lambda x: x is this_thread.tape or (written is not None and x.reads(written)))


def compute_pending(operands: Iterable[object]) -> None:
    for operand in operands:
        getattr(operand, "_storage", None)


class Loan:
    """While this lives, another library may write the storage."""

    __slots__ = ("storage", "__weakref__")

    def __init__(self, storage: Any) -> None:
        self.storage = storage


_witnesses: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by the id of a storage
_lending = threading.RLock()


def lend(storage: Any) -> object:
    """To be called before an export. The borrower must keep the result alive."""
    refuse_in_capture(Uncapturable.READING)
    kept_casts.pop(id(storage), None)
    with _lending:
        witness = _witnesses.setdefault(id(storage), Loan(storage))
    if recordings:
        settle_where(lambda tape: tape.reads_storage(storage))
    return witness


def mark_foreign(storage: Any) -> None:
    """For memory that is shared for good, and so is its own witness."""
    refuse_in_capture(Uncapturable.SHARING)
    kept_casts.pop(id(storage), None)
    _witnesses[id(storage)] = storage
    if recordings:
        settle_where(lambda tape: tape.reads_storage(storage))


def is_shared(storage: Any) -> bool:
    return id(storage) in _witnesses
