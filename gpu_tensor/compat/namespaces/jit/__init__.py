"""TorchScript's annotations. Nothing is scripted or traced: the code runs as the Python it is."""

from typing import Any, Final

from gpu_tensor.compat.absent import explainer
from gpu_tensor.compat.gradients import unchanged
from gpu_tensor.nn.modules.module import Module

__all__ = [
    "script", "script_if_tracing", "script_method", "trace", "freeze", "ignore", "unused", "export",
    "interface", "annotate", "is_scripting", "is_tracing", "Final", "ScriptModule",
]  # fmt: skip

ignore = unused = export = interface = script_method = _overload_method = unchanged
script_if_tracing = _script_if_tracing = unchanged
__getattr__ = explainer(__name__)


class ScriptModule(Module):
    """A base class that changes nothing."""


def script(obj: Any, *arguments: Any, **options: Any) -> Any:
    return obj


def trace(func: Any, *arguments: Any, **options: Any) -> Any:
    return func


def freeze(mod: Any, *arguments: Any, **options: Any) -> Any:
    return mod


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


def is_tracing() -> bool:
    return False
