"""PyTorch's modules that model code touches on its way, one for each.

This folder is on the package's `__path__`, so they are imported as `gpu_tensor.jit` and so on.
"""
