"""Checkpointing saves memory for a backward pass. Without one, it is a plain call."""

from collections.abc import Callable, Iterable
from typing import Any

__all__ = ["checkpoint", "checkpoint_sequential"]

_OWN_OPTIONS = (
    "use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop",
)  # fmt: skip


def checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **{name: x for name, x in kwargs.items() if name not in _OWN_OPTIONS})


def checkpoint_sequential(
    functions: Iterable[Callable[..., Any]], segments: int, input: Any, *args: Any, **kwargs: Any
) -> Any:
    for function in functions:
        input = function(input)
    return input
