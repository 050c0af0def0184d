"""Under the real CuPy, the simulated driver refuses what a card would refuse or get wrong."""

import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cupy
import numpy as np
import pytest

from gpu_tensor.backends.cuda.runtime import driver
from tests import simulator
from tests.simulator import KernelFault, compiler, pools
from tests.simulator.arguments import CheckedFunction
from tests.simulator.harness import KERNELS, build, download, load, upload

DriverError = cupy.cuda.driver.CUDADriverError
runtime = cupy.cuda.runtime

FILL = """
    struct Parameters { long long stride; };
    extern "C" __global__ void __launch_bounds__(2 * (32 + 32), 1)
    fill(double* out, double value, long long start, const __grid_constant__ Parameters p) {
      __shared__ double staged[128];
      int t = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
      int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
      long long i = start + t + block * blockDim.x * blockDim.y * blockDim.z;
      staged[t] = value + i;
      __syncthreads();
      out[i * p.stride] = staged[t];
    }
"""


@functools.cache
def raw_fill(architecture="sm_90"):
    return load(FILL, architecture)


def fill():
    return CheckedFunction(raw_fill().kernel)


def arguments(pointer, value=0.5, stride=1):
    return pointer, value, 0, np.array([(stride,)], [("stride", np.int64)])


def test_arguments_and_indices_reach_the_kernel():
    out = cupy.cuda.alloc(8 * 576)
    fill()((2, 3, 4), (4, 3, 2), arguments(out.ptr))
    np.testing.assert_array_equal(download(out, 576, np.float64), np.arange(576) + 0.5)


@pytest.mark.parametrize(
    ("position", "replacement", "error", "message"),
    [
        (0, [], KernelFault, "takes 4 arguments, not 3"),
        (1, [1], KernelFault, "argument 1 should be 8 bytes of float"),
        (1, [np.float32(1)], KernelFault, "argument 1 .* is 4 bytes"),
        (2, [0.0], KernelFault, "argument 2 should be 8 bytes of integer"),
        (2, [True], KernelFault, "argument 2 .* is 1 bytes"),
        (2, [2**64], OverflowError, None),
        (3, [np.zeros(1, "i8,i8")], KernelFault, "argument 3 should be 8 bytes of structure"),
        (0, [np.zeros(2)], TypeError, "of size one can be passed by value"),
        (0, ["text"], TypeError, "Unsupported type"),
    ],
)
def test_wrong_argument(position, replacement, error, message):
    given = list(arguments(cupy.cuda.alloc(8)))
    given[position : position + 1] = replacement
    with pytest.raises(error, match=message):
        fill()((1,), (1,), tuple(given))


@pytest.mark.parametrize(
    ("grid", "block", "error"),
    [
        ((0,), (1,), KernelFault),
        ((2**31,), (1,), DriverError),
        ((1, 65536), (1,), DriverError),
        ((1,), (129,), DriverError),
        ((1,), (1, 1, 65), DriverError),
        ([1], (1,), TypeError),
    ],
)
def test_launch_limits(grid, block, error):
    with pytest.raises(error, match=r"extents|too large|over 128 threads|tuple"):
        fill()(grid, block, arguments(cupy.cuda.alloc(8)))


def test_shared_memory_over_48_kb_needs_an_opt_in_that_the_card_allows():
    with cupy.cuda.Device(1):
        kernel = raw_fill("sm_75")
        launch = functools.partial(kernel, (1,), (1,), arguments(cupy.cuda.alloc(8)))
        launch(shared_mem=47 * 1024)  # The kernel has 1 KB of its own.
        with pytest.raises(DriverError, match="INVALID_VALUE"):
            launch(shared_mem=47 * 1024 + 1)
        with pytest.raises(DriverError, match="INVALID_VALUE"):
            kernel.max_dynamic_shared_size_bytes = 63 * 1024 + 1
        kernel.max_dynamic_shared_size_bytes = 63 * 1024
        launch(shared_mem=63 * 1024)


def test_stale_host_and_foreign_pointers_are_faults():
    stale = cupy.cuda.alloc(8).ptr
    host = np.zeros(1)
    with cupy.cuda.Device(4):
        foreign = cupy.cuda.alloc(8)
    for pointer in stale, host.ctypes.data, foreign.ptr:
        with pytest.raises(KernelFault, match=r"no live allocation|of device 4 from device 0"):
            fill()((1,), (1,), arguments(pointer))
    assert host[0] == 0


@pytest.mark.parametrize("reuses_blocks", [False, True])
def test_bounds_hold_to_the_byte_in_the_pools_rounded_blocks(reuses_blocks, monkeypatch):
    monkeypatch.setattr(pools, "reuses_blocks", reuses_blocks)
    cupy.cuda.alloc(4096)  # which leaves a free block to cut from
    out = cupy.cuda.alloc(8 * 3 - 1)
    with pytest.raises(KernelFault, match="offset 16 of an allocation of 23 bytes"):
        fill()((1,), (3,), arguments(out))


def test_without_reuse_an_overrun_cannot_land_in_a_neighbour():
    cupy.cuda.alloc(4096)
    first, second = cupy.cuda.alloc(512), cupy.cuda.alloc(512)
    with pytest.raises(KernelFault, match="offset 512 of an allocation of 512 bytes"):
        fill()((1,), (65,), arguments(first))
    assert np.isnan(download(second, 64, np.float64)).all()


