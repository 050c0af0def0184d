"""PyTorch's older spelling of `amp`, for "cuda"."""

from functools import partial

from gpu_tensor import dtypes
from gpu_tensor.compat.autocast import autocast as _autocast

from ..amp import GradScaler, custom_bwd
from ..amp import custom_fwd as _custom_fwd

__all__ = ["autocast", "custom_fwd", "custom_bwd", "GradScaler"]

custom_fwd = partial(_custom_fwd, device_type="cuda")


class autocast(_autocast):
    def __init__(
        self, enabled: bool = True, dtype: dtypes.dtype = dtypes.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)
