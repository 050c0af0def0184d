"""Of PyTorch's wrappers for several GPUs, the one that inference code meets."""

from collections.abc import Sequence
from typing import Any

from gpu_tensor.compat.absent import explainer
from gpu_tensor.devices import DeviceLike
from gpu_tensor.nn.modules.module import Module

__all__ = ["DataParallel"]
__path__: list[str] = []
__getattr__ = explainer(__name__)


class DataParallel(Module):
    """Runs `module` where it is, on the whole batch. Its keys start with `module.`."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)
