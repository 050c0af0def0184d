"""Distributions score as PyTorch's do, and their samples have the right moments."""

import copy
import pickle

import pytest
import torch

import gpu_tensor as gt
from gpu_tensor import distributions
from tests.nn.twins import assert_close, ours


def matrices(*batch):
    roots = torch.randn(*batch, 3, 3) / 2
    return roots @ roots.mT + torch.eye(3)


ARGUMENTS = {
    "Normal": lambda: {"loc": torch.randn(2, 1), "scale": torch.rand(4) + 0.5},
    "Normal of numbers": lambda: {"loc": 1, "scale": 2},
    "Uniform": lambda: {"low": -torch.rand(2, 4), "high": 1.5},
    "Bernoulli": lambda: {"probs": torch.tensor([0, 0.2, 0.5, 1])[torch.randperm(4)]},
    "Bernoulli of logits": lambda: {"logits": torch.randn(2, 4)},
    "Categorical": lambda: {"probs": torch.rand(2, 4, 5).clamp(min=0.2) - 0.2},
    "Categorical of logits": lambda: {"logits": torch.tensor([1, -torch.inf, 2]) * torch.rand(3)},
    "MultivariateNormal": lambda: {"loc": torch.randn(3), "covariance_matrix": matrices()},
    "MultivariateNormal of precisions": lambda: {
        "loc": torch.randn(4, 3),
        "precision_matrix": matrices(2, 1),
    },
    "MultivariateNormal of factors": lambda: {
        "loc": torch.randn(2, 1, 3),
        "scale_tril": torch.linalg.cholesky(matrices(4)),
    },
}
PROPERTIES = "mean mode variance stddev probs logits scale_tril covariance_matrix precision_matrix"


def pair(kind, seed=0, device="cpu", **options):
    torch.manual_seed(seed)
    name, arguments = kind.split()[0], ARGUMENTS[kind]()
    own = {key: ours(value, device) for key, value in arguments.items()}
    reference = getattr(torch.distributions, name)(**arguments)
    return getattr(distributions, name)(**own, **options), reference


def assert_method_alike(name, own, reference, *arguments):
    try:
        wanted = getattr(reference, name)(*arguments)
    except NotImplementedError:
        with pytest.raises(NotImplementedError, match=name):
            getattr(own, name)(*map(ours, arguments))
    else:
        assert_close(getattr(own, name)(*map(ours, arguments)), wanted)


@pytest.mark.parametrize("is_expanded", [False, True])
@pytest.mark.parametrize("kind", ARGUMENTS)
def test_scores_and_summaries_are_pytorchs(kind, is_expanded):
    own, reference = pair(kind)
    own = copy.deepcopy(pickle.loads(pickle.dumps(own)))
    if is_expanded:
        own, reference = own.expand((5, 2, 4)), reference.expand((5, 2, 4))
    assert repr(own) == repr(reference).replace("torch.", "gpu_tensor.")
    assert (own.batch_shape, own.event_shape) == (reference.batch_shape, reference.event_shape)
    values = reference.sample((3, 1))
    drawn = own.sample((3, 1))
    assert (drawn.shape, drawn.dtype) == (values.shape, ours(values).dtype)
    for name in PROPERTIES.split():
        if hasattr(reference, name):
            assert_close(getattr(own, name), getattr(reference, name))
    for name in ("entropy", "perplexity", "enumerate_support"):
        assert_method_alike(name, own, reference)
    for name in ("log_prob", "cdf"):
        assert_method_alike(name, own, reference, values)
        assert_method_alike(name, own, reference, values[0, 0])
    assert_method_alike("icdf", own, reference, torch.rand(values.shape) * 0.9 + 0.05)
    other, others_reference = pair(kind, 1)
    others_reference = others_reference.expand(reference.batch_shape)  # ours broadcasts
    wanted = torch.distributions.kl_divergence(reference, others_reference)
    assert_close(distributions.kl.kl_divergence(own, other), wanted)


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_samples_have_the_distributions_moments(kind):
    own, _ = pair(kind)
    gt.manual_seed(0)
    samples = own.sample((20_000,))
    found = [(-own.log_prob(samples).mean(0), own.entropy())]
    if isinstance(own, distributions.Categorical):
        shares = gt.nn.functional.one_hot(samples, own.param_shape[-1]).float().mean(0)
        found.append((shares, own.probs))
    else:
        found += [(samples.mean(0), own.mean), (samples.std(0), own.stddev)]
    if isinstance(own, distributions.MultivariateNormal):
        gaps = samples - own.mean
        found.append(((gaps[..., None] * gaps[..., None, :]).mean(0), own.covariance_matrix))
    for measured, wanted in found:
        gt.testing.assert_close(measured, wanted, rtol=0.02, atol=0.05)


