"""Takes any setting of PyTorch's code generator, to no effect."""

from types import SimpleNamespace

triton, cpp = SimpleNamespace(), SimpleNamespace()
