"""What exists only because code written for PyTorch asks for it."""

import os

NAMESPACES = os.path.join(os.path.dirname(__file__), "namespaces")
DEFERRED = (
    "accelerator", "amp", "autograd", "compiler", "distributed", "fx", "hub", "jit", "library",
    "masked", "mps", "multiprocessing", "onnx", "profiler", "types", "utils", "version", "xpu",
    "_C", "_dynamo", "_functorch", "_inductor",
)  # fmt: skip