def test_a_gpu_draws_and_scores_what_the_cpu_does():
    results = []
    for device in ("cpu", "cuda"):
        own, _ = pair("Categorical of logits", device=device, validate_args=False)
        gt.manual_seed(0)
        scores = own.log_prob(own.sample((8,)))
        assert scores.device.type == device
        results.append(scores.cpu())
    gt.testing.assert_close(*results)


def test_a_graph_refuses_the_checks_and_without_them_draws_anew():
    with pytest.raises(RuntimeError, match="captured"), gt.cuda.graph(gt.cuda.CUDAGraph()):
        distributions.Normal(0, 1)
    with gt.cuda.graph(graph := gt.cuda.CUDAGraph()):
        sample = distributions.Normal(0, 1, validate_args=False).sample()
    graph.replay()
    first = sample.item()
    graph.replay()
    assert sample.item() != first


def test_a_uniform_sample_stays_below_the_upper_end():
    low = gt.tensor(1024, dtype=gt.float16)
    assert distributions.Uniform(low, 1026).sample((200,)).unique().tolist() == [1024, 1025]


def test_a_normal_keeps_its_tails():
    narrow = distributions.Normal(0, 1e-30)
    assert narrow.log_prob(gt.tensor(1e-30)).item() == pytest.approx(67.6586, 1e-5)
    assert narrow.cdf(gt.tensor(-1e-29)).item() / 7.61985e-24 == pytest.approx(1, 1e-4)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda d: d.Normal(0, -1), "scale must be greater than 0"),
        (lambda d: d.Normal(gt.nan, 1), "loc must be a number"),
        (lambda d: d.Normal([0], 1), "not list"),
        (lambda d: d.Normal(gt.zeros(3), 1).log_prob(gt.zeros(2)), r"\(2,\) does not fit"),
        (lambda d: d.Normal(0, 1).log_prob(0.5), "must be a tensor"),
        (lambda d: d.Uniform(1, 1), "low must be less"),
        (lambda d: d.Uniform(0, 1).log_prob(gt.tensor(2.0)), "within the bounds"),
        (lambda d: d.Bernoulli(1.5), "from 0 to 1"),
        (lambda d: d.Bernoulli(0.5, 0.5), "exactly one of probs, logits"),
        (lambda d: d.Bernoulli(0.5).log_prob(gt.tensor(0.5)), "whole number"),
        (lambda d: d.Categorical(gt.zeros(3)), "add up to 1"),
        (lambda d: d.Categorical(logits=gt.full((3,), -gt.inf)), "NaN"),
        (lambda d: d.Categorical(gt.ones(3)).log_prob(gt.tensor(3)), "from 0 to 2"),
        (lambda d: d.MultivariateNormal(gt.zeros(2), gt.ones(2, 2)), "positive-definite"),
        (lambda d: d.MultivariateNormal(gt.zeros(2), scale_tril=gt.ones(2, 2)), "triangular"),
        (lambda d: d.MultivariateNormal(gt.zeros(2), gt.eye(3)), "square matrices"),
        (lambda d: d.MultivariateNormal(gt.zeros(2), gt.eye(2)).log_prob(gt.zeros(1)), "fit"),
    ],
)
def test_bad_arguments_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make(distributions)


def test_a_users_distribution_is_checked_and_can_have_a_divergence():
    class Exponential(distributions.Distribution):
        def __init__(self, rate, validate_args=None):
            self.rate = gt.tensor(rate)
            self.arg_constraints = {"rate": distributions.constraints.positive}
            super().__init__(self.rate.shape, validate_args=validate_args)

    with pytest.raises(ValueError, match="rate must be greater than 0"):
        Exponential(-1.0)
    p, q = Exponential(-1.0, validate_args=False), distributions.Normal(0, 1)
    with pytest.raises(NotImplementedError, match="Exponential from Normal"):
        distributions.kl_divergence(p, q)
    distributions.register_kl(Exponential, distributions.Distribution)(lambda p, q: p.rate)
    assert distributions.kl_divergence(p, q) is p.rate
