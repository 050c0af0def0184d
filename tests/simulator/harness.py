"""Runs hand-written kernels on the simulator without the library, to test it or a twin."""

import functools
import tempfile
from pathlib import Path

import cupy
import numpy as np

from . import arguments, compiler

KERNELS = Path(__file__).resolve().parents[2] / "kernels"

_folder = tempfile.TemporaryDirectory()


def load(source, architecture="sm_90"):
    """The RawKernel of a source, which may include the library's headers."""
    headers = {str(path.relative_to(KERNELS)): path.read_text() for path in KERNELS.rglob("*.cu*")}
    with tempfile.NamedTemporaryFile(dir=_folder.name, delete=False) as file:
        file.write(compiler.compile(source, headers, architecture).image)
    name = compiler.ENTRY_POINT.search(source)["name"]
    return cupy.RawModule(path=file.name).get_function(name)


def build(source, architecture="sm_90"):
    """A function that launches a source's kernel, and checks its arguments."""
    return arguments.CheckedFunction(load(source, architecture).kernel)


def upload(array):
    array = np.ascontiguousarray(array)
    memory = cupy.cuda.alloc(array.nbytes)
    runtime = cupy.cuda.runtime
    runtime.memcpy(memory.ptr, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice)
    return memory


def download(memory, shape, dtype):
    array = np.empty(shape, dtype)
    runtime = cupy.cuda.runtime
    runtime.memcpy(array.ctypes.data, memory.ptr, array.nbytes, runtime.memcpyDeviceToHost)
    return array


class Cases:
    """Named snippets in one kernel, to share a compile.

    A snippet sees `data` and `out`, its thread's index `t`, the integer `plant`, and 64 floats
    each of static (`tile`) and dynamic (`dynamic`) shared memory.
    """

    def __init__(self, bodies, preamble=""):
        self.bodies, self.preamble = bodies, preamble

    @functools.cached_property
    def kernel(self):
        cases = (f"case {i}: {{\n{body}\n}} break;" for i, body in enumerate(self.bodies.values()))
        return build(f"""{self.preamble}
            extern "C" __global__ void cases(
                const float* __restrict__ data, float* out, int which, int plant) {{
              __shared__ float tile[64];
              float* dynamic = (float*)sim::dynamic_shared(16);
              int t = threadIdx.x;
              switch (which) {{ {"".join(cases)} }}
            }}""")

    def run(self, name, data, *, blocks=1, threads=32, plant=0):
        """Returns `out`, which has the shape of `data`."""
        out = cupy.cuda.alloc(data.nbytes)
        which = list(self.bodies).index(name)
        given = (upload(data), out, np.int32(which), np.int32(plant))
        self.kernel((blocks,), (threads,), given, shared_mem=256)
        return download(out, data.shape, data.dtype)
