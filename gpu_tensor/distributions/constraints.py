"""The sets of values that parameters and samples must lie in."""

from __future__ import annotations

from collections.abc import Callable

from gpu_tensor import linalg
from gpu_tensor._tensor import Tensor
from gpu_tensor.dtypes import finfo

Bound = Tensor | float


class Constraint:
    """A set of values, each of which spans the last `event_dim` dims of a tensor."""

    event_dim = 0
    is_discrete = False

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return type(self).__name__.lstrip("_")


class _Rule(Constraint):
    def __init__(
        self,
        words: str,
        check: Callable[..., Tensor],
        event_dim: int = 0,
        is_discrete: bool = False,
    ) -> None:
        self._words, self._check = words, check
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self._check(value)

    def __repr__(self) -> str:
        return self._words


def _shown(bound: Bound) -> str:
    return "the other bound" if isinstance(bound, Tensor) else str(bound)


def greater_than(lower_bound: Bound) -> Constraint:
    return _Rule(f"greater than {_shown(lower_bound)}", lambda x: x > lower_bound)


def less_than(upper_bound: Bound) -> Constraint:
    return _Rule(f"less than {_shown(upper_bound)}", lambda x: x < upper_bound)


def interval(lower_bound: Bound, upper_bound: Bound) -> Constraint:
    has_tensor = isinstance(lower_bound, Tensor) or isinstance(upper_bound, Tensor)
    words = "within the bounds" if has_tensor else f"from {lower_bound} to {upper_bound}"
    return _Rule(words, lambda x: (x >= lower_bound) & (x <= upper_bound))


def integer_interval(lower_bound: int, upper_bound: int) -> Constraint:
    within = interval(lower_bound, upper_bound)

    def check(value: Tensor) -> Tensor:
        is_within = within.check(value)
        return is_within & (value == value.floor()) if value.is_floating_point() else is_within

    return _Rule(f"a whole number {within}", check, is_discrete=True)


def _is_simplex(value: Tensor) -> Tensor:
    slack = max(1e-6, 2 * finfo(value.dtype).eps)
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < slack)


def _is_lower_cholesky(value: Tensor) -> Tensor:
    return (value == value.tril()).all((-2, -1)) & (value.diagonal(0, -2, -1) > 0).all(-1)


def _is_positive_definite(value: Tensor) -> Tensor:
    is_symmetric = value.isclose(value.mT, atol=1e-6).all((-2, -1))
    return is_symmetric & (linalg.cholesky_ex(value).info == 0)


real = _Rule("a number, not NaN", lambda x: x == x)
real_vector = _Rule("a vector without NaN", lambda x: (x == x).all(-1), 1)
positive = greater_than(0)
nonnegative = _Rule("at least 0", lambda x: x >= 0)
unit_interval = interval(0, 1)
boolean = integer_interval(0, 1)
simplex = _Rule("probabilities of at least 0 that add up to 1", _is_simplex, 1)
lower_cholesky = _Rule("lower triangular with a positive diagonal", _is_lower_cholesky, 2)
positive_definite = _Rule("symmetric and positive-definite", _is_positive_definite, 2)
