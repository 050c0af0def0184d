"""What of autograd a forward pass meets. Every other name raises when it is called."""

from typing import Any

from gpu_tensor.base import Tensor
from gpu_tensor.compat.absent import explainer, placeholder_module
from gpu_tensor.compat.gradients import (
    NoChange,
    enable_grad,
    inference_mode,
    no_grad,
    set_grad_enabled,
    unchanged,
)

__all__ = ["Function", "Variable", "no_grad", "enable_grad", "inference_mode", "set_grad_enabled"]
__path__: list[str] = []
__getattr__ = explainer(__name__)


class FunctionCtx:
    """Keeps no tensor, as no backward pass will come."""

    def __init__(self, inputs: int) -> None:
        self.needs_input_grad = (False,) * inputs

    def save_for_backward(self, *tensors: Any) -> None:
        pass

    save_for_forward = mark_dirty = mark_non_differentiable = save_for_backward
    set_materialize_grads = save_for_backward


class Function:
    """`apply` runs `forward`, which takes a context first unless there is a `setup_context`."""

    forward: Any

    @classmethod
    def apply(cls, *arguments: Any, **keywords: Any) -> Any:
        if hasattr(cls, "setup_context"):
            return cls.forward(*arguments, **keywords)
        return cls.forward(FunctionCtx(len(arguments)), *arguments, **keywords)


class _AnyTensor(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_AnyTensor):
    """The old name of a tensor."""


function = placeholder_module(f"{__name__}.function")
vars(function).update(FunctionCtx=FunctionCtx, once_differentiable=unchanged)
profiler = placeholder_module(f"{__name__}.profiler")
vars(profiler).update(record_function=NoChange)
