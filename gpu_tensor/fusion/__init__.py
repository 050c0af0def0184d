"""Fusing chains of ops. docs/compile.md says what is fused.

The function runs on every call, and its ops give tensors whose values are pending (tape.py). When
one is needed, the pending steps are grouped (schedule.py) into `Fused` primitives (terms.py).
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, ParamSpec, overload

from gpu_tensor.core.caching import Function
from gpu_tensor.core.dispatch import Result
from gpu_tensor.core.recording import this_thread
from gpu_tensor.fusion.tape import Tape

Arguments = ParamSpec("Arguments")

_HINTS = ("mode", "fullgraph", "dynamic", "backend", "options", "name", "recompile_limit")


@overload
def compile(model: Callable[Arguments, Result], **options: Any) -> Callable[Arguments, Result]: ...
@overload
def compile(model: None = None, **options: Any) -> Callable[[Function], Function]: ...
def compile(model: Callable[Arguments, Result] | None = None, **options: Any) -> Any:
    """The same function or module, with its chains of ops fused into single passes over memory.

    PyTorch's options are hints that change nothing, but for `disable`.
    """
    if unknown := options.keys() - {*_HINTS, "disable"}:
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
    if model is None:
        return partial(compile, **options)
    if options.get("disable"):
        return model
    if not callable(model):
        raise TypeError(f"compile: expected a function, not {type(model).__name__}")
    if hasattr(type(model), "__gpu_tensor_compile__"):  # a module, which is to stay one
        return model.__gpu_tensor_compile__(**options)  # type: ignore[attr-defined]

    @wraps(model, updated=())
    def compiled(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if this_thread.tape:
            return model(*arguments, **keywords)
        return Tape().call(model, arguments, keywords)

    return compiled
