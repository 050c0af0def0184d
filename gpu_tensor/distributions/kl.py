"""The Kullback-Leibler divergence of one distribution from another."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product

from gpu_tensor import linalg
from gpu_tensor._tensor import Tensor
from gpu_tensor.core.caching import Function
from gpu_tensor.distributions.bernoulli import Bernoulli
from gpu_tensor.distributions.categorical import Categorical
from gpu_tensor.distributions.distribution import Distribution
from gpu_tensor.distributions.multivariate_normal import (
    MultivariateNormal,
    half_log_determinant,
    squared_mahalanobis,
)
from gpu_tensor.distributions.normal import Normal
from gpu_tensor.distributions.uniform import Uniform
from gpu_tensor.distributions.utils import weighted
from gpu_tensor.nn.functional import logsigmoid

_FORMULAS: dict[tuple[type, type], Callable[..., Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Function], Function]:
    """A decorator that gives `kl_divergence` its formula for two classes and their subclasses."""

    def register(formula: Function) -> Function:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of p.log_prob - q.log_prob, for two distributions of one kind."""
    for kinds in product(type(p).__mro__, type(q).__mro__):
        if kinds in _FORMULAS:
            return _FORMULAS[kinds](p, q)
    raise NotImplementedError(
        f"kl_divergence: no formula for {type(p).__name__} from {type(q).__name__}; "
        "register_kl adds one"
    )


def _outcome_term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    return weighted(p, log_ratio.where(q != 0, math.inf))


@register_kl(Categorical, Categorical)
def _of_categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _outcome_term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _of_bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _outcome_term(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    zeros = _outcome_term(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))
    return ones + zeros


@register_kl(Normal, Normal)
def _of_normals(p: Normal, q: Normal) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() - 1 + gap.square()) / 2 - ratio.log()


@register_kl(Uniform, Uniform)
def _of_uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).where((q.low <= p.low) & (p.high <= q.high), math.inf)


@register_kl(MultivariateNormal, MultivariateNormal)
def _of_multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    (width,), (other_width,) = p.event_shape, q.event_shape
    if width != other_width:
        raise ValueError(f"kl_divergence: vectors of {width} and of {other_width} numbers differ")
    own, other = p._unbroadcasted_scale_tril, q._unbroadcasted_scale_tril
    trace = linalg.solve_triangular(other, own, upper=False).square().sum((-2, -1))
    spread = (trace - width + squared_mahalanobis(other, p.loc - q.loc)) / 2
    return spread + half_log_determinant(other) - half_log_determinant(own)
