"""The Bernoulli distribution."""

from __future__ import annotations

import math
from functools import cached_property

from gpu_tensor import random
from gpu_tensor._tensor import Tensor
from gpu_tensor.base import Size
from gpu_tensor.distributions import constraints
from gpu_tensor.distributions.distribution import Parametric, Shape
from gpu_tensor.distributions.utils import (
    broadcast_all,
    logits_to_probs,
    only_one,
    probs_to_logits,
)
from gpu_tensor.nn.functional import binary_cross_entropy_with_logits
from gpu_tensor.ops.ranges import arange


class Bernoulli(Parametric):
    """1 with probability `probs`, or with log-odds `logits`; else 0."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = only_one("Bernoulli", probs=probs, logits=logits)
        (given,) = broadcast_all(given)
        setattr(self, name, given)
        super().__init__(given.shape, (), validate_args)

    @cached_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @cached_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> Size:
        return self._batch_shape

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self.probs.round().where(self.probs != 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return random.bernoulli(self.probs.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast_all(self.logits, self._checked(value))
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._over_batch(arange(2, dtype=self.probs.dtype, device=self.probs.device), expand)
