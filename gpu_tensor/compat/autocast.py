"""Mixed precision. core/autocasting.py lists the ops, and casts for them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.runtime import discovery
from gpu_tensor.core import autocasting
from gpu_tensor.core.autocasting import state
from gpu_tensor.core.recording import kept_casts


def _checked(op: str, device_type: str) -> str:
    """Like PyTorch's, it also takes a whole name such as "cuda:0"."""
    if not isinstance(device_type, str):
        raise ValueError(f"{op}: device_type must be 'cpu' or 'cuda', not {device_type!r}")
    if (kind := device_type.partition(":")[0]) not in state.enabled:
        raise RuntimeError(f"{op}: device_type must be 'cpu' or 'cuda', not {device_type!r}")
    return kind


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether `autocast` is on in this thread."""
    return state.enabled[_checked("is_autocast_enabled", device_type)]


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turns `autocast` on or off in this thread; with only a bool, for "cuda"."""
    if isinstance(device_type, bool):
        enabled = device_type
        device_type = "cuda"
    autocasting.set_enabled(_checked("set_autocast_enabled", device_type), bool(enabled))
    if not (autocasting.autocasts or state.outer_settings):
        clear_autocast_cache()


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The dtype of products under `autocast`: at first float16, or bfloat16 on the CPU."""
    return state.dtypes[_checked("get_autocast_dtype", device_type)]


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Chooses what `get_autocast_dtype` gives in this thread."""
    op = "set_autocast_dtype"
    state.dtypes[_checked(op, device_type)] = _floating(op, dtype)


def _floating(op: str, dtype: dtypes.dtype) -> dtypes.dtype:
    if not (dtype := dtypes.checked(op, dtype)).is_floating_point:
        raise TypeError(f"{op}: {dtype} is not a floating-point type")
    return dtype


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cuda")`."""
    return state.dtypes["cuda"]


def is_autocast_cache_enabled() -> bool:
    """Whether `autocast` keeps its casts of parameters."""
    return state.keeps_casts


def clear_autocast_cache() -> None:
    """Frees the casts of parameters that `autocast` has kept."""
    kept_casts.clear()


class autocast:
    """A context and a decorator: products run in 16 bits, and ops that need range in float32."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device = _checked("autocast", device_type)
        dtype = state.dtypes[self.device] if dtype is None else dtype
        self.fast_dtype = _floating("autocast", dtype)
        if enabled and self.device == "cpu" and self.fast_dtype.itemsize != 2:
            warnings.warn(f"autocast is off: the CPU's takes 16 bits, not {dtype}", stacklevel=2)
            enabled = False
        if enabled and self.device == "cuda" and not discovery.survey().gpus:
            warnings.warn("autocast is off: no GPU is usable", stacklevel=2)
            enabled = False
        self._settings = self.fast_dtype, bool(enabled), cache_enabled

    def _set(self, dtype: dtypes.dtype, enabled: bool, keeps_casts: bool | None) -> None:
        state.dtypes[self.device] = dtype
        state.keeps_casts = state.keeps_casts if keeps_casts is None else keeps_casts
        set_autocast_enabled(self.device, enabled)

    def __enter__(self) -> autocast:
        # Kept by thread, as one decorator serves all threads.
        found = state.dtypes[self.device], state.enabled[self.device], state.keeps_casts
        state.outer_settings.append(found)
        self._set(*self._settings)
        return self

    def __exit__(self, *error: object) -> None:
        self._set(*state.outer_settings.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def within(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        return within
