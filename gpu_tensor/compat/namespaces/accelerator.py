"""`cuda`, under PyTorch's name for any kind of GPU."""

from gpu_tensor import devices
from gpu_tensor.cuda import current_device as current_device_index
from gpu_tensor.cuda import device_count, empty_cache, is_available, synchronize

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "empty_cache", "is_available",
    "synchronize",
]  # fmt: skip


def current_accelerator(check_available: bool = False) -> devices.device | None:
    return devices.device("cuda") if is_available() else None
