"""Dropout, of elements or of whole channels."""

from __future__ import annotations

from collections.abc import Callable

from gpu_tensor import dtypes, random
from gpu_tensor.base import Tensor
from gpu_tensor.core.layer_operators import DROPOUT
from gpu_tensor.ops.arguments import named, public, require_float
from gpu_tensor.ops.elementwise import apply


def _dropped(input: Tensor, p: float, inplace: bool, shared_dims: int) -> Tensor:
    """One draw decides for all elements along the last `shared_dims`."""
    spec = input._spec
    require_float("dropout", spec)
    shape = spec.shape[: spec.rank - shared_dims] + (1,) * shared_dims
    is_kept = random.rand(shape, dtype=dtypes.float32, device=spec.device) < 1 - p
    scale = 1 / (1 - p) if p < 1 else 0.0
    return apply(DROPOUT, input, is_kept, scale, out=input if inplace else None)


def check_probability(op: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: p must be from 0 to 1, not {p}")


@public
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zeroes each element with probability `p` and scales up the rest."""
    check_probability("dropout", p)
    return _dropped(input, p, inplace, 0) if training and p else input


def _of_channels(dims: int) -> Callable[..., Tensor]:
    name = f"dropout{dims}d"

    def op(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        check_probability(name, p)
        rank = input._spec.rank
        if dims == 1 and rank not in (2, 3):
            raise RuntimeError(f"{name}: expected 2 or 3 dims, not shape {input._spec.shape}")
        if not (training and p):
            return input
        has_batch = dims == 2 or rank == dims + 2  # dropout2d assumes one, as in PyTorch
        if rank < 1 + has_batch:
            raise RuntimeError(f"{name}: shape {input._spec.shape} has no channels")
        return _dropped(input, p, inplace, rank - 1 - has_batch)

    return public(named(name, f"`dropout` of whole {dims}-d channels.", op))


dropout1d, dropout2d, dropout3d = map(_of_channels, (1, 2, 3))
