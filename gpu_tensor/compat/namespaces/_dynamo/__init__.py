"""The hints that programs give PyTorch's compiler under its private name."""

from typing import Any

from gpu_tensor.compat.absent import explainer
from gpu_tensor.nn.modules.compiled import OptimizedModule

from ..compiler import allow_in_graph, assume_constant_result, disable, is_compiling, reset
from . import config

__all__ = [
    "config", "allow_in_graph", "disable", "is_compiling", "reset", "mark_dynamic", "mark_static",
    "mark_static_address", "graph_break", "assume_constant_result", "OptimizedModule",
]  # fmt: skip
__getattr__ = explainer(__name__)


def mark_dynamic(*arguments: Any, **keywords: Any) -> None:
    pass


mark_static = mark_static_address = graph_break = mark_dynamic
