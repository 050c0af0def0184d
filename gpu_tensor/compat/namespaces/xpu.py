"""Scripts ask for Intel's GPUs while they choose a device."""

from gpu_tensor.backends.mps import is_available

__all__ = ["is_available", "device_count"]


def device_count() -> int:
    return 0
