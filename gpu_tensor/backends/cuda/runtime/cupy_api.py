"""The calls of CuPy, but for its pools: devices, streams, copies, graphs and loading kernels."""

import atexit
import ctypes
import gc
import os
import sys
import threading
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from typing import Any, NoReturn

import cupy

from gpu_tensor.backends.cuda.codegen import binaries, nvrtc
from gpu_tensor.backends.cuda.codegen.plan import MAX_STATIC_SHARED_BYTES, Gpu
from gpu_tensor.backends.cuda.runtime import driver, packages
from gpu_tensor.backends.cuda.runtime.pools import Pools
from gpu_tensor.core.errors import NoUsableGpuError

_api = cupy.cuda.runtime
_OUT_OF_MEMORY, _NOT_INITIALIZED, _NO_DEVICE, _NOT_READY = 2, 3, 100, 600  # CUDA's statuses
_HOST_ALLOC_PORTABLE, _HOST_ALLOC_MAPPED = 1, 2
_PAGEABLE = 0  # cudaMemoryTypeUnregistered
_USE_SPAWN = "CUDA cannot be used in a forked process; use multiprocessing's 'spawn' start method"
OLDEST_CAPABILITY = 75
PER_THREAD_STREAM = 2  # a handle that means another stream in each thread

_lock = threading.Lock()
# By GPU. A wait for a whole device, in any thread, would fail during a capture and ruin it.
_capture_locks: defaultdict[int, Any] = defaultdict(threading.RLock)
pools: dict[int, Pools] = {}  # of the GPUs that have been asked about

current_device: Callable[[], int] = _api.getDevice
current_stream: Callable[[int], Any] = cupy.cuda.get_current_stream
select: Callable[[int], None] = _api.setDevice
is_forked = False
has_several_gpus = True  # if not, ops need not ask which one is current


def _refuse(*arguments: object) -> NoReturn:
    raise RuntimeError(_USE_SPAWN)


def _disable() -> None:
    """Every use of a GPU starts with one of these calls, so the parent pays for no check."""
    global current_device, current_stream, select, is_forked
    current_device = current_stream = select = _refuse
    is_forked = True


@contextmanager
def selected(index: int) -> Iterator[None]:
    """A context in which a GPU is current.

    CuPy's `Device` ends by selecting the earlier GPU, which creates a CUDA context there even if
    nothing uses it. The driver's stack can go back to having none.
    """
    earlier = current_device()
    if earlier != index:
        driver.push_context(index)
    try:
        yield
    finally:
        if earlier != index:
            driver.pop_context()
            if driver.has_context(earlier):  # CuPy binds one only once in each thread
                driver.bind_context()
        if current_device() != earlier:
            select(earlier)


class _OfOneGpu:
    """Keeps the calls on a stream or an event from creating a context on another GPU."""

    def __init__(self, **options: Any) -> None:
        self.index = current_device()
        super().__init__(**options)

    def synchronize(self) -> None:
        with selected(self.index):
            super().synchronize()  # type: ignore[misc]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not (is_finalizing() or is_forked):
            with selected(self.index):
                super().__del__()  # type: ignore[misc]


class Stream(_OfOneGpu, cupy.cuda.Stream):  # type: ignore[misc]
    pass


class Event(_OfOneGpu, cupy.cuda.Event):  # type: ignore[misc]
    def milliseconds_until(self, end: "Event") -> float:
        with selected(self.index):
            return float(cupy.cuda.get_elapsed_time(self, end))


class Graph:
    """The work that `queue` puts on the stream that it is given, which is not run yet."""

    def __init__(self, queue: Callable[[Any], None]) -> None:
        self.index = current_device()
        self._native: Any = None
        self._native = _with_room(partial(_captured, queue))

    def launch(self, stream: Any) -> None:
        self._native.launch(stream)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not (is_finalizing() or is_forked):
            with selected(self.index):
                del self._native  # CUDA lets the launches that are queued finish


def _captured(queue: Callable[[Any], None]) -> Any:
    stream = Stream(non_blocking=True)  # so that the default stream stays usable
    with _capture_locks[stream.index], _without_collections():
        try:
            # In other modes, an allocation by a library or by another thread would be an error.
            stream.begin_capture(_api.streamCaptureModeRelaxed)
            queue(stream)
        except BaseException:
            with suppress(_api.CUDARuntimeError):
                stream.end_capture()
            raise
        return stream.end_capture()


def _with_room(make: Callable[[], Any]) -> Any:
    """Kernels and graphs need the current GPU's memory too, and the pools may have it all."""
    try:
        return make()
    except (cupy.cuda.driver.CUDADriverError, _api.CUDARuntimeError) as error:
        if error.status != _OUT_OF_MEMORY:
            raise
    pools_of(current_device()).release_unused()
    return make()


@contextmanager
def _without_collections() -> Iterator[None]:
    """Freeing a tensor that was lent to another library can wait for the device."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def event_after(stream: Any) -> Event:
    event = Event(disable_timing=True)
    event.record(stream)
    return event


def is_done(work: Any) -> bool:
    """Of a stream or an event. CuPy's `done` stays False for ever once the device has failed."""
    query = _api.eventQuery if isinstance(work, Event) else _api.streamQuery
    status = query(work.ptr)
    if status not in (0, _NOT_READY):
        raise _api.CUDARuntimeError(status)
    return not status


