"""Names for annotations."""

from gpu_tensor import devices

__all__ = ["Number", "Device"]

Number = int | float | bool
Device = devices.DeviceLike | None
