"""The categorical distribution."""

from __future__ import annotations

import math
from functools import cached_property

from gpu_tensor import random
from gpu_tensor._tensor import Tensor
from gpu_tensor.base import Size
from gpu_tensor.distributions import constraints
from gpu_tensor.distributions.constraints import Constraint
from gpu_tensor.distributions.distribution import Parametric, Shape
from gpu_tensor.distributions.utils import (
    broadcast_all,
    logits_to_probs,
    only_one,
    probs_to_logits,
    weighted,
)
from gpu_tensor.ops.pointwise import common_dtype
from gpu_tensor.ops.ranges import arange
from gpu_tensor.ops.views import broadcast_shapes


class Categorical(Parametric):
    """An index along the last dim of `probs` or of `logits`, which need not be normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, given = only_one("Categorical", probs=probs, logits=logits)
        (given,) = broadcast_all(given)
        if not given.ndim:
            raise ValueError(f"Categorical: {name} must have a dim of classes")
        if name == "probs":
            self.probs = given / given.sum(-1, True)
        else:
            self.logits = given.log_softmax(-1, dtype=common_dtype(given, 1.0))
        self._num_events = given.shape[-1]
        super().__init__(given.shape[:-1], (), validate_args)

    @cached_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    @cached_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def param_shape(self) -> Size:
        return Size((*self._batch_shape, self._num_events))

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self._batch_shape, math.nan)  # classes are not quantities

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rows = self.probs.reshape(-1, self._num_events)
        drawn = random.multinomial(rows, math.prod(sample_shape), replacement=True)
        return drawn.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        shape = broadcast_shapes(self._checked(value).shape, self._batch_shape)
        classes = value.long().expand(shape).unsqueeze(-1)
        return self.logits.expand(*shape, -1).gather(-1, classes).squeeze(-1)

    def entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._over_batch(arange(self._num_events, device=self.probs.device), expand)
