"""Fusing chains of ops. docs/compile.md says what is fused.

The function runs on every call, and its ops give tensors whose values are pending (tape.py). When
one is needed, the pending steps are grouped (schedule.py) into `Fused` primitives (terms.py).
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from gpu_tensor.core.dispatch import Result
from gpu_tensor.core.recording import this_thread
from gpu_tensor.fusion.tape import Tape

Arguments = ParamSpec("Arguments")


def compile(model: Callable[Arguments, Result], **options: Any) -> Callable[Arguments, Result]:
    """The same function, with its chains of ops fused into single passes over memory."""
    if options:
        raise NotImplementedError(f"compile: takes no options, but got {', '.join(options)}")
    if not callable(model):
        raise TypeError(f"compile: expected a function, not {type(model).__name__}")
    if hasattr(type(model), "__gpu_tensor_compile__"):  # a module, which is to stay one
        return model.__gpu_tensor_compile__(**options)  # type: ignore[attr-defined, no-any-return]

    @wraps(model, updated=())
    def compiled(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if this_thread.tape:
            return model(*arguments, **keywords)
        return Tape().call(model, arguments, keywords)

    return compiled
