"""On the `__path__` of `gpu_tensor.cuda`."""
