"""Convolutions, as single-threaded products for each block of the result."""

from gpu_tensor.backends.cpu.convolution import forward, narrow, transposed
from gpu_tensor.core.primitives import Convolution, Kernel


def prepare(work: Convolution) -> Kernel:
    if work.is_transposed:
        return transposed.prepare(work)
    return narrow.prepare(work) or forward.prepare(work)
