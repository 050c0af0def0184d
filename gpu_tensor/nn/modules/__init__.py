"""The module classes. What a file lists in its `__all__` is also a name of `nn`."""
# ruff: noqa: F403

from gpu_tensor.nn.modules.module import *
from gpu_tensor.nn.parameter import *
