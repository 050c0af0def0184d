"""What both directions share: tensors seen by group, and the sharing out of blocks."""

from collections.abc import Callable
from math import prod
from typing import Any

from gpu_tensor.backends.cpu import blocks, matmul, products
from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Convolution
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis

# A block's axes begin with these. The result's spatial axes follow.
GROUP, OUTPUT, IMAGE, SPATIAL = range(4)

_NANOSECONDS_PER_PRODUCT, _NANOSECONDS_PER_ELEMENT = 0.01, 0.3


def by_group(images: Tensor, groups: int) -> Array:
    """(N, C, *sizes) as a view (groups, C / groups, N, *sizes)."""
    array: Array = images._array.swapaxes(0, 1)
    return array.reshape(groups, -1, *array.shape[1:])


def filters_by_group(weight: Tensor, groups: int) -> Array:
    array: Array = weight._array
    return array.reshape(groups, -1, *array.shape[1:])


def bias_by_group(bias: Tensor, groups: int, rank: int) -> Array:
    """A view that broadcasts to a result's `by_group`, which has `rank` spatial axes."""
    array: Array = bias._array
    return array.reshape(groups, -1, 1, *[1] * rank)


def multiplier(element: dtype) -> Callable[[Array, Array, Array | None], Any]:
    return products.floats if element.is_inexact else products.integers


def tasks_worth(work: Convolution) -> int:
    """How many threads the work would repay waking."""
    source, weight = work.tensors[:2]
    moved = (source.numel + work.result.numel) * min(prod(weight.shape[2:]), 3) + weight.numel
    time = work.multiplications * _NANOSECONDS_PER_PRODUCT + moved * _NANOSECONDS_PER_ELEMENT
    return max(1, min(matmul.TASKS, int(time / matmul.TASK_NANOSECONDS)))


def even_piece(size: int, most: int) -> int:
    """The length of equal pieces of an axis, from 1 to `most`."""
    return blocks.fit([Axis(size, ())], most)[0]


def block_count(axes: list[Axis], sizes: list[int]) -> int:
    return prod([-(-axis.size // size) for axis, size in zip(axes, sizes, strict=True)])
