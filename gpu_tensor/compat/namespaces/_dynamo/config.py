"""Takes any setting of PyTorch's compiler, to no effect."""
