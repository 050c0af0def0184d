"""Layers that compare two tensors."""

from gpu_tensor.nn import functional as F
from gpu_tensor.nn.modules.stateless import Stateless

__all__ = ["CosineSimilarity", "PairwiseDistance"]


class CosineSimilarity(Stateless, function=F.cosine_similarity, shown=""):
    """`cosine_similarity` as a layer."""

    dim: int = 1
    eps: float = 1e-8


class PairwiseDistance(Stateless, function=F.pairwise_distance, shown=""):
    """`pairwise_distance` as a layer."""

    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False
