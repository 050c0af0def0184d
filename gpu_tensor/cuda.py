"""The GPUs of this machine: choosing one, its memory, and its streams, events and graphs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from gpu_tensor import compat, devices, dtypes
from gpu_tensor.backends import registry
from gpu_tensor.backends.cuda.runtime import discovery
from gpu_tensor.backends.interface import GpuBackend
from gpu_tensor.base import Tensor
from gpu_tensor.compat.absent import explainer
from gpu_tensor.compat.typed import typed_class
from gpu_tensor.core import recording
from gpu_tensor.core.errors import OutOfMemoryError
from gpu_tensor.core.recording import Uncapturable, refuse_in_capture
from gpu_tensor.devices import DeviceLike
from gpu_tensor.graphs import CUDAGraph, graph, graph_pool_handle, is_current_stream_capturing
from gpu_tensor.random import get_rng_state, initial_seed, set_rng_state
from gpu_tensor.random import manual_seed as _seed_generator

__all__ = [
    "is_available", "device_count", "current_device", "set_device", "device", "get_device_name",
    "get_device_capability", "is_bf16_supported", "synchronize", "manual_seed", "manual_seed_all",
    "memory_allocated", "max_memory_allocated", "reset_peak_memory_stats", "memory_reserved",
    "max_memory_reserved", "empty_cache", "OutOfMemoryError", "get_device_properties",
    "initial_seed", "get_rng_state", "set_rng_state", "get_rng_state_all", "set_rng_state_all",
    "FloatTensor", "HalfTensor", "BFloat16Tensor", "LongTensor",
    "Stream", "Event", "stream", "current_stream", "default_stream", "set_stream",
    "StreamContext",
    "CUDAGraph", "graph", "graph_pool_handle", "is_current_stream_capturing",
]  # fmt: skip
__path__ = [os.path.join(compat.NAMESPACES, "cuda_submodules")]
__getattr__ = explainer(__name__, deferred=("amp",))

FloatTensor = typed_class(dtypes.float32, is_cuda=True)
HalfTensor = typed_class(dtypes.float16, is_cuda=True)
BFloat16Tensor = typed_class(dtypes.bfloat16, is_cuda=True)
LongTensor = typed_class(dtypes.int64, is_cuda=True)


def _backend(device: DeviceLike | None) -> GpuBackend:
    recording.settle()  # work that a compiled function holds back belongs before this call
    place = devices.resolve("cuda" if device is None else device)
    if place.type != "cuda":
        raise ValueError(f"expected a CUDA device, not {device!r}")
    return registry.gpu_backend(place)


def _awaited(device: DeviceLike | None) -> GpuBackend:
    """For a call that needs the work so far to have been queued."""
    refuse_in_capture(Uncapturable.WAITING)
    return _backend(device)


def is_available() -> bool:
    """Whether a GPU is usable."""
    return device_count() > 0


def device_count() -> int:
    """How many GPUs are usable."""
    return discovery.survey().gpus


def current_device() -> int:
    """The number of the GPU that plain "cuda" means."""
    return discovery.usable_index(None)


def set_device(device: DeviceLike) -> None:
    """Chooses the GPU that plain "cuda" means in this thread."""
    _backend(device).select()


@contextmanager
def device(device: DeviceLike | None) -> Iterator[None]:
    """A context in which plain "cuda" means this GPU. None or a negative number changes nothing."""
    is_none = device is None or (isinstance(device, int) and device < 0)
    with nullcontext() if is_none else _selected(device):
        yield


@contextmanager
def _selected(device: DeviceLike | None) -> Iterator[GpuBackend]:
    backend = _backend(device)
    with backend.selected():
        yield backend


def get_device_name(device: DeviceLike | None = None) -> str:
    """A GPU's model."""
    return _backend(device).gpu.name


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """A GPU's compute capability: (9, 0) for an H100."""
    return divmod(_backend(device).gpu.capability, 10)


