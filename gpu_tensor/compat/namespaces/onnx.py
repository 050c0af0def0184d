"""Nothing is exported. Every other name raises when it is called."""

from gpu_tensor.compat.absent import explainer

__all__ = ["is_in_onnx_export"]
__path__: list[str] = []
__getattr__ = explainer(__name__)


def is_in_onnx_export() -> bool:
    return False
