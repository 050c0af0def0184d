"""Mixed precision."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NoReturn

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor
from gpu_tensor.compat.absent import NO_OPTIMISERS
from gpu_tensor.compat.autocast import autocast, is_autocast_enabled
from gpu_tensor.compat.gradients import unchanged as custom_bwd

__all__ = ["autocast", "is_autocast_available", "custom_fwd", "custom_bwd", "GradScaler"]


def is_autocast_available(device_type: str) -> bool:
    return device_type in ("cpu", "cuda")


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str,
    cast_inputs: dtypes.dtype | None = None,
) -> Any:
    """Under autocast, `fwd` gets its floating-point tensors as `cast_inputs`, and runs without."""
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(cast, value))
        if type(value) is dict:
            return {name: cast(each) for name, each in value.items()}
        if not isinstance(value, Tensor) or value.device.type != device_type:
            return value
        is_cast = value.is_floating_point() and value.dtype is not dtypes.float64
        return value.to(cast_inputs) if is_cast else value

    @wraps(fwd)
    def forward(*arguments: Any, **keywords: Any) -> Any:
        if cast_inputs is None or not is_autocast_enabled(device_type):
            return fwd(*arguments, **keywords)
        with autocast(device_type, enabled=False):
            return fwd(*cast(arguments), **cast(keywords))

    return forward


class GradScaler:
    """Scripts make one before they know whether they will train."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def is_enabled(self) -> bool:
        return False

    def scale(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(f"GradScaler: {NO_OPTIMISERS}")

    unscale_ = step = update = scale
