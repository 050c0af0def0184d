"""Hints for PyTorch's compiler. Ours runs the Python on every call, and so needs none."""

from gpu_tensor.compat.gradients import NoChange as set_stance
from gpu_tensor.compat.gradients import unchanged
from gpu_tensor.fusion import compile

__all__ = [
    "compile", "disable", "allow_in_graph", "assume_constant_result", "set_stance", "reset",
    "cudagraph_mark_step_begin", "is_compiling", "is_dynamo_compiling", "is_exporting",
]  # fmt: skip

disable = allow_in_graph = assume_constant_result = unchanged


def is_compiling() -> bool:
    """Never: in a compiled function too, tensors have values that the code may look at."""
    return False


def reset() -> None:
    pass


is_dynamo_compiling = is_exporting = is_compiling
cudagraph_mark_step_begin = reset