def usable_count() -> int:
    """How many GPUs there are; raises unless kernels can be compiled, and run on one of them."""
    global has_several_gpus
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_disable)
    try:
        count = int(_api.getDeviceCount())
    except _api.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0
        if error.status == _NOT_INITIALIZED:
            raise NoUsableGpuError(f"{error}. {_USE_SPAWN}") from None
        raise
    has_several_gpus = count > 1
    for index in range(count):
        with suppress(NoUsableGpuError):
            describe(index)
            return count
    if count:
        describe(0)  # which says why it cannot be used
    return count


def versions() -> str:
    major, minor = divmod(_api.driverGetVersion() // 10, 100)
    return f"CuPy {cupy.__version__}, {nvrtc.release()}, driver for CUDA {major}.{minor}"


@cache
def describe(index: int) -> Gpu:
    card = _api.getDeviceProperties(index)
    gpu = Gpu(
        card["name"].decode(),
        card["major"] * 10 + card["minor"],
        card["multiProcessorCount"],
        card["maxThreadsPerMultiProcessor"],
        card["sharedMemPerBlockOptin"],
        card["sharedMemPerMultiprocessor"],
        card["l2CacheSize"],
    )
    if gpu.capability < OLDEST_CAPABILITY:
        raise NoUsableGpuError(
            f"the {gpu.name} is sm_{gpu.capability}; gpu_tensor needs sm_75 or newer"
        )
    if gpu.capability not in nvrtc.capabilities():
        raise NoUsableGpuError(
            f"{nvrtc.release()} cannot compile for the {gpu.name}, which is sm_{gpu.capability}; "
            f"run: pip install --upgrade {packages.NVRTC_WHEELS[packages.usable_versions()[0]]}"
        )
    return gpu


def pools_of(index: int) -> Pools:
    """The memory of GPU `index`, which must be current."""
    return pools.get(index) or pools.setdefault(index, Pools(index))


@atexit.register
def _select_a_used_gpu() -> None:
    """CuPy frees memory as Python exits, which would create a context on the current GPU."""
    used = [index for index, each in pools.items() if each.peak_bytes]
    if used and not is_forked and current_device() not in used:
        select(used[0])


def allocate_mapped(nbytes: int) -> int:
    """Zeroed host memory that kernels reach at the same address. It is never freed."""
    address: int = _api.hostAlloc(nbytes, _HOST_ALLOC_PORTABLE | _HOST_ALLOC_MAPPED)
    ctypes.memset(address, 0, nbytes)
    return address


def queue_copy(destination: int, source: int, nbytes: int, stream: Any) -> None:
    """Copies between any two memories, after the work queued on the stream."""
    _api.memcpyAsync(destination, source, nbytes, _api.memcpyDefault, stream.ptr)


def queue_zeros(address: int, nbytes: int, stream: Any) -> None:
    _api.memsetAsync(address, 0, nbytes, stream.ptr)


def is_pageable(address: int) -> bool:
    """Whether this is plain host memory, which the driver has read when `queue_copy` returns."""
    return bool(_api.pointerGetAttributes(address).type == _PAGEABLE)


def order(earlier: int, later: int) -> None:
    """Has one stream's next work wait for all that is queued on another, given their handles."""
    event = cupy.cuda.Event(disable_timing=True)
    _api.eventRecord(event.ptr, earlier)
    _api.streamWaitEvent(later, event.ptr)


def wait_for_device() -> None:
    with _capture_locks[current_device()]:
        _api.deviceSynchronize()


def timed(work: Callable[[], object]) -> Callable[[], float]:
    """Lets `work` queue on the current stream. The result waits for that, and gives its seconds."""
    start, end = Event(), Event()
    start.record()
    work()
    end.record()

    def seconds() -> float:
        end.synchronize()
        return start.milliseconds_until(end) / 1000

    return seconds


@lru_cache(4096)
def load_kernel(source: str, name: str, architecture: str, index: int) -> Any:
    """The RawKernel of an entry point, for GPU `index`, which must be current."""
    path = os.fspath(binaries.binary_path(source, architecture))
    return _with_room(lambda: cupy.RawModule(path=path).get_function(name))


def launcher(kernel: Any, shared_bytes: int) -> Any:
    """The `cupy.cuda.Function` behind a RawKernel, allowed that much dynamic shared memory."""
    driver.bind_context()  # a new thread may have got this far on caches alone
    # Dynamic shared memory needs an opt-in once it and the static part pass 48 KB.
    if shared_bytes and shared_bytes + kernel.shared_size_bytes > MAX_STATIC_SHARED_BYTES:
        with _lock:  # never lowered: plans for other sizes share this kernel
            allowed = max(shared_bytes, kernel.max_dynamic_shared_size_bytes)
            kernel.max_dynamic_shared_size_bytes = allowed
    return kernel.kernel  # calling the RawKernel looks this up each time


# CuPy converts each argument of each launch to one of these classes, unless it is one already. That
# takes three times as long as making one here.
as_pointer: Callable[[int], Any] = cupy.cuda.function.CIntptr


class _Structure(cupy.cuda.function.CPointer):  # type: ignore[misc]
    """An argument that CuPy reads from an address. Its class for arrays takes twice as long."""

    __slots__ = ("contents",)


def by_value(structure: bytes) -> Any:
    contents = array("B", structure)
    argument = _Structure(contents.buffer_info()[0])
    argument.contents = contents
    return argument
