"""There is only this process. Every other name raises when it is called."""

from gpu_tensor.compat.absent import explainer

__all__ = ["is_available", "is_initialized", "is_nccl_available", "is_torchelastic_launched"]
__path__: list[str] = []
__getattr__ = explainer(__name__)


def is_available() -> bool:
    return False


is_initialized = is_nccl_available = is_torchelastic_launched = is_available
