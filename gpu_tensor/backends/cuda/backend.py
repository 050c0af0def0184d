"""The backend of one GPU. A tensor's storage is CuPy memory, and its array is an address."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from gpu_tensor.backends.cuda import planners
from gpu_tensor.backends.cuda.codegen.plan import Planner
from gpu_tensor.backends.cuda.graphs import Graph
from gpu_tensor.backends.cuda.libraries.cublas import Cublas
from gpu_tensor.backends.cuda.prepared import Prepared
from gpu_tensor.backends.cuda.runtime import cupy_api, streams
from gpu_tensor.backends.cuda.runtime.allocating import storage_allocator
from gpu_tensor.backends.cuda.runtime.cupy_api import Event, Stream
from gpu_tensor.backends.cuda.runtime.faults import Faults
from gpu_tensor.backends.cuda.runtime.streams import Storage, sharing_of
from gpu_tensor.backends.interface import Timing
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.capture import CapturedCall
from gpu_tensor.core.errors import LinAlgError
from gpu_tensor.core.primitives import Attention, Fused, Kernel, Matmul, Primitive, Transfer
from gpu_tensor.devices import CPU

_LEGACY_STREAM = 1  # the default stream's handle in DLPack and the CUDA array interface


class CudaBackend:
    def __init__(self, index: int) -> None:
        self.index = index
        gpu = cupy_api.describe(index)
        self.faults = Faults(index)
        with cupy_api.selected(index):
            self.pools = cupy_api.pools_of(index)
        self.gpu = gpu._replace(cublas=Cublas(gpu.capability, self.pools.release_unused))

    def allocator(self, spec: Spec) -> Callable[[], tuple[Any, int]]:
        return storage_allocator(spec.span * spec.dtype.itemsize, self.pools)

    def locator(self, spec: Spec) -> Callable[[Any, int], int]:
        return _address_in

    def address(self, tensor: Tensor) -> int:
        return int(tensor._array)

    def may_overlap(self, first: Tensor, second: Tensor) -> bool:
        start: int = max(first._array, second._array)
        return start < _end(first) and start < _end(second)

    def is_writable(self, tensor: Tensor) -> bool:
        storage: Storage = tensor._storage
        return storage.stream is not None or storage.sharing.is_writable

    def storage_bytes(self, tensor: Tensor) -> int:
        return int(tensor._storage.nbytes)

    def is_worth_fusing(self, elements: int) -> bool:
        """However small the tensors, fusing saves launches."""
        return True

    def can_fuse(self, work: Fused) -> bool:
        for term, _ in work.terms:
            if isinstance(term, Matmul):
                with self.selected():  # for cuBLAS
                    if planners.matmul.is_faster_unfused(term, self.gpu):
                        return False
        return planners.fused.accepts(work)

    def can_attend(self, work: Attention) -> bool:
        return planners.attention.accepts(work)

    def can_capture(self, work: Primitive) -> bool:
        if planners.accepts(work):
            return True
        from gpu_tensor.backends.cuda import library_plans

        with self.selected():
            return library_plans.can_capture(work)

    def early_check(self, work: Primitive) -> None:
        """Kernels report their own faults."""

    def prepare(self, primitive: Primitive, is_timed: bool = False) -> Callable[..., Any]:
        if planners.accepts(primitive):
            return Prepared(self, planners.plan, primitive, is_timed).run
        if isinstance(primitive, Transfer):
            return self._transfer
        from gpu_tensor.backends.cuda import library_plans  # most programs need none

        kernel = Prepared(self, library_plans.plan, primitive, is_timed).run

        def blame_earlier_failures(*tensors: Tensor) -> Any:
            try:
                return kernel(*tensors)
            except LinAlgError:
                with self.selected():
                    for operand in tensors[len(primitive.results) :]:
                        self.faults.check(operand)
                raise

        return blame_earlier_failures

    def prepare_timed(self, primitive: Primitive) -> Callable[..., Timing]:
        if isinstance(primitive, Transfer):
            return partial(self.timed, "memcpy", self._transfer)
        return self.prepare(primitive, is_timed=True)

    def prepare_with(self, planner: Planner, primitive: Primitive) -> Kernel:
        return Prepared(self, planner, primitive, is_timed=False).run

    def timed(self, steps: str, queue: Kernel, *arguments: Any) -> Timing:
        with self.selected():
            return Timing(steps, cupy_api.timed(partial(queue, *arguments)))

    def graph_of(
        self, calls: Sequence[CapturedCall], arena: Tensor, reserve: Callable[[int], Tensor]
    ) -> Callable[[], None]:
        with self.selected():
            return Graph(calls, arena, reserve, self.gpu, self.faults).replay

    def _ready(self, tensor: Tensor, writes: bool) -> Any:
        """The current stream, after making it wait for other streams' use of the tensor."""
        stream = cupy_api.current_stream(self.index)
        if tensor._storage.stream is not stream:
            sharing_of(tensor._storage, self.index).admit(stream, writes)
        return stream

    def _transfer(self, result: Tensor, source: Tensor) -> None:
        """Runs on the source's GPU, or on the result's if the source is on the host."""
        if cupy_api.current_device() != self.index:
            with self.selected():
                return self._transfer(result, source)
        spec = result._spec
        destination, origin = (each._spec.backend.address(each) for each in (result, source))
        is_upload = source._spec.device is CPU
        if not is_upload and isinstance(peer := spec.backend, CudaBackend):
            with peer.selected():  # whose earlier work may be using the new memory
                peer._ready(result, writes=True).synchronize()
        stream = self._ready(result if is_upload else source, writes=is_upload)
        try:
            cupy_api.queue_copy(destination, origin, spec.span * spec.dtype.itemsize, stream)
        finally:  # even after Ctrl-C, host memory must outlive the copy
            if not (is_upload and cupy_api.is_pageable(origin)):
                stream.synchronize()
        if not is_upload:
            self.faults.check(source)

    def select(self) -> None:
        cupy_api.select(self.index)

    def selected(self) -> AbstractContextManager[None]:
        return cupy_api.selected(self.index)

    def synchronize(self, stream: Stream | None = None) -> None:
        with self.selected():
            if stream is None:
                cupy_api.wait_for_device()
            else:
                stream.synchronize()
            self.faults.raise_unraised()

    def current_stream(self) -> Any:
        return cupy_api.current_stream(self.index)

    def default_stream(self) -> Any:
        return Stream.null

    def new_stream(self, priority: int) -> Stream:
        return Stream(non_blocking=True, priority=priority)

    def new_event(self, is_timed: bool, is_blocking: bool) -> Event:
        return Event(disable_timing=not is_timed, block=is_blocking)

    def is_done(self, work: Stream | Event) -> bool:
        with self.selected():
            return cupy_api.is_done(work)

    def lend(self, tensor: Tensor, consumer: int | None) -> int:
        with self.selected():
            stream = self._ready(tensor, writes=True)
            self.faults.check(tensor)
            self.faults.share(tensor._storage.damage, tensor._array, _end(tensor))
            handle: int = stream.ptr or _LEGACY_STREAM
            if consumer == handle:
                return handle
            sharing = sharing_of(tensor._storage, self.index)
            if consumer == _LEGACY_STREAM:
                sharing.admit(Stream.null, writes=True)
                return consumer
            sharing.has_unknown_users = True  # the handle may be dead by the time that we free
            if consumer is not None:
                cupy_api.order(handle, consumer)
            return handle

    def borrow(self, memory: Any, is_writable: bool, producer: int | None) -> Storage:
        with self.selected():
            if producer is not None:
                cupy_api.order(producer, self.stream_handle())
            storage = streams.borrowed(memory, self.index, is_writable)
            self.faults.share(storage.damage, memory.ptr, memory.ptr + memory.nbytes)
            return storage

    def stream_handle(self) -> int:
        return int(self.current_stream().ptr) or _LEGACY_STREAM


def _address_in(storage: Storage, offset: int) -> int:
    address: int = storage.memory.ptr + offset
    return address


def _end(tensor: Tensor) -> int:
    end: int = tensor._array + tensor._spec.span * tensor._spec.dtype.itemsize
    return end
