"""The base class of layers and models: calling, hooks, moving and printing."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self

from gpu_tensor import devices, dtypes, fusion
from gpu_tensor._tensor import Tensor
from gpu_tensor.base import rebind
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn.modules.registries import RemovableHandle, add_hook
from gpu_tensor.nn.modules.state import _EXTRA_STATE_KEY_SUFFIX as _EXTRA_STATE_KEY_SUFFIX
from gpu_tensor.nn.modules.state import Hook, Stateful
from gpu_tensor.nn.modules.state import _IncompatibleKeys as _IncompatibleKeys
from gpu_tensor.ops.arguments import named
from gpu_tensor.ops.creation import empty_like
from gpu_tensor.ops.options import NO_AUTOGRAD

__all__ = ["Module"]


def _caster(name: str, dtype: dtypes.dtype) -> Callable[[Any], Any]:
    def cast(self: Module) -> Module:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    return named(name, f"Casts the floating-point parameters and buffers to {dtype.name}.", cast)


def _missing_forward(self: Module, *inputs: Any, **named_inputs: Any) -> Any:
    """What the module computes. A subclass defines it."""
    raise NotImplementedError(f"{self._get_name()} has no forward method")


class Module(Stateful):
    """The base class of layers and models. It registers the parameters, buffers and modules that
    are assigned to it, and calling it calls `forward`."""

    training: bool
    forward: Callable[..., Any] = _missing_forward
    _compiled_call: Callable[..., Any] | None = None

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(
            training=True,
            _forward_pre_hooks=OrderedDict(),
            _forward_pre_hooks_with_kwargs=OrderedDict(),
            _forward_hooks=OrderedDict(),
            _forward_hooks_with_kwargs=OrderedDict(),
            _forward_hooks_always_called=OrderedDict(),
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call:
            return self._compiled_call(self, args, kwargs)
        if self._forward_hooks or self._forward_pre_hooks:
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        output, called = None, set()

        def run_after(key: int, hook: Hook) -> Any:
            called.add(key)
            inputs = (args, kwargs) if key in self._forward_hooks_with_kwargs else (args,)
            replacement = hook(self, *inputs, output)
            return output if replacement is None else replacement

        try:
            for key, hook in list(self._forward_pre_hooks.items()):
                args, kwargs = self.__run_before(key, hook, args, kwargs)
            output = self.forward(*args, **kwargs)
            for key, hook in list(self._forward_hooks.items()):
                output = run_after(key, hook)
        except Exception:
            for key, hook in list(self._forward_hooks.items()):
                if key in self._forward_hooks_always_called and key not in called:
                    try:
                        output = run_after(key, hook)
                    except Exception as error:
                        warnings.warn(f"an always_call hook also failed: {error}", stacklevel=3)
            raise
        return output

    def __run_before(self, key: int, hook: Hook, args: Any, kwargs: Any) -> tuple[Any, Any]:
        if key not in self._forward_pre_hooks_with_kwargs:
            if (given := hook(self, args)) is None:
                return args, kwargs
            return given if isinstance(given, tuple) else (given,), kwargs
        if (given := hook(self, args, kwargs)) is None:
            return args, kwargs
        if not isinstance(given, tuple) or len(given) != 2:
            raise RuntimeError(f"a pre-hook must return None or (args, kwargs), not {given!r:.80}")
        return given

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` runs before `forward`, and may return other arguments."""
        flags = [self._forward_pre_hooks_with_kwargs] * with_kwargs
        return add_hook(self._forward_pre_hooks, hook, prepend, *flags)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args, output)` runs after `forward`, and may return another output."""
        flags = [self._forward_hooks_with_kwargs] * with_kwargs
        flags += [self._forward_hooks_always_called] * always_call
        return add_hook(self._forward_hooks, hook, prepend, *flags)

    def compile(self, **options: Any) -> None:
        """From now on, calling this module fuses its ops, as `gpu_tensor.compile` does."""
        self._compiled_call = fusion.compile(Module._call_with_hooks, **options)

    def __gpu_tensor_compile__(self, **options: Any) -> Module:
        from gpu_tensor.nn.modules.compiled import OptimizedModule  # a subclass of this one

        return OptimizedModule(self, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {key: x for key, x in super().__getstate__().items() if key != "_compiled_call"}

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and below, which dropout and batch normalisation follow."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Accepts only False."""
        if requires_grad:
            raise NotImplementedError(f"requires_grad cannot be True; {NO_AUTOGRAD}")
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Does nothing: there never is a gradient."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._parameters.values():
            if parameter is not None:
                rebind(parameter, fn(parameter))  # the same object, so a tied weight stays tied
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._register_member("_buffers", name, fn(buffer), Tensor)
        return self

    def to(self, *targets: Any, **options: Any) -> Self:
        """Moves the parameters and buffers, and casts those that are not integers or bools. It
        takes what `Tensor.to` takes."""
        device, dtype = options.pop("device", None), options.pop("dtype", None)
        order, _ = options.pop("memory_format", None), options.pop("non_blocking", None)
        for target in (*targets, options.pop("tensor", None)):
            if isinstance(target, Tensor):
                device, dtype = target.device, target.dtype
            elif isinstance(target, dtypes.SPELLINGS):
                dtype = target
            elif target is not None and not isinstance(target, bool):
                device = target
        if options:
            raise TypeError(f"to: unexpected argument {next(iter(options))!r}")
        device = None if device is None else devices.resolve(device)
        if dtype is not None and not (dtype := dtypes.checked("to", dtype)).is_inexact:
            raise TypeError(f"to: a module takes a floating-point or complex dtype, not {dtype}")

        def converted(x: Tensor) -> Tensor:
            own_order = order if x.ndim in (4, 5) else None
            return x.to(device, dtype if x.dtype.is_inexact else None, memory_format=own_order)

        return self._apply(converted)

    def to_empty(self, *, device: DeviceLike | None, recurse: bool = True) -> Self:
        """Gives the parameters and buffers new memory on a device, without their values."""
        return self._apply(lambda x: empty_like(x, device=device), recurse)

    def cuda(self, device: DeviceLike | None = None) -> Self:
        """Moves the parameters and buffers to a GPU."""
        return self._apply(lambda x: x.cuda(device))

    def cpu(self) -> Self:
        """Moves the parameters and buffers to the host."""
        return self._apply(Tensor.cpu)

    def type(self, dst_type: Any) -> Self:
        """Casts all the parameters and buffers, integers too."""
        return self._apply(lambda x: x.type(dst_type))

    float = _caster("float", dtypes.float32)
    double = _caster("double", dtypes.float64)
    half = _caster("half", dtypes.float16)
    bfloat16 = _caster("bfloat16", dtypes.bfloat16)

    def extra_repr(self) -> str:
        """What `repr` shows of this module's own settings."""
        return ""

    def _child_reprs(self) -> list[tuple[str, str]]:
        return [(name, repr(child)) for name, child in self._modules.items()]

    def __repr__(self) -> str:
        own = self.extra_repr().split("\n") if self.extra_repr() else []
        children = [f"({name}): {text}" for name, text in self._child_reprs()]
        if not children and len(own) <= 1:
            return f"{self._get_name()}({''.join(own)})"
        body = "\n".join(own + children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"
