"""Cases that reach every kernel variant. `python -m gpu_tensor check` runs them on the user's GPU,
and the tests run them in the simulator and compile each one's kernels with NVRTC.
"""

from gpu_tensor.backends.cuda.checks import (
    attention,
    complex_numbers,
    convolution,
    distances,
    float8,
    fusion,
    gather,
    graphs,
    linalg_small,
    map,
    matmul,
    matmul_skinny,
    matmul_tiny,
    random,
    reduce,
    resample,
    scan,
    scatter,
    softmax,
    topk,
)
from gpu_tensor.backends.cuda.checks.case import Case


def all_cases() -> list[Case]:
    matrices = convolution, linalg_small, matmul, matmul_skinny, matmul_tiny
    lines = reduce, resample, scan, softmax, topk
    modules = attention, distances, fusion, gather, graphs, map, *matrices, random, scatter, *lines
    return [case for module in (*modules, complex_numbers, float8) for case in module.CASES]
