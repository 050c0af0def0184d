"""The device that a run is on: its clock, and how large a case suits it."""

import platform
import re
import time
from contextlib import suppress
from dataclasses import replace
from math import inf
from pathlib import Path

import gpu_tensor as gt
from gpu_tensor.backends.cuda.planners.matmul import tuned


def _processor():
    """Linux names it only in this file."""
    with suppress(OSError, TypeError):
        return re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    return platform.processor() or platform.machine()


class Machine:
    is_simulated = is_tiny = has_cublas = False

    def suits(self, family):
        is_scalable = family.workload is None
        is_for_other = family.gpu_only if self.device == "cpu" else family.cpu_only
        return (is_scalable or not self.is_tiny) and not is_for_other

    def make_tiny(self):
        self.is_tiny = True
        self.case_bytes, self.case_flops, self.cache_bytes = 32 << 10, 1 << 19, 0
        self.rounds, self.most_calls = 1, 2


class Cpu(Machine):
    device = name = "cpu"
    case_bytes, case_flops = 64 << 20, 5e9
    cache_bytes = 32 << 20
    rounds, batch_seconds, most_calls = 7, 0.025, 20_000
    half_dtype = None

    @property
    def details(self):
        return f"{_processor()}, {gt.get_num_threads()} threads"

    def fitted(self, case, family):
        if family.has_fixed_size:
            return case
        # NumPy and PyTorch are so slow at 16-bit products that any mean would flatter us.
        typed = case if family.cpu_only else replace(case, dtype="float32")
        return typed.fitted(self.case_bytes, self.case_flops)

    def seconds(self, work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    def settle(self):
        """Waits while the last contender's BLAS or OpenMP threads spin, as they do after a call."""
        for _ in range(100):
            busy = time.process_time()
            time.sleep(0.005)
            if time.process_time() - busy < 0.001:
                return


class Gpu(Machine):
    device = "cuda"
    case_flops = inf
    rounds, batch_seconds = 11, 0.01
    most_calls = 100  # more could fill the launch queue, and the host's time would include a wait

    def __init__(self):
        self.name = gt.cuda.get_device_name()  # raises, with the remedy, if there is no GPU
        import cupy

        from gpu_tensor.backends.cuda.libraries import cublas_api
        from gpu_tensor.backends.cuda.runtime import cupy_api

        card = cupy_api.describe(gt.cuda.current_device())
        free, total = cupy.cuda.runtime.memGetInfo()
        self.is_simulated = self.name.startswith("Simulated")
        self.has_cublas = cublas_api.library() is not None
        self.details = (
            f"sm_{card.capability}, {total / 2**30:.0f} GiB, {cupy_api.versions()}, "
            f"{cublas_api.release() or 'no cuBLAS'}, "
            f"{'tuned' if tuned.table_of(card) else 'default'} matmul kernels"
        )
        self.case_bytes = free // 16  # six contenders hold it at once, with their temporaries
        self.cache_bytes = card.l2_bytes
        self.half_dtype = "bfloat16" if card.capability >= 80 else "float16"
        self.seconds = lambda work: cupy_api.timed(work)()

    def fitted(self, case, family):
        return case if family.has_fixed_size else case.fitted(self.case_bytes, self.case_flops)

    def settle(self):
        gt.cuda.synchronize()


def machine_for(device, is_tiny):
    machine = Cpu() if device == "cpu" else Gpu()
    if is_tiny or machine.is_simulated:
        machine.make_tiny()
    return machine
