"""PyTorch's keywords for how a new tensor is made."""

from enum import Enum
from typing import Any

from gpu_tensor import dtypes, layout
from gpu_tensor.base import Spec, contiguous_spec, spec_of
from gpu_tensor.core.caching import planned
from gpu_tensor.devices import device
from gpu_tensor.dtypes import dtype

NO_AUTOGRAD = "gpu_tensor has no autograd: it is for inference and analysis"


class memory_format(Enum):
    """The order of a tensor's dims in memory."""

    contiguous_format = "row-major"
    preserve_format = "in the source's order"
    channels_last = "N, H, W, C"
    channels_last_3d = "N, D, H, W, C"

    def __repr__(self) -> str:
        return f"{dtypes.shown_package}.{self.name}"


contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format
_ORDERS = {channels_last: (0, 2, 3, 1), channels_last_3d: (0, 2, 3, 4, 1)}


class Layout(Enum):
    strided = "the only layout"


strided = Layout.strided

kept_contiguous_spec = planned(contiguous_spec)


def check_options(op: str, options: dict[str, Any]) -> None:
    """Accepts PyTorch's other factory keywords where they ask for what happens anyway."""
    for name, value in options.items():
        if name not in ("requires_grad", "pin_memory", "layout"):
            raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
        if value and value is not strided:
            reason = NO_AUTOGRAD if name == "requires_grad" else "it is not supported"
            raise NotImplementedError(f"{op}: cannot take {name}={value!r}; {reason}")


@planned
def spec_like(op: str, spec: Spec, dtype: dtype, device: device, order: object) -> Spec:
    if order is contiguous_format:
        return contiguous_spec(spec.shape, dtype, device)
    if order is None or order is preserve_format:
        return spec.densified(dtype, device)
    axes = _axes_in(op, order)
    if len(axes) != spec.rank:
        raise RuntimeError(f"{op}: {order!r} needs {len(axes)} dims, not shape {spec.shape}")
    return spec_of(spec.shape, layout.dense_strides(spec.shape, axes), dtype, device)


def _axes_in(op: str, order: Any) -> layout.Ints:
    if order not in _ORDERS:
        raise TypeError(f"{op}: expected a memory format such as channels_last, not {order!r}")
    return _ORDERS[order]


def is_in_format(op: str, spec: Spec, order: memory_format) -> bool:
    if order is contiguous_format or order is preserve_format:
        return spec.is_contiguous
    axes = _axes_in(op, order)
    return len(axes) == spec.rank and layout.is_row_major(
        [spec.shape[axis] for axis in axes], [spec.strides[axis] for axis in axes]
    )
