"""Layers that trade channels for resolution."""

from gpu_tensor.nn.modules.stateless import Stateless
from gpu_tensor.nn.patches import pixel_shuffle, pixel_unshuffle

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Stateless, function=pixel_shuffle):
    """Applies `pixel_shuffle`."""

    upscale_factor: int


class PixelUnshuffle(Stateless, function=pixel_unshuffle):
    """Applies `pixel_unshuffle`."""

    downscale_factor: int
