"""The base class of distributions: their shapes, and the checks of parameters and values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

from gpu_tensor._tensor import Tensor
from gpu_tensor.base import Size
from gpu_tensor.distributions.constraints import Constraint

Shape = Sequence[int]


class Distribution:
    """A batch of distributions. A sample has shape `sample_shape + batch_shape + event_shape`.

    Unless `validate_args` is False, parameters and values are checked, which waits for the device.
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = MappingProxyType({})  # a constraint for each parameter, by its name
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_derived = isinstance(getattr(type(self), name, None), cached_property)
            if name in vars(self) or not is_derived:
                self._require(name, getattr(self, name), constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, not {value!r}")
        Distribution._validate_args = value

    def _require(self, name: str, value: Tensor, constraint: Constraint) -> None:
        if not constraint.check(value).all():
            raise ValueError(f"{type(self).__name__}: {name} must be {constraint}, but is {value}")

    def _validate_sample(self, value: Tensor) -> None:
        name, events = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, not {type(value).__name__}")
        shape, wanted = tuple(value.shape), tuple(self._extended_shape())
        pairs = zip(shape[::-1], wanted[::-1], strict=False)
        if shape[len(shape) - len(events) :] != events or any(1 != a != b != 1 for a, b in pairs):
            raise ValueError(f"{name}: a value of shape {shape} does not fit shape {wanted}")
        if self.support is not None:
            self._require("the value", value, self.support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        raise self._lacks("expand")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def _parameters_at_hand(self) -> dict[str, Tensor]:
        return {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}

    def __repr__(self) -> str:
        parameters = self._parameters_at_hand().items()
        listed = ", ".join(f"{name}: {x if x.numel() == 1 else x.shape}" for name, x in parameters)
        return f"{type(self).__name__}({listed})"


class Parametric(Distribution):
    """A distribution whose only tensors of the batch's shape are those in `arg_constraints`."""

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Self:
        """The same distributions, repeated to a larger batch without a copy."""
        new = object.__new__(type(self)) if _instance is None else _instance
        vars(new).update(vars(self), _batch_shape=Size(batch_shape))
        for name, value in self._parameters_at_hand().items():
            events = value.shape[len(self._batch_shape) :]
            setattr(new, name, value.expand((*batch_shape, *events)))
        return new

    def _over_batch(self, values: Tensor, expand: bool) -> Tensor:
        """Values along a first dim, before those of the batch."""
        values = values.reshape(-1, *(1,) * len(self._batch_shape))
        return values.expand(-1, *self._batch_shape) if expand else values
