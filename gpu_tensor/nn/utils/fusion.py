"""Folds a batch normalisation into the convolution before it."""

from copy import deepcopy
from typing import Any

from gpu_tensor.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval"]


def fuse_conv_bn_eval(conv: Any, bn: Any, transpose: bool = False) -> Any:
    """A copy of `conv` that gives `bn(conv(x))`. Both must be in eval mode."""
    if conv.training or bn.training or bn.running_var is None:
        raise AssertionError("fuse_conv_bn_eval: needs eval mode, and running statistics")
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    bias = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
    if transpose:  # (groups, inputs, outputs, taps)
        weight = conv.weight.unflatten(0, (conv.groups, -1)).flatten(3)
        weight = weight * scale.view(conv.groups, 1, -1, 1)
    else:
        weight = conv.weight.flatten(1) * scale[:, None]
    fused = deepcopy(conv)
    fused.weight = Parameter(weight.reshape(conv.weight.shape).to(conv.weight.dtype))
    fused.bias = Parameter((bias if bn.bias is None else bias + bn.bias).to(conv.weight.dtype))
    return fused
