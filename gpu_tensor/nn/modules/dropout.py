"""Dropout layers, which pass their input on outside training."""

from gpu_tensor.nn import functional as F
from gpu_tensor.nn.dropping import check_probability
from gpu_tensor.nn.modules.stateless import Stateless

__all__ = ["Dropout", "Dropout1d", "Dropout2d", "Dropout3d"]


class _DropoutNd(Stateless):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        check_probability(self._get_name(), self.p)


class Dropout(_DropoutNd, function=F.dropout):
    """`dropout` as a layer."""


class Dropout1d(_DropoutNd, function=F.dropout1d):
    """`dropout1d` as a layer."""


class Dropout2d(_DropoutNd, function=F.dropout2d):
    """`dropout2d` as a layer."""


class Dropout3d(_DropoutNd, function=F.dropout3d):
    """`dropout3d` as a layer."""
