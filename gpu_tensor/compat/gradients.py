"""PyTorch's switches for gradients, which change nothing here: there never is one."""

from collections.abc import Callable
from contextlib import ContextDecorator, nullcontext
from typing import Any


class NoChange(nullcontext[None], ContextDecorator):
    """A context and a decorator that does nothing, whatever it is given."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__()


def unchanged(fn: Any = None, *arguments: Any, **options: Any) -> Any:
    """A decorator that does nothing, used bare or with options."""
    return unchanged if isinstance(fn, str | bool | None) else fn


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """A context and a decorator that does nothing."""
    return function or NoChange()


def enable_grad(function: Callable[..., Any] | None = None) -> Any:
    """Does nothing either: it is `backward` or `requires_grad=True` that raises."""
    return function or NoChange()


def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """A context and a decorator that does nothing."""
    return mode if callable(mode) else NoChange()


def set_grad_enabled(mode: bool) -> Any:
    """A context and a decorator that does nothing."""
    return NoChange()


def is_grad_enabled() -> bool:
    """Always False."""
    return False
