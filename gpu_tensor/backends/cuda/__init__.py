"""The CUDA backend. Its public names are PyTorch's flags, and `preferred_blas_library`."""

from gpu_tensor.backends.cudnn import flags as sdp_kernel
from gpu_tensor.core import settings
from gpu_tensor.core.settings import preferred_blas_library

__all__ = [
    "matmul", "preferred_blas_library", "is_built", "sdp_kernel", "enable_flash_sdp",
    "enable_mem_efficient_sdp", "enable_math_sdp", "enable_cudnn_sdp",
]  # fmt: skip


class _MatmulFlags:
    # Slots, so that a flag that we lack is refused. These only permit what we never do.
    __slots__ = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")

    def __init__(self) -> None:
        self.allow_fp16_reduced_precision_reduction = False
        self.allow_bf16_reduced_precision_reduction = False

    @property
    def fp32_precision(self) -> str:
        """Its newer spelling."""
        return "tf32" if self.allow_tf32 else "ieee"

    @fp32_precision.setter
    def fp32_precision(self, precision: str) -> None:
        if precision not in ("ieee", "tf32", "none"):
            raise RuntimeError(f"fp32_precision must be 'ieee' or 'tf32', not {precision!r}")
        self.allow_tf32 = precision == "tf32"

    @property
    def allow_tf32(self) -> bool:
        """PyTorch's older spelling of `set_float32_matmul_precision`."""
        return settings.get_float32_matmul_precision() != "highest"

    @allow_tf32.setter
    def allow_tf32(self, is_allowed: bool) -> None:
        if not isinstance(is_allowed, bool):
            raise RuntimeError(f"allow_tf32 must be True or False, not {is_allowed!r}")
        settings.set_float32_matmul_precision("high" if is_allowed else "highest")


matmul = _MatmulFlags()


def is_built() -> bool:
    return True


def enable_flash_sdp(enabled: bool) -> None:
    """A hint, as `sdp_kernel` is: the planner chooses the attention kernel."""


enable_mem_efficient_sdp = enable_math_sdp = enable_cudnn_sdp = enable_flash_sdp
