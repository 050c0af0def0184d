"""The uniform distribution."""

from __future__ import annotations

import math

from gpu_tensor import random
from gpu_tensor._tensor import Tensor
from gpu_tensor.distributions import constraints
from gpu_tensor.distributions.constraints import Constraint
from gpu_tensor.distributions.distribution import Parametric, Shape
from gpu_tensor.distributions.utils import (
    broadcast_all,
)


class Uniform(Parametric):
    """Uniform distributions from `low` up to, but not including, `high`."""

    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @property
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return self.low / 2 + self.high / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def stddev(self) -> Tensor:
        return (self.high - self.low) / math.sqrt(12)

    @property
    def variance(self) -> Tensor:
        return self.stddev.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        low, shape = self.low, self._extended_shape(sample_shape)
        values = self.icdf(random.rand(shape, dtype=low.dtype, device=low.device))
        return low.where(values >= self.high, values)  # rounding can reach `high`

    def log_prob(self, value: Tensor) -> Tensor:
        is_within = (self.low <= self._checked(value)) & (value < self.high)
        return (-self.entropy()).where(is_within, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low.lerp(self.high, value)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
