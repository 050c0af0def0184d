"""The activation functions that are also methods. The others are in nn/."""

from __future__ import annotations

from gpu_tensor.base import Tensor
from gpu_tensor.core.layer_operators import HARDSHRINK, LEAKY_RELU
from gpu_tensor.ops import views
from gpu_tensor.ops.arguments import public, require_float, require_one_dtype
from gpu_tensor.ops.elementwise import apply


@public
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with one slope, or with one for each channel along dim 1."""
    spec, slopes = input._spec, weight._spec
    require_float("prelu", spec)
    require_one_dtype("prelu", spec, slopes)
    channels = spec.shape[1] if spec.rank > 1 else 1
    if slopes.rank > 1 or slopes.numel not in (1, channels):
        raise RuntimeError(f"prelu: weight {slopes.shape} does not fit {channels} channels")
    shape = (slopes.numel, *(1,) * (spec.rank - 2)) if slopes.numel != 1 else ()
    return apply(LEAKY_RELU, input, views.reshaped(weight, shape))


@public
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 where |x| is at most `lambd`, else x."""
    require_float("hardshrink", input._spec)
    return apply(HARDSHRINK, input, float(lambd))
