"""TorchScript's annotations. Nothing is scripted or traced: the code runs as the Python it is."""

from typing import Any, Final

from gpu_tensor.compat.absent import explainer
from gpu_tensor.compat.gradients import unchanged

__all__ = [
    "script", "script_if_tracing", "script_method", "trace", "freeze", "ignore", "unused", "export",
    "interface", "annotate", "is_scripting", "is_tracing", "Final",
]  # fmt: skip

script = script_if_tracing = script_method = trace = freeze = unchanged
ignore = export = interface = unchanged
__getattr__ = explainer(__name__)


def unused(fn: Any) -> Any:
    """Also for a property."""
    return fn


def annotate(the_type: Any, the_value: Any) -> Any:
    return the_value


def is_scripting() -> bool:
    return False


def is_tracing() -> bool:
    return False
