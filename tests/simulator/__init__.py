"""Runs our CUDA kernels, planners and runtime on the CPU. See docs/internals/simulator.md."""

import os
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from numpy.lib import NumpyVersion

from . import compiler, driver
from .cards import CARDS, device
from .engine import KernelFault
from .recording import Counters, Launch, record

__all__ = [
    "CARDS",
    "Counters",
    "KernelFault",
    "Launch",
    "child_environment",
    "compiling_with",
    "device",
    "install",
    "installed",
    "record",
]

# Set to 1 before `install`, it has kernels run from NVRTC's PTX. Child processes inherit it.
PTX_VARIABLE = "GPU_TENSOR_SIMULATE_PTX"
# Set to 1, it gives the machine a cuBLAS. A real one is never used.
CUBLAS_VARIABLE = "GPU_TENSOR_SIMULATE_CUBLAS"


@cache
def install():
    """Makes the simulator this process's "cuda". Call it before anything imports CuPy."""
    if "cupy" in sys.modules:
        raise RuntimeError("CuPy is already imported, and has bound CUDA's real calls")
    driver.calls.replace_in_bindings()
    import cupy

    if NumpyVersion(cupy.__version__) < "14.3.0":
        raise RuntimeError(f"the simulator needs CuPy 14.3 or newer, not {cupy.__version__}")
    driver.calls.raise_unchanged_through(cupy.cuda.runtime.CUDARuntimeError)
    driver.calls.raise_unchanged_through(cupy.cuda.driver.CUDADriverError)
    _attach_to_library()


def _load_cublas():
    if os.environ.get(CUBLAS_VARIABLE) != "1":
        return None
    from . import cublas

    return cublas.shared_library()


def _attach_to_library():
    from gpu_tensor.backends.cuda import compiling
    from gpu_tensor.backends.cuda.codegen import binaries
    from gpu_tensor.backends.cuda.libraries import cublas_api, through_cupy
    from gpu_tensor.backends.cuda.runtime import allocating, cupy_api
    from gpu_tensor.backends.cuda.runtime import driver as library_driver

    from . import arguments, cupy_libraries, pools, ptx

    cublas_api._load = _load_cublas
    through_cupy._load = cupy_libraries.install
    library_driver.library = cache(driver.calls.shared_library)
    binaries.nvrtc = ptx if os.environ.get(PTX_VARIABLE) == "1" else compiler
    compiling.compile_ahead = lambda *arguments: None  # tests have no processor to spare
    launcher, by_value = cupy_api.launcher, cupy_api.by_value
    cupy_api.by_value = lambda data: arguments.Structure(by_value(data), len(data))
    cupy_api.launcher = lambda *given: arguments.CheckedFunction(launcher(*given))
    allocating.Lease = pools.watched_lease
    driver.devices.on_first_call_in_thread.append(pools.watch_this_thread)


def installed():
    return install.cache_info().currsize > 0


@contextmanager
def compiling_with(route):
    """Within it, kernels come from the module `route`: `compiler` or `ptx`."""
    from gpu_tensor.backends.cuda.codegen import binaries
    from gpu_tensor.backends.cuda.runtime import cupy_api
    from gpu_tensor.core.caching import forget_plans

    def switch_to(chosen):
        binaries.nvrtc = chosen
        cupy_api.load_kernel.cache_clear()
        forget_plans()  # which hold kernels too

    previous = binaries.nvrtc
    switch_to(route)
    try:
        yield
    finally:
        switch_to(previous)


def child_environment():
    """Environment variables under which a new Python process starts with the simulator."""
    here = Path(__file__).resolve().parent
    paths = [str(here / "startup"), str(here.parents[1]), os.environ.get("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
