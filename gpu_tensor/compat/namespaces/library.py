"""Custom ops that are written in Python. They are called as the functions that they are."""

from collections.abc import Callable
from functools import partial, update_wrapper
from types import SimpleNamespace
from typing import Any

from gpu_tensor import ops
from gpu_tensor.compat.absent import explainer
from gpu_tensor.compat.gradients import unchanged

__all__ = ["custom_op", "register_fake", "register_autograd"]
__getattr__ = explainer(__name__)


def register_fake(op: Any, func: Any = None, /, **options: Any) -> Any:
    """For tracers and, under its other name, for backward passes."""
    return unchanged(func)


register_autograd = register_fake


class _CustomOp:
    register_fake = register_autograd = staticmethod(unchanged)

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.default = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.default(*arguments, **keywords)


def custom_op(name: str, fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes `fn`, named "space::op", also `ops.space.op`."""
    if fn is None:
        return partial(custom_op, name)
    space, _, own_name = name.partition("::")
    if not own_name:
        raise ValueError(f"custom_op: expected a name such as 'space::op', not {name!r}")
    op = _CustomOp(fn)
    setattr(ops.custom_ops.setdefault(space, SimpleNamespace()), own_name, op)
    return op
