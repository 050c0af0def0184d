"""PyTorch's utilities, as far as model files import them."""

from gpu_tensor.compat.absent import explainer

__getattr__ = explainer(__name__, deferred=("checkpoint", "data", "_pytree"))
