"""The "meta" device: tensors with a shape and a dtype but no memory, and ops that do nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.capture import CapturedCall
from gpu_tensor.core.errors import NO_VALUES
from gpu_tensor.core.primitives import Attention, Fused, Kernel, Primitive, Transfer
from gpu_tensor.devices import META


class _Storage:
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class MetaBackend:
    def allocator(self, spec: Spec) -> Callable[[], tuple[Any, Any]]:
        return lambda: (_Storage(spec.span * spec.dtype.itemsize), None)

    def locator(self, spec: Spec) -> Callable[[Any, int], Any]:
        return lambda storage, offset: None

    def prepare(self, primitive: Primitive) -> Kernel:
        if isinstance(primitive, Transfer) and primitive.result.device is not META:
            raise NotImplementedError(NO_VALUES)
        return lambda *arguments: None

    def address(self, tensor: Tensor) -> int:
        return 0

    def may_overlap(self, first: Tensor, second: Tensor) -> bool:
        return False

    def is_writable(self, tensor: Tensor) -> bool:
        return True

    def storage_bytes(self, tensor: Tensor) -> int:
        return int(tensor._storage.nbytes)

    def is_worth_fusing(self, elements: int) -> bool:
        return False

    def can_fuse(self, work: Fused) -> bool:
        return False

    def can_attend(self, work: Attention) -> bool:
        return True

    def can_capture(self, work: Primitive) -> NoReturn:
        raise NotImplementedError(NO_VALUES)

    def early_check(self, work: Primitive) -> None:
        return None

    def graph_of(
        self, calls: Sequence[CapturedCall], arena: Tensor, reserve: Callable[[int], Tensor]
    ) -> NoReturn:
        raise NotImplementedError(NO_VALUES)
