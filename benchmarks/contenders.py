"""The libraries under test, behind the few calls that the harness needs.

A peer is imported when it is made, since any of them may be absent and each takes seconds.
"""

import os
import re
import tracemalloc
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from math import prod

import ml_dtypes
import numpy as np
from threadpoolctl import threadpool_info

import gpu_tensor
from benchmarks import fairness
from benchmarks.spellings import ArraySpelling, JaxSpelling

OURS, EAGER = "gpu_tensor", "torch"
OWN_KERNELS = "gpu_tensor without cuBLAS"


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def _traced_peak(call):
    """NumPy reports its allocations to tracemalloc."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Contender:
    """Plain NumPy, and what the others share with it."""

    name = "numpy"

    def __init__(self, device):
        self.device = device
        self.module, self.library = np, ArraySpelling(np)

    @property
    def version(self):
        return str(self.module.__version__)

    @property
    def blas(self):
        """What multiplies its matrices on the CPU; for OpenBLAS, with the kernels that it chose."""
        built = np.show_config("dicts")["Build Dependencies"]["blas"]
        name = "OpenBLAS" if "openblas" in built["name"] else built["name"]
        chosen = [
            f"{each['version']} ({each['architecture']})"
            for each in threadpool_info()
            if each["internal_api"] == "openblas" and built["version"].startswith(each["version"])
        ]
        return f"{name} {chosen[0] if chosen else built['version']}"

    def repeated(self, block, shape, dtype):
        """A new tensor, filled by repeating a 1-D host array whose values `dtype` holds exactly."""
        return np.resize(block.astype(numpy_dtype(dtype)), shape)

    def function(self, case):
        return partial(case.function, self.library)

    def to_host(self, tensor):
        return np.asarray(tensor)

    def activate(self):
        """Puts its settings in force. If it says True, its next call is as slow as a first one."""
        return False

    def at_its_best(self):
        """The context in which it makes its operands and runs."""
        return nullcontext()

    def wait(self, result):
        """Needed only where the work is not on the stream that the harness times."""

    def peak_bytes(self, call):
        """The most memory that a call holds at once, its result included; None if unknown."""
        return _traced_peak(call) if self.device == "cpu" else None

    def release(self):
        """Gives back cached memory, and forgets compiled code."""


class TorchLike(Contender):
    def repeated(self, block, shape, dtype):
        count = prod(shape)
        uploaded = self.library.from_numpy(block).to(self.device).to(getattr(self.library, dtype))
        return uploaded.repeat(-(-count // block.size))[:count].view(shape)

    def to_host(self, tensor):
        on_host = tensor.cpu()
        return (on_host.float() if on_host.dtype == self.library.bfloat16 else on_host).numpy()

    def peak_bytes(self, call):
        if self.device == "cpu":
            return _traced_peak(call) if self.name == OURS else None
        cuda = self.library.cuda
        cuda.reset_peak_memory_stats()
        before = cuda.memory_allocated()
        call()
        return cuda.max_memory_allocated() - before

    def release(self):
        if self.device != "cpu":
            self.library.cuda.empty_cache()


def _replaying(function):
    """With a graph for each set of operands."""

    @cache
    def captured(*operands):
        graph = gpu_tensor.cuda.CUDAGraph()
        with gpu_tensor.cuda.graph(graph):
            return graph, function(*operands)

    def replay(*operands):
        graph, results = captured(*operands)
        graph.replay()
        return results

    return replay


class GpuTensor(TorchLike):
    name, blas_library = OURS, "default"

    def __init__(self, device):
        self.device = device
        self.module = self.library = gpu_tensor

    def function(self, case):
        function = super().function(case)
        function = gpu_tensor.compile(function) if case.is_fused else function
        return _replaying(function) if case.is_replayed else function

    def activate(self):
        prefer = gpu_tensor.backends.cuda.preferred_blas_library
        return prefer() != prefer(self.blas_library)


class OwnKernels(GpuTensor):
    """It runs beside the default wherever cuBLAS is installed, and is not a peer."""

    name, blas_library = OWN_KERNELS, "gpu_tensor"


class Torch(TorchLike):
    name = EAGER

    def __init__(self, device):
        import torch

        self.device = device
        self.module = self.library = torch
        self.library.ones(1, device=device)  # raises if this build cannot use the device
        if device != "cpu":
            torch.backends.cudnn.allow_tf32 = False  # its convolutions use TF32 by default
            torch.backends.cudnn.benchmark = True

    @property
    def blas(self):
        name = re.search(r"BLAS_INFO=(\w+)", self.library.__config__.show())
        return name[1].upper() if name else "unknown"

    @contextmanager
    def at_its_best(self):
        with fairness.torch_cores(), self.library.inference_mode():
            yield


class TorchCompile(Torch):
    name = "torch.compile"

    def function(self, case):
        torch, function = self.library, case.function
        return torch.compile(lambda *operands: function(torch, *operands), dynamic=False)

    def release(self):
        # Past eight compiles of one function, it would quietly run eagerly.
        self.library.compiler.reset()
        super().release()


class CuPy(Contender):
    name = "cupy"

    def __init__(self, device):
        import cupy

        self.device, self.module = device, cupy
        self.library = ArraySpelling(self.module)

    def repeated(self, block, shape, dtype):
        count, cupy = prod(shape), self.module
        uploaded = cupy.asarray(block.astype(numpy_dtype(dtype)))
        return cupy.tile(uploaded, -(-count // block.size))[:count].reshape(shape)

    def to_host(self, tensor):
        return tensor.get()


class Jax(Contender):
    name = "jax"

    def __init__(self, device):
        # By default it takes three quarters of the card at once, and it never gives memory back.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # its old name; both is an error
            os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "0.3")
        import jax

        self.device, self.module = device, jax
        self.module.config.update("jax_default_matmul_precision", "highest")  # not TF32
        self.place = self.module.devices(device)[0]
        self.library = JaxSpelling(self.module)

    def repeated(self, block, shape, dtype):
        jax = self.module
        uploaded = jax.device_put(block.astype(numpy_dtype(dtype)), self.place)
        return jax.jit(jax.numpy.resize, static_argnums=1)(uploaded, shape)

    def function(self, case):
        return self.module.jit(super().function(case))

    def wait(self, result):
        self.module.block_until_ready(result)

    def peak_bytes(self, call):
        return None

    def release(self):
        self.module.clear_caches()


PEERS = {kind.name: kind for kind in (Torch, Contender, TorchCompile, CuPy, Jax)}
USUAL_PEERS = {"cpu": [EAGER, "numpy"], "cuda": [EAGER, "torch.compile", "cupy", "jax"]}
EAGER_CONTENDERS = (OURS, EAGER, "numpy")
