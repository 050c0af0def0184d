"""Family WP: whole programs, written as PyTorch's users write them and run eagerly.

Operands are standard normal. A program that makes choices returns scores and not positions, which
a near tie could change.
"""

from benchmarks.case import Case, Family
from benchmarks.contenders import EAGER, OURS
from benchmarks.torch_workload import TorchWorkload


def k_means(torch, noise, means):
    k = len(means)
    points = noise + 2 * means[torch.arange(len(noise), device=noise.device) % k]
    centres = points[:k]
    for _ in range(5):
        nearest = torch.cdist(points, centres).argmin(1)
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = sums / torch.bincount(nearest, minlength=k).clamp(min=1)[:, None]
    return centres


def hmm_forward(torch, emissions, transitions):
    emissions, transitions = emissions.log_softmax(-1), transitions.log_softmax(-1)
    alpha = emissions[0]
    for emission in emissions[1:]:
        alpha = torch.logsumexp(alpha.unsqueeze(2) + transitions, dim=1) + emission
    return alpha.logsumexp(-1)


def beam_search(torch, states, embeddings, recurrent, head, beams=4):
    batch, vocabulary = len(states), len(head)
    states = states.repeat_interleave(beams, 0)
    scores = torch.full((batch, beams), float("-inf"), dtype=states.dtype, device=states.device)
    scores[:, 0] = 0
    history = torch.zeros(batch * beams, 1, dtype=torch.long, device=states.device)
    offsets = torch.arange(batch, device=states.device)[:, None] * beams
    for _ in range(12):
        states = torch.tanh(embeddings[history[:, -1]] + states @ recurrent * 0.05)
        log_probs = torch.log_softmax(states @ head.T * 0.2, -1).view(batch, beams, -1)
        scores, best = (scores[..., None] + log_probs).flatten(1).topk(beams)
        parents = (best // vocabulary + offsets).flatten()
        history = torch.cat([history[parents], (best % vocabulary).view(-1, 1)], 1)
        states = states[parents]
    return scores


def mixture_of_experts(torch, tokens, router, up, down):
    weights, chosen = (tokens @ router * 0.1).softmax(-1).topk(2)
    weights = weights / weights.sum(-1, keepdim=True)
    output = torch.zeros_like(tokens)
    for expert in range(len(up)):
        token, slot = torch.where(chosen == expert)
        hidden = torch.nn.functional.silu(tokens[token] @ up[expert])
        output.index_add_(0, token, hidden @ down[expert] * weights[token, slot, None])
    return output


def gaussian_mixture(torch, points, means):
    """Expectation-maximisation, with diagonal covariances."""
    variances, weights = torch.ones_like(means), torch.ones_like(means[:, 0])
    for _ in range(4):
        distances = ((points[:, None] - means) ** 2 / variances).sum(-1)
        shares = (weights.log() - 0.5 * (distances + variances.log().sum(-1))).softmax(1)
        weights = shares.sum(0)
        means = shares.T @ points / weights[:, None]
        variances = (shares.T @ points**2 / weights[:, None] - means**2).clamp(min=1e-3)
    return means, variances


def sinkhorn(torch, sources, targets):
    cost = torch.cdist(sources, targets) ** 2
    log_plan = -20 * cost / cost.max()
    for _ in range(10):
        log_plan = log_plan - log_plan.logsumexp(1, keepdim=True)
        log_plan = log_plan - log_plan.logsumexp(0, keepdim=True)
    return (log_plan.exp() * cost).sum(1)


def nearest_neighbours(torch, queries, documents):
    normalize = torch.nn.functional.normalize
    similarity = normalize(queries) @ normalize(documents).T
    return similarity.topk(10).values


def pagerank(torch, preference, edges):
    sources, targets = edges
    restart = preference.softmax(0)
    degree = torch.bincount(sources, minlength=len(restart)).clamp(min=1)
    rank = restart
    for _ in range(10):
        passed = torch.zeros_like(rank).scatter_add_(0, targets, (rank / degree)[sources])
        rank = 0.85 * passed + 0.15 * restart
    return rank


def n_body(torch, positions, velocities):
    for _ in range(5):
        offsets = positions[None] - positions[:, None]
        pull = (offsets.pow(2).sum(-1, keepdim=True) + 0.1).pow(-1.5)
        velocities = velocities + 0.01 * (offsets * pull).mean(1)
        positions = positions + 0.01 * velocities
    return positions, velocities


def logistic_regression(torch, features, truth):
    labels = (features[:, 0] + truth > 0).to(features.dtype)
    features = (features - features.mean(0)) / features.std(0)
    weights = torch.zeros_like(features[0])
    for _ in range(20):
        errors = torch.sigmoid(features @ weights) - labels
        weights -= 0.5 * (features.T @ errors) / len(features)
    return weights


def program(function, axes, fixed="", indexes="", **sizes):
    name = function.__name__.replace("_", "-")
    return Case(name, axes, sizes, "float32", function, fixed=fixed, indexes=indexes)


PROGRAMS = [
    program(k_means, "ND,KD->KD", N=20000, D=32, K=16),
    program(hmm_forward, "TBS,SS->B", T=100, B=32, S=48),
    program(beam_search, "BD,VD,DD,VD->B", B=8, V=8000, D=128),
    program(mixture_of_experts, "ND,DE,EDH,EHD->ND", N=2048, D=256, E=8, H=512),
    program(gaussian_mixture, "ND,KD->KD", N=10000, D=16, K=8),
    program(sinkhorn, "ND,MD->N", N=800, M=600, D=8),
    program(nearest_neighbours, "QD,ND->Q", Q=256, N=20000, D=128),
    program(pagerank, "N,PE->N", fixed="P", indexes="N", N=50000, E=500000, P=2),
    program(n_body, "NX,NX->NX", fixed="X", N=512, X=3),
    program(logistic_regression, "ND,N->D", N=20000, D=64),
]
FAMILIES = [
    Family(
        "WP",
        "Whole programs",
        PROGRAMS,
        cpu_target=1.2,
        has_fixed_size=True,
        contenders=(OURS, EAGER),
        workload=TorchWorkload,
    )
]
