"""A case for the casts of kernels/common/float8.cuh. Other work on float8 is on its bytes."""

import numpy as np

import gpu_tensor as gt
from gpu_tensor.backends.cuda.checks.case import Array, Case, Input, normal


def _of_every_size(generator: np.random.Generator, shape: tuple[int, ...]) -> Array:
    values: Array = normal(generator, shape) * 2.0 ** generator.integers(-12, 12, shape)
    return values


def _rounded_twice(values: Array) -> Array:
    narrow = values.clip(-448, 448).astype(gt.float8_e4m3fn.numpy).astype(np.float32)
    return narrow.astype(gt.float8_e5m2.numpy).astype(np.float64)


CASES = [
    Case(
        "map: through both kinds of float8",
        "map_linear_float32_to_float8_e4m3fn",
        lambda x: x.to(gt.float8_e4m3fn).to(gt.float8_e5m2).float(),
        _rounded_twice,
        (Input((4001,), draw=_of_every_size),),
        roundings=0,
        instructions=("LDG.*128",),
    ),
]
