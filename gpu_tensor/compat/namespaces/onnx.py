"""Nothing is exported, so registering for it does nothing. Every other name raises when called."""

from gpu_tensor.compat.absent import explainer, placeholder_module
from gpu_tensor.compat.gradients import unchanged

__all__ = ["is_in_onnx_export", "register_custom_op_symbolic"]
__path__: list[str] = []
__getattr__ = explainer(__name__)

register_custom_op_symbolic = unchanged
symbolic_helper = placeholder_module(f"{__name__}.symbolic_helper")
vars(symbolic_helper).update(parse_args=unchanged)


def is_in_onnx_export() -> bool:
    return False
