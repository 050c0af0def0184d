"""A bilinear form for each output feature."""

from gpu_tensor.base import Tensor
from gpu_tensor.nn.layers import linear
from gpu_tensor.ops.arguments import public


@public
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input1 @ weight[k] @ input2 + bias[k], for each k, along the inputs' last dim."""
    first, second, shape = input1._spec.shape, input2._spec.shape, weight._spec.shape
    if len(shape) != 3 or first[:-1] != second[:-1] or (*first[-1:], *second[-1:]) != shape[1:]:
        raise RuntimeError(f"bilinear: shapes {first} and {second} do not fit a weight of {shape}")
    halves = linear(input2, weight.flatten(0, 1)).unflatten(-1, shape[:2])
    result: Tensor = (halves @ input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result + bias
