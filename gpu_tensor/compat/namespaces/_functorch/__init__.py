"""PyTorch's autograd compiler, of which programs use only the settings."""

from . import config

__all__ = ["config"]
