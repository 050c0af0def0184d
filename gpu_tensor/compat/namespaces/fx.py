"""Marks for PyTorch's symbolic tracer, which never runs here."""

from typing import Any

from gpu_tensor.compat.absent import explainer

__all__ = ["wrap", "Proxy"]
__path__: list[str] = []
__getattr__ = explainer(__name__)


def wrap(fn_or_name: Any) -> Any:
    return fn_or_name


class Proxy:
    """For `isinstance`: no value is one."""
