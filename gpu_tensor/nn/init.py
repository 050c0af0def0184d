"""PyTorch's `nn.init`: each function fills a tensor and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from gpu_tensor import dtypes, linalg, random, special
from gpu_tensor.ops import creation

if TYPE_CHECKING:
    from gpu_tensor._tensor import Tensor
    from gpu_tensor.random import Generator

_LINEAR = "linear sigmoid conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
_GAINS = dict.fromkeys(_LINEAR.split(), 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_FAR = 9  # standard deviations, beyond which lies less than 2**-60 of a normal distribution
_is_skipped = ContextVar("_is_skipped", default=False)


def _skip_init(module_cls: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Makes a module without drawing its random weights, for a checkpoint to fill."""
    token = _is_skipped.set(True)
    try:
        return module_cls(*args, **kwargs)
    finally:
        _is_skipped.reset(token)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor by which weights make up for an activation. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, int | float | None):
            raise ValueError(f"calculate_gain: the slope must be a number, not {param!r}")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unknown nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _require_rank(op: str, tensor: Tensor, lowest: int, highest: float = math.inf) -> None:
    if not lowest <= tensor.ndim <= highest:
        bound = f"at least {lowest}" if tensor.ndim < lowest else f"at most {highest}"
        raise ValueError(f"{op}: needs {bound} dims, not shape {tuple(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_rank("fan in and fan out", tensor, 2)
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Uniform between `a` and `b`."""
    return tensor if _is_skipped.get() else tensor.uniform_(a, b, generator=generator)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Normal."""
    return tensor if _is_skipped.get() else tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Normal, but only between `a` and `b`."""
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_: needs std > 0 and a <= b, not {std}, {a} and {b}")
    low, high = (a - mean) / std, (b - mean) / std
    if _is_skipped.get() or min(-low, high) > _FAR:
        return normal_(tensor, mean, std, generator)
    # The inverse of the distribution function, in the lower tail, where floats are dense.
    side = -1 if low + high > 0 else 1
    first, last = sorted(math.erfc(-side * end / math.sqrt(2)) / 2 for end in (low, high))
    shares = creation.empty(tensor.shape, dtype=dtypes.float64, device=tensor.device)
    draws = special.ndtri(shares.uniform_(first, last, generator=generator))
    return tensor.copy_(draws.mul_(side * std).add_(mean).clamp_(a, b))


def constant_(tensor: Tensor, val: float) -> Tensor:
    """`val` everywhere."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return tensor.fill_(1)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return tensor.zero_()


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    _require_rank("eye_", tensor, 2, 2)
    return tensor.copy_(creation.eye(*tensor.shape, dtype=tensor.dtype, device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes its channels through."""
    _require_rank("dirac_", tensor, 3, 5)
    if tensor.shape[0] % groups:
        raise ValueError(f"dirac_: {groups} groups do not divide {tensor.shape[0]} channels")
    centres = tensor.zero_()[(..., *[size // 2 for size in tensor.shape[2:]])]
    centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Uniform, with variance 2 gain² / (fan_in + fan_out)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Normal, with variance 2 gain² / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Uniform, with variance gain² / fan."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Normal, with variance gain² / fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`. Later dims are flattened."""
    _require_rank("orthogonal_", tensor, 2)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    tall = max(rows, columns), min(rows, columns)
    draws = creation.empty(tall, dtype=tensor.dtype.widened, device=tensor.device)
    q, r = linalg.qr(draws.normal_(generator=generator))
    q = q * (r.diagonal().sgn() * gain)  # QR's own choice of signs is not uniform
    return tensor.copy_((q.T if rows < columns else q).reshape(tensor.shape))


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Normal, with a fraction `sparsity` of each column zero."""
    _require_rank("sparse_", tensor, 2, 2)
    order = random.rand(tensor.shape, device=tensor.device, generator=generator).argsort(0)
    zeroed = order < math.ceil(sparsity * tensor.shape[0])
    return normal_(tensor, 0.0, std, generator).masked_fill_(zeroed, 0)


def __getattr__(name: str) -> Any:
    """Older model files leave out the last underscore."""
    if f"{name}_" not in globals() or name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals()[f"{name}_"]


def _reset_affine(weight: Tensor, bias: Tensor | None) -> None:
    """How linear layers and convolutions start: both uniform within 1 / sqrt(fan_in)."""
    fan_in, _ = _calculate_fan_in_and_fan_out(weight)
    bound = fan_in**-0.5 if fan_in else 0.0
    for tensor in (weight, bias):
        if tensor is not None:
            uniform_(tensor, -bound, bound)
