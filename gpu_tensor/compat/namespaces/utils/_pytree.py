"""Libraries register their containers for PyTorch's tracers, which never run here."""

from typing import Any

from gpu_tensor.compat.absent import explainer

__all__ = ["register_pytree_node"]
__getattr__ = explainer(__name__)


def register_pytree_node(*arguments: Any, **keywords: Any) -> None:
    pass
