"""PyTorch's `nn`, for inference. All but `functional` is imported on first need."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_tensor.compat.absent import explainer
from gpu_tensor.nn import functional as functional

if TYPE_CHECKING:
    from gpu_tensor.nn import init as init
    from gpu_tensor.nn import utils as utils
    from gpu_tensor.nn.modules import *  # noqa: F403

_SUBMODULES = ("attention", "init", "modules", "parallel", "parameter", "utils")
_explain = explainer(__name__, deferred=_SUBMODULES)


def __getattr__(name: str) -> Any:
    if name == "__all__" or name[:1].isupper():
        members = vars(import_module(f"{__name__}.modules"))
        classes = {key: value for key, value in members.items() if key[0].isupper()}
        classes["DataParallel"] = import_module(f"{__name__}.parallel").DataParallel
        for key, value in {**classes, "__all__": ["functional", *_SUBMODULES, *classes]}.items():
            globals().setdefault(key, value)  # a program may have put its own class there
    return globals()[name] if name in globals() else _explain(name)


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
