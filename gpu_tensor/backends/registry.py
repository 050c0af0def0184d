"""Which backend serves each device. Each is imported when its first tensor is made."""

from functools import cache

from gpu_tensor.backends.cuda.runtime import discovery
from gpu_tensor.backends.interface import Backend, GpuBackend
from gpu_tensor.base import Spec
from gpu_tensor.devices import CPU, META, device

gpu_backends: dict[device, GpuBackend] = {}  # of the GPUs that have been asked about


def gpu_backend(place: device) -> GpuBackend:
    if place not in gpu_backends:
        index = discovery.usable_index(place.index)  # raises, with the remedy, if CuPy is absent
        from gpu_tensor.backends.cuda.backend import CudaBackend

        gpu_backends.setdefault(place, CudaBackend(index))
    return gpu_backends[place]


@cache
def backend_of(place: device) -> Backend:
    if place is META:
        from gpu_tensor.backends.meta import MetaBackend

        return MetaBackend()
    if place is not CPU:
        return gpu_backend(place)
    from gpu_tensor.backends.cpu.backend import CpuBackend

    return CpuBackend()


Spec.backend_of = backend_of
