"""Probability distributions, to sample from and to score values under."""

from gpu_tensor.compat.absent import explainer
from gpu_tensor.distributions import constraints as constraints
from gpu_tensor.distributions.bernoulli import Bernoulli
from gpu_tensor.distributions.categorical import Categorical
from gpu_tensor.distributions.distribution import Distribution
from gpu_tensor.distributions.kl import kl_divergence, register_kl
from gpu_tensor.distributions.multivariate_normal import MultivariateNormal
from gpu_tensor.distributions.normal import Normal
from gpu_tensor.distributions.uniform import Uniform

__getattr__ = explainer(__name__)
__all__ = [
    "Bernoulli", "Categorical", "Distribution", "MultivariateNormal", "Normal", "Uniform",
    "kl_divergence", "register_kl",
]  # fmt: skip
