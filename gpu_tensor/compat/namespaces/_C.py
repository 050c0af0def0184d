"""What torchvision and timm call of PyTorch's core on their way. Every other name raises."""

from gpu_tensor.compat.absent import explainer
from gpu_tensor.compat.gradients import NoChange as DisableTorchFunctionSubclass

__all__ = ["DispatchKeySet", "DisableTorchFunctionSubclass"]
__getattr__ = explainer(__name__)


def DispatchKeySet(key: object) -> frozenset[object]:
    return frozenset([key])


def _log_api_usage_once(name: str) -> None:
    pass


def _get_tracing_state() -> None:
    return None
