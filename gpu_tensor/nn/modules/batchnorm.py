"""Batch normalisation layers."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, ClassVar

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.base import MAX_RANK
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn import functional as F
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.modules.normalization import _Affine
from gpu_tensor.ops.creation import empty

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "SyncBatchNorm"]


class _NormBase(_Affine):
    """What batch and instance normalisation hold."""

    _version = 2  # the first had no num_batches_tracked
    _ranks: ClassVar[Container[int]] = range(2, MAX_RANK + 1)
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, shape, kind in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), dtypes.int64),
        ):
            values = empty(shape, device=device, dtype=kind) if track_running_stats else None
            self.register_buffer(name, values)
        self._add_parameters((num_features,), device, dtype, weight=affine, bias=affine and bias)

    def reset_running_stats(self) -> None:
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, value in starts:
            if buffer is not None and self.track_running_stats:
                buffer.fill_(value)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if (rank := input.dim()) not in self._ranks:
            shape = tuple(input.shape)
            raise ValueError(f"{self._get_name()} does not take a {rank}D input, of shape {shape}")

    def extra_repr(self) -> str:
        settings = self._listed("eps", "momentum", "affine", "bias", "track_running_stats")
        return f"{self.num_features}, {settings}"

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any
    ) -> None:
        count = self.num_batches_tracked
        if (local_metadata.get("version") or 1) < 2 and count is not None:
            count = count.new_zeros((), device="cpu") if count.is_meta else count
            state_dict.setdefault(prefix + "num_batches_tracked", count)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)


class _BatchNorm(_NormBase):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        count = None
        if self.training:
            if not self.track_running_stats:
                mean = variance = None
            elif (count := self.num_batches_tracked) is not None and momentum is None:
                momentum = 1 / (int(count) + 1)  # the plain average of all batches
        is_by_batch = self.training or (mean is None and variance is None)
        result = F.batch_norm(
            input, mean, variance, self.weight, self.bias, is_by_batch, momentum or 0.0, self.eps
        )
        if count is not None:
            count.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """`batch_norm` of (batch, channels) or (batch, channels, length), with its own statistics."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`batch_norm` of (batch, channels, height, width), with its own statistics."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`batch_norm` of (batch, channels, depth, height, width), with its own statistics."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """`batch_norm` of any rank. There is one process, and so nothing to synchronise."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        *,
        bias: bool = True,
    ) -> None:
        settings = num_features, eps, momentum, affine, track_running_stats
        super().__init__(*settings, device, dtype, bias=bias)
        self.process_group = process_group

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """The module, with each batch normalisation replaced by one that shares its tensors."""
        if isinstance(module, _BatchNorm):
            old = module
            settings = old.num_features, old.eps, old.momentum, old.affine, old.track_running_stats
            module = cls(*settings, process_group).train(old.training)
            for name in (*module._parameters, *module._buffers):
                setattr(module, name, getattr(old, name))
        for name, child in list(module.named_children()):
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module
