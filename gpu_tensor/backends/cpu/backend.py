"""The CPU backend. A storage is a contiguous NumPy array, and a tensor's array is a view of it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import (
    arange,
    attention,
    class_loss,
    convolution,
    cosines,
    counting,
    distances,
    fourier,
    fused,
    gather,
    linalg,
    map,
    matmul,
    memory,
    normalise,
    random,
    rearranging,
    reduce,
    scan,
    scatter,
    search,
    selections,
    softmax,
    topk,
)
from gpu_tensor.backends.cpu.resampling import grid, separable
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core import cpu_primitives, primitives
from gpu_tensor.core.capture import CapturedCall
from gpu_tensor.core.errors import OutOfMemoryError
from gpu_tensor.core.linalg import Determinant, Factor, Solve, Spectrum
from gpu_tensor.core.primitives import Kernel, Primitive
from gpu_tensor.core.resampling import GridSample, Resample

_PREPARERS: dict[type[Primitive], Callable[[Any], Kernel]] = {
    primitives.Map: map.prepare,
    primitives.Arange: arange.prepare,
    primitives.Reduce: reduce.prepare,
    primitives.Softmax: softmax.prepare,
    primitives.Normalise: normalise.prepare,
    cpu_primitives.Cosines: cosines.prepare,
    primitives.Matmul: matmul.prepare,
    primitives.Convolution: convolution.prepare,
    primitives.Attention: attention.prepare,
    primitives.Gather: gather.prepare,
    primitives.Scatter: scatter.prepare,
    primitives.TopK: topk.prepare,
    primitives.Scan: scan.prepare,
    primitives.Search: search.prepare,
    primitives.Distances: distances.prepare,
    primitives.Fourier: fourier.prepare,
    cpu_primitives.Flip: rearranging.prepare_flip,
    cpu_primitives.Triangle: rearranging.prepare_triangle,
    primitives.Offsets: gather.prepare_offsets,
    cpu_primitives.Coordinates: selections.prepare_coordinates,
    cpu_primitives.Compress: selections.prepare_compress,
    cpu_primitives.Bincount: counting.prepare_bincount,
    cpu_primitives.Unique: counting.prepare_unique,
    cpu_primitives.ClassLoss: class_loss.prepare,
    primitives.Random: random.prepare,
    Resample: separable.prepare,
    GridSample: grid.prepare,
    primitives.Fused: fused.prepare,
    **dict.fromkeys((Solve, Determinant, Factor, Spectrum), linalg.prepare),
}


class CpuBackend:
    is_worth_fusing = staticmethod(fused.is_worthwhile)
    can_fuse = staticmethod(fused.accepts)
    early_check = staticmethod(fused.checker)

    def allocator(self, spec: Spec) -> Callable[[], tuple[Any, Any]]:
        shape, element, locate = spec.shape, spec.dtype.numpy, self.locator(spec)
        empty = np.empty  # NumPy's module has a __getattr__, which slows every look-up
        nbytes = spec.span * element.itemsize
        is_large = nbytes >= memory.SMALLEST_KEPT
        is_plain = spec.is_contiguous and not is_large
        if spec.numel * element.itemsize >= memory.SMALLEST_MAPPED:
            memory.free_a_large_block()

        def allocate() -> tuple[Any, Any]:
            try:
                if is_plain:
                    storage = empty(shape, element)
                    return storage, storage
                storage = memory.large_storage(nbytes) if is_large else empty(spec.span, element)
            except MemoryError as error:
                raise OutOfMemoryError(f"the host is out of memory: {error}") from None
            return storage, locate(storage, 0)

        return allocate

    def locator(self, spec: Spec) -> Callable[[Any, int], Any]:
        shape, element = spec.shape, spec.dtype.numpy
        if spec.numel == 0:  # its offset may lie past the storage
            return lambda storage, offset: np.empty(shape, element)
        strides = tuple(stride * element.itemsize for stride in spec.strides)
        array = np.ndarray  # looked up once, likewise
        return lambda storage, offset: array(shape, element, storage, offset, strides)

    def prepare(self, primitive: Primitive) -> Kernel:
        return _PREPARERS[type(primitive)](primitive)

    def can_attend(self, work: primitives.Attention) -> bool:
        return True

    def can_capture(self, work: Primitive) -> bool:
        return True

    def graph_of(
        self, calls: Sequence[CapturedCall], arena: Tensor, reserve: Callable[[int], Tensor]
    ) -> Callable[[], None]:
        prepare = cache(self.prepare)
        prepared = [(prepare(work), arguments) for work, arguments in calls]

        def replay() -> None:
            for kernel, arguments in prepared:
                kernel(*arguments)

        return replay

    def address(self, tensor: Tensor) -> int:
        return int(tensor._array.ctypes.data)

    def may_overlap(self, first: Tensor, second: Tensor) -> bool:
        one, other = first._storage, second._storage
        if one is not other and one.flags.owndata and other.flags.owndata:
            return False
        return bool(np.may_share_memory(first._array, second._array))

    def is_writable(self, tensor: Tensor) -> bool:
        return bool(tensor._array.flags.writeable)

    def storage_bytes(self, tensor: Tensor) -> int:
        return int(tensor._storage.nbytes)
