"""Names for annotations."""

from collections.abc import Sequence

from gpu_tensor import devices, dtypes

__all__ = ["Number", "Device"]

Number = int | float | bool
Device = devices.DeviceLike | None
_device, _dtype, _size = devices.device, dtypes.dtype, Sequence[int]
