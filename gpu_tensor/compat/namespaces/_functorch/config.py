"""Takes any setting of PyTorch's autograd compiler, to no effect."""