class _Properties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike | None = None) -> _Properties:
    """A GPU's `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    with _selected(device) as backend:
        gpu, memory = backend.gpu, backend.pools.device_bytes()
    return _Properties(gpu.name, *divmod(gpu.capability, 10), memory, gpu.multiprocessors)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """bfloat16 works on every supported GPU, but before sm_80 without tensor cores."""
    return get_device_capability() >= (8, 0) or including_emulation


def synchronize(device: DeviceLike | None = None) -> None:
    """Waits for all work on a GPU, and raises any error that it found."""
    _awaited(device).synchronize()


def manual_seed(seed: int) -> None:
    """Seeds the default generator, which all devices share."""
    _seed_generator(seed)


manual_seed_all = manual_seed


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state`, once for each GPU."""
    return [get_rng_state() for _ in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Takes what `get_rng_state_all` gives."""
    for state in new_states:
        set_rng_state(state)


def _pool_bytes(device: DeviceLike | None, count: Callable[[GpuBackend], int]) -> int:
    """As in PyTorch, code that watches memory also runs on a machine without a GPU."""
    if device is None and not is_available():
        return 0
    with _selected(device) as backend:
        return count(backend)


def memory_allocated(device: DeviceLike | None = None) -> int:
    """The bytes in use on a GPU, by tensors and by CuPy's arrays."""
    return _pool_bytes(device, lambda gpu: gpu.pools.used_bytes())


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """The most that `memory_allocated` has been, the ops' temporaries included."""
    return _pool_bytes(device, lambda gpu: max(gpu.pools.used_bytes(), gpu.pools.peak_bytes))


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """Starts `max_memory_allocated` and `max_memory_reserved` again from the present."""
    with _selected(device) as backend:
        backend.pools.peak_bytes = backend.pools.used_bytes()
        backend.pools.peak_reserved_bytes = 0


def memory_reserved(device: DeviceLike | None = None) -> int:
    """The bytes that the pools hold on a GPU, in use or not."""
    return _pool_bytes(device, lambda gpu: gpu.pools.reserved_bytes())


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """The most that `memory_reserved` has been, now or when memory was given back."""
    return _pool_bytes(device, lambda x: max(x.pools.reserved_bytes(), x.pools.peak_reserved_bytes))


def empty_cache() -> None:
    """Gives the pools' unused memory back to the driver, on every GPU that has had tensors."""
    for place in list(registry.gpu_backends) if is_available() else ():
        with _selected(place) as backend:
            backend.pools.release_unused()


class Stream:
    """A queue of work on one GPU, which runs beside other streams. A lower priority goes first."""

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        with _selected(device) as backend:
            self._adopt(backend.new_stream(priority), backend.index)

    def _adopt(self, native: Any, index: int) -> Stream:
        self._native = native
        self._contexts: list[Any] = []
        self.device = devices.device(index)
        self.cuda_stream: int = native.ptr
        return self

    def synchronize(self) -> None:
        """Waits for the work on this stream, and raises any error that the GPU found."""
        _awaited(self.device).synchronize(self._native)

    def query(self) -> bool:
        """Whether all work on this stream has finished."""
        return _awaited(self.device).is_done(self._native)

    def record_event(self, event: Event | None = None) -> Event:
        """An event that happens after the work now on this stream."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Makes later work on this stream wait for the event."""
        if event._native is not None:
            with _selected(self.device):
                self._native.wait_event(event._native)

    def wait_stream(self, stream: Stream) -> None:
        """Makes later work on this stream wait for the work now on another."""
        self.wait_event(stream.record_event())

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __enter__(self) -> Stream:
        context = stream(self)
        context.__enter__()
        self._contexts.append(context)
        return self

    def __exit__(self, *error: object) -> None:
        self._contexts.pop().__exit__(None, None, None)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stream):
            return NotImplemented
        return (self.device, self.cuda_stream) == (other.device, other.cuda_stream)

    def __hash__(self) -> int:
        return hash((self.device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<gpu_tensor.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A point in a stream's work, to wait for or to time. It belongs to the first GPU it meets."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._is_timed, self._is_blocking = enable_timing, blocking
        self._native: Any = None
        self.device: devices.device | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Places the event after the work now on a stream, by default the current one."""
        if self._is_timed:
            refuse_in_capture(Uncapturable.WAITING)
        stream = stream or current_stream()
        if self.device not in (None, stream.device):
            raise RuntimeError(f"an event of {self.device} cannot be recorded on {stream.device}")
        with _selected(stream.device) as backend:
            if self._native is None:
                self._native = backend.new_event(self._is_timed, self._is_blocking)
                self.device = stream.device
            self._native.record(stream._native)

    def wait(self, stream: Stream | None = None) -> None:
        """Makes later work on a stream, by default the current one, wait for the event."""
        (stream or current_stream()).wait_event(self)

    def query(self) -> bool:
        """Whether the work before the event has finished."""
        return self._native is None or _awaited(self.device).is_done(self._native)

    def synchronize(self) -> None:
        """Waits for the work before the event."""
        refuse_in_capture(Uncapturable.WAITING)
        if self._native is not None:
            self._native.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to a later one."""
        events = self, end_event
        if not all(each._is_timed for each in events):
            raise ValueError("elapsed_time: both events need enable_timing=True")
        if any(each._native is None for each in events):
            raise ValueError("elapsed_time: both events must have been recorded")
        if not all(each.query() for each in events):
            raise RuntimeError("elapsed_time: both events must have finished; call synchronize()")
        return float(self._native.milliseconds_until(end_event._native))


def current_stream(device: DeviceLike | None = None) -> Stream:
    """The stream that this thread's work on a GPU goes to. It is CuPy's current stream."""
    backend = _backend(device)
    return Stream.__new__(Stream)._adopt(backend.current_stream(), backend.index)


def default_stream(device: DeviceLike | None = None) -> Stream:
    """The stream that a GPU's work goes to until another is chosen."""
    backend = _backend(device)
    return Stream.__new__(Stream)._adopt(backend.default_stream(), backend.index)


def set_stream(stream: Stream) -> None:
    """Makes a stream and its GPU current in this thread."""
    set_device(stream.device)
    stream._native.use()


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    """A context in which a stream and its GPU are current. None changes nothing."""
    if stream is None:
        yield
        return
    with _selected(stream.device) as backend:
        found = backend.current_stream()
        try:
            with stream._native:
                try:
                    yield
                finally:
                    recording.settle()
        finally:  # CuPy's context forgets a stream that `set_stream` chose
            with _selected(stream.device):
                found.use()


StreamContext = stream
