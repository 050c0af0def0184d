"""The normal distribution."""

from __future__ import annotations

import math

from gpu_tensor import random, special
from gpu_tensor._tensor import Tensor
from gpu_tensor.distributions import constraints
from gpu_tensor.distributions.distribution import Parametric, Shape
from gpu_tensor.distributions.utils import (
    broadcast_all,
)

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Normal(Parametric):
    """Normal distributions with means `loc` and standard deviations `scale`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        loc, shape = self.loc, self._extended_shape(sample_shape)
        return loc.addcmul(random.randn(shape, dtype=loc.dtype, device=loc.device), self.scale)

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        gap = self._standardized(value)
        return (-_LOG_ROOT_TAU - self.scale.log()).addcmul(gap, gap, value=-0.5)

    def cdf(self, value: Tensor) -> Tensor:
        return special.ndtr(self._standardized(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc.addcmul(special.ndtri(value), self.scale)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_ROOT_TAU)
