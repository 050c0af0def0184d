"""PyTorch's code generator, of which programs use only the settings."""

from . import config

__all__ = ["config"]
