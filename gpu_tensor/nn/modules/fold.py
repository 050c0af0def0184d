"""Layers that turn patches into columns, and back."""

from gpu_tensor.nn.modules.stateless import Stateless
from gpu_tensor.nn.patches import Sizes, fold, unfold

__all__ = ["Fold", "Unfold"]


class Fold(Stateless, function=fold):
    """Applies `fold`."""

    output_size: Sizes
    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1


class Unfold(Stateless, function=unfold):
    """Applies `unfold`."""

    kernel_size: Sizes
    dilation: Sizes = 1
    padding: Sizes = 0
    stride: Sizes = 1
