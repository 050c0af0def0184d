"""PyTorch's choice among its attention kernels. It is a hint here, where the planner chooses."""

from enum import Enum

from gpu_tensor.compat.gradients import NoChange as sdpa_kernel

__all__ = ["SDPBackend", "sdpa_kernel"]
__path__: list[str] = []  # for the placeholder of flex_attention


class SDPBackend(Enum):
    ERROR = -1
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4