def test_with_reuse_the_pool_hands_a_block_out_again_and_it_is_poisoned(monkeypatch):
    monkeypatch.setattr(pools, "reuses_blocks", True)
    cupy.get_default_memory_pool().free_all_blocks()
    address = upload(np.zeros(2**20)).ptr
    again = cupy.cuda.alloc(8 * 2**20)
    assert again.ptr == address
    assert np.isnan(download(again, 2**20, np.float64)).all()


def test_a_call_that_is_not_simulated_says_so():
    with pytest.raises(runtime.CUDARuntimeError, match="cudaMallocManaged is not simulated"):
        runtime.mallocManaged(8)


def test_the_driver_needs_a_context_in_each_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="INVALID_CONTEXT"):
        pool.submit(driver.pop_context).result()


def test_a_kernel_reaches_pinned_memory_and_the_host_must_wait_to_see_it():
    pinned = cupy.cuda.alloc_pinned_memory(8)
    fill()((1,), (1,), arguments(pinned.ptr, 7.0))
    assert np.frombuffer(pinned, np.float64, 1) != 7
    runtime.deviceSynchronize()
    assert np.frombuffer(pinned, np.float64, 1) == 7


def test_a_kernel_belongs_to_its_architecture_and_a_stream_to_its_device():
    kernel, stream = raw_fill(), cupy.cuda.Stream()
    with cupy.cuda.Device(1), pytest.raises(DriverError, match="NO_BINARY_FOR_GPU"):
        kernel((1,), (1,), arguments(cupy.cuda.alloc(8)))
    with cupy.cuda.Device(4), pytest.raises(DriverError, match="INVALID_HANDLE"):
        kernel((1,), (1,), arguments(cupy.cuda.alloc(8)), stream=stream)


def test_a_truncated_binary_is_refused(tmp_path):
    (tmp_path / "short").write_bytes(Path(raw_fill().file_path).read_bytes()[:-1])
    with pytest.raises(DriverError, match="INVALID_IMAGE"):
        cupy.RawModule(path=str(tmp_path / "short")).get_function("fill")


def test_copies_are_checked():
    memory, host = upload(np.zeros(8, np.uint8)), np.zeros(9, np.uint8)
    with pytest.raises(KernelFault, match="out of bounds"):
        runtime.memcpyAsync(host.ctypes.data, memory.ptr, 9, runtime.memcpyDefault, 0)
    with pytest.raises(runtime.CUDARuntimeError, match="InvalidValue"):
        runtime.memcpyAsync(host.ctypes.data, memory.ptr, 8, runtime.memcpyHostToDevice, 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fresh_memory_is_nan(dtype):
    assert np.isnan(download(cupy.cuda.alloc(800), 100, dtype)).all()


def test_huge_allocations_work_until_the_card_is_full():
    pool = cupy.get_default_memory_pool()
    huge = cupy.cuda.alloc(50 << 30)
    fill()((1,), (5,), arguments(huge.ptr, stride=2**30 + 1))
    last = cupy.cuda.MemoryPointer(huge.mem, 4 * (2**30 + 1) * 8)
    assert download(last, 1, np.float64) == 4.5
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="53,687,091,200 bytes"):
        cupy.cuda.alloc(50 << 30)
    del huge, last
    assert pool.used_bytes() < 50 << 30
    cupy.cuda.alloc(50 << 30)


def test_threads_launch_at_once_each_on_its_own_device():
    kernel = raw_fill()

    def work(number):
        with cupy.cuda.Device(number % 2 * 4):
            out = cupy.cuda.alloc(8 * 1024)
            kernel((8,), (128,), arguments(out.ptr, float(number)))
            return download(out, 1024, np.float64)

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, range(200)))
    np.testing.assert_array_equal(found, np.arange(200)[:, None] + np.arange(1024))


def test_static_variables_that_would_upset_the_shared_slots_are_refused():
    source = FILL.replace("staged[t] = value", "static int a, b; staged[t] = a++ + b++")
    with pytest.raises(KernelFault, match="not __shared__"):
        build(source)


def test_every_ptx_header_has_a_twin():
    twins = {path.name for path in (compiler.HERE / "twins").iterdir()}
    assert {path.name for path in (KERNELS / "ptx").iterdir()} - twins == set()


SCRIPT = """
import os, subprocess, sys
import cupy

print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), *sys.argv[1:], flush=True)
if sys.argv[1] == "parent":
    subprocess.run([sys.executable, __file__, "child"])
    if os.fork() == 0:
        cupy.cuda.alloc(8)
    os.wait()
    sys.exit(3)
"""


def test_the_command_line_simulates_a_script_and_its_children(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "tests.simulator", tmp_path / "script.py", "parent", "--flag"]
    finished = subprocess.run(command, cwd=KERNELS.parent, capture_output=True, text=True)
    assert finished.stdout == "Simulated H100 parent --flag\nSimulated H100 child\n"
    assert "forked after CUDA started" in finished.stderr
    assert finished.returncode == 3


def test_a_limit_on_addresses_is_reported():
    code = (
        "import resource as r, cupy; r.setrlimit(r.RLIMIT_AS, (1 << 36,) * 2); cupy.cuda.alloc(8)"
    )
    command, environment = [sys.executable, "-c", code], simulator.child_environment()
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert finished.returncode == 1
    assert "could not map its 16 TiB of addresses" in finished.stderr
