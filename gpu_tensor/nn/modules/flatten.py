"""Layers that join and split dims."""

from __future__ import annotations

from collections.abc import Sequence

from gpu_tensor._tensor import Tensor
from gpu_tensor.nn.modules.stateless import Stateless
from gpu_tensor.ops.views import flatten

__all__ = ["Flatten", "Unflatten"]


class Flatten(Stateless, function=flatten):
    """Joins a range of dims, by default all but the batch."""

    start_dim: int = 1
    end_dim: int = -1


class Unflatten(Stateless):
    """Splits a dim."""

    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
