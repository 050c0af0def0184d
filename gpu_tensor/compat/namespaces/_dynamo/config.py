"""Takes any setting of PyTorch's compiler, to no effect."""

cache_size_limit = recompile_limit = 8  # programs read these in order to raise them
