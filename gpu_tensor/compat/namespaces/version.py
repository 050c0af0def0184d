"""What the library runs on. `cuda` is NVRTC's version, or None without a usable GPU."""

from gpu_tensor.backends.cuda.codegen import nvrtc
from gpu_tensor.backends.cuda.runtime import discovery

__all__ = ["cuda", "hip", "xpu"]

cuda = nvrtc.release().removeprefix("NVRTC ") if discovery.survey().gpus else None
hip = xpu = None
