"""Convolutions, as one single-threaded BLAS call for each block of the result."""

from gpu_tensor.backends.cpu.convolution import forward, transposed
from gpu_tensor.core.primitives import Convolution, Kernel


def prepare(work: Convolution) -> Kernel:
    return transposed.prepare(work) if work.is_transposed else forward.prepare(work)
