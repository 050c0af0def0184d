"""A case for each path of the gather planner."""

from collections.abc import Callable

import numpy as np

import gpu_tensor as gt
from gpu_tensor.backends.cuda.checks.case import Case, Input, between


def _case(
    name: str,
    path: str,
    source: Input,
    dim: int,
    index_shape: tuple[int, ...],
    *instructions: str,
    index_dtype: gt.dtype = gt.int64,
    view: Callable[[gt.Tensor], gt.Tensor] = lambda index: index,
) -> Case:
    index = Input(index_shape, index_dtype, view, between(0, source.shape[dim]))
    return Case(
        f"gather: {name}",
        f"gather_{path}",
        lambda x, index: gt.gather(x, dim, index),
        lambda x, index: np.take_along_axis(x, index, dim),
        (source, index),
        roundings=0,
        instructions=instructions,
    )


def _expanded(columns: int) -> Callable[[gt.Tensor], gt.Tensor]:
    return lambda index: index.expand(*index.shape[:-1], columns)


_WIDE = ("LDG.*128", "STG.*128")
_BYTES = Input((40, 7), gt.uint8, draw=between(0, 256))

CASES = [
    _case("a few rows", "rows", Input((50, 6)), 0, (9, 1), view=_expanded(6)),
    _case(
        "rows", "rows", Input((50, 512), gt.bfloat16), 0, (1100, 1), *_WIDE, view=_expanded(512)
    ),
    _case(
        "unaligned rows", "unaligned", Input((2, 50, 67)), 1, (2, 4100, 1), "STG.*128",
        view=_expanded(67),
    ),
    _case("short rows of bytes", "unaligned", _BYTES, 0, (33, 1), view=_expanded(7)),
    _case("staged rows", "staged", Input((132, 512)), 1, (132, 512), "LDG.*128", "STS.*128", "LDS"),
    _case(
        "staged odd rows", "staged", Input((132, 515), gt.float16), 1, (132, 257), "LDS",
        index_dtype=gt.int32,
    ),
    _case("random elements", "elements", Input((100_000,)), 0, (270_337,), "LDG.*128"),
    _case(
        "an outer dim", "elements", Input((9, 5, 8), gt.float64), 0, (4, 5, 8), index_dtype=gt.int32
    ),
    Case(
        "gather: two indices", "map_linear_index", lambda x, i, j: x[i, j], lambda x, i, j: x[i, j],
        (Input((50, 6)), Input((9, 1), gt.int64, draw=between(-50, 50)),
         Input((4,), gt.int32, draw=between(-6, 6))),
        roundings=0,
    ),
]  # fmt: skip
