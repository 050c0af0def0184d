"""The normal distribution of vectors."""

from __future__ import annotations

import math
from functools import cached_property

from gpu_tensor import linalg, random
from gpu_tensor._tensor import Tensor
from gpu_tensor.distributions import constraints
from gpu_tensor.distributions.distribution import Parametric, Shape
from gpu_tensor.distributions.utils import (
    broadcast_all,
    only_one,
)
from gpu_tensor.ops.creation import eye
from gpu_tensor.ops.views import broadcast_shapes


def squared_mahalanobis(scale_tril: Tensor, gaps: Tensor) -> Tensor:
    """Vectors that share a matrix are the columns of one solve, so no matrix is repeated."""
    batch = broadcast_shapes(scale_tril.shape[:-2], gaps.shape[:-1])
    sizes = (1,) * (len(batch) + 2 - scale_tril.ndim) + tuple(scale_tril.shape[:-2])
    shared = [dim for dim, size in enumerate(sizes) if size == 1]
    own = [size for size in sizes if size != 1]
    last, counts, width = list(range(-len(shared), 0)), [batch[x] for x in shared], gaps.shape[-1]
    columns = gaps.expand(*batch, width).movedim(shared, last)
    columns = columns.reshape(*own, width, math.prod(counts))
    solved = linalg.solve_triangular(scale_tril.reshape(*own, width, width), columns, upper=False)
    return solved.square().sum(-2).reshape((*own, *counts)).movedim(last, shared)


def half_log_determinant(scale_tril: Tensor) -> Tensor:
    return scale_tril.diagonal(0, -2, -1).log().sum(-1)


def _scale_of_precision(precision: Tensor) -> Tensor:
    """Factored in reverse order, the precision is U @ U.mT; the scale is the inverse of U.mT."""
    upper = linalg.cholesky(precision.flip(-2, -1)).flip(-2, -1)
    identity = eye(upper.shape[-1], dtype=upper.dtype, device=upper.device)
    return linalg.solve_triangular(upper.mT, identity, upper=False)


class MultivariateNormal(Parametric):
    """Normal vectors, given a covariance matrix, its inverse or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = only_one(
            "MultivariateNormal",
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        (loc,), (matrix,) = broadcast_all(loc), broadcast_all(matrix)
        width = matrix.shape[-1] if matrix.ndim > 1 else None
        if matrix.shape[-2:] != (width, width) or loc.shape[-1:] not in ((width,), (1,)):
            shapes = f"loc {tuple(loc.shape)} and {name} {tuple(matrix.shape)}"
            raise ValueError(f"MultivariateNormal: {shapes} are not vectors and square matrices")
        batch = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, matrix.shape[-1])
        setattr(self, name, matrix)  # checked before it is expanded, so once for the whole batch
        super().__init__(batch, matrix.shape[-1:], validate_args)
        setattr(self, name, self._for_batch(matrix))
        if name != "scale_tril":
            matrix = (
                linalg.cholesky(matrix) if precision_matrix is None else _scale_of_precision(matrix)
            )
        self._unbroadcasted_scale_tril: Tensor = matrix

    def _for_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, -1, -1)

    @cached_property
    def scale_tril(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril)

    @cached_property
    def covariance_matrix(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @cached_property
    def precision_matrix(self) -> Tensor:
        return self._for_batch(self._unbroadcasted_scale_tril.cholesky_inverse())

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        loc, shape = self.loc, self._extended_shape(sample_shape)
        noise = random.randn(shape, dtype=loc.dtype, device=loc.device).unsqueeze(-2)
        return loc.add(noise.matmul(self._unbroadcasted_scale_tril.mT).squeeze(-2))

    def _log_normalizer(self) -> Tensor:
        log_scale = half_log_determinant(self._unbroadcasted_scale_tril)
        return log_scale.add(self._event_shape[0] * math.log(math.tau) / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        gaps = self._checked(value) - self.loc
        distances = squared_mahalanobis(self._unbroadcasted_scale_tril, gaps)
        return (-self._log_normalizer()).sub(distances, alpha=0.5)

    def entropy(self) -> Tensor:
        return self._log_normalizer().add(self._event_shape[0] / 2).expand(self._batch_shape)
