"""Embedding tables."""

from __future__ import annotations

from typing import Self

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn import functional, init
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.creation import empty

__all__ = ["Embedding"]

_DEFAULTS = {
    "padding_idx": None,
    "max_norm": None,
    "norm_type": 2,
    "scale_grad_by_freq": False,
    "sparse": False,
}


class Embedding(Module):
    """A table whose rows are looked up by index. Row `padding_idx` starts as zeros."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        shape = self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"Embedding: padding_idx {padding_idx} is not a row of {shape}")
        if _weight is not None and _weight.shape != shape:
            raise ValueError(f"Embedding: the weight has shape {tuple(_weight.shape)}, not {shape}")
        self.padding_idx = padding_idx and padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse  # only for gradients
        table = empty(shape, dtype=dtype, device=device) if _weight is None else _weight
        self.weight = Parameter(table)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        """An Embedding on the memory of this matrix."""
        if embeddings.ndim != 2:
            raise ValueError(f"from_pretrained: needs a matrix, not {tuple(embeddings.shape)}")
        rows, columns = embeddings.shape
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(rows, columns, *settings, _weight=embeddings, _freeze=freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            self.weight[self.padding_idx].zero_()

    def forward(self, input: Tensor) -> Tensor:
        settings = self.padding_idx, self.max_norm, self.norm_type
        return functional.embedding(input, self.weight, *settings)

    def extra_repr(self) -> str:
        changed = [name for name, default in _DEFAULTS.items() if getattr(self, name) != default]
        settings = [f"{name}={getattr(self, name)}" for name in changed]
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *settings])
