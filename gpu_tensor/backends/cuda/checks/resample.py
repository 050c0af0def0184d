"""Pools, resizes, pads and grid sampling, against the CPU's float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

import gpu_tensor as gt
from gpu_tensor.backends.cuda.checks.case import Array, Case, Input
from gpu_tensor.nn import functional as F


def _case(title: str, kernel: str, call: Callable[..., Any], *inputs: Input, **more: Any) -> Case:
    def reference(*arrays: Array) -> Any:
        return call(*map(gt.from_numpy, arrays))

    def magnitude(source: Array, *others: Array) -> Any:
        return np.abs(source).max()

    name = f"resample: {title}"
    return Case(name, f"resample_{kernel}", call, reference, inputs, 8, magnitude, **more)


def _channels_last(shape: tuple[int, ...], dtype: gt.dtype) -> Input:
    return Input(shape, dtype, lambda x: x.movedim(-1, 1))


def _sixteenths(generator: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Coordinates that float32 scales exactly, some of them outside."""
    return generator.integers(-40, 41, shape) / 16


CASES = [
    _case(
        "a max pool with indices, channels last",
        "max_float16",
        lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
        _channels_last((2, 13, 11, 16), gt.float16),
        instructions=(r"LDG.*128", r"STG.*128"),
    ),
    _case(
        "a bilinear enlargement",
        "mean_float32",
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        Input((2, 8, 9, 13)),
    ),
    _case(
        "a reflected pad",
        "copy",
        lambda x: F.pad(x, (3, 2, -1, 4), "reflect"),
        Input((2, 3, 9, 13)),
    ),
    _case(
        "a bicubic grid",
        "grid_float32",
        lambda x, grid: F.grid_sample(x, grid, "bicubic", "reflection"),
        Input((2, 4, 9, 13)),
        Input((2, 7, 20, 2), draw=_sixteenths),
    ),
]
