"""Labels for PyTorch's profiler. Every other name raises when it is called."""

from gpu_tensor.compat.absent import explainer
from gpu_tensor.compat.gradients import NoChange as record_function

__all__ = ["record_function"]
__getattr__ = explainer(__name__)
