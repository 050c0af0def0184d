"""The skinny and tiny matmul planners, on sizes that no test could run."""

from itertools import product
from math import prod

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.backends.cuda.codegen.source import entry_of
from gpu_tensor.core.primitives import Matmul
from tests.plans.common import H100, T4, M, dense, launches_of, scratch_bytes, variants


def plan(left, right, dtype=gt.float32, is_transposed=False, gpu=H100):
    result = dense((*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1]), dtype)
    other = dense(right, dtype)
    if is_transposed:
        other = other.viewed(right, (*other.strides[:-2], 1, right[-2]))
    work = Matmul("matmul", (result,), (dense(left, dtype), other))
    return launches_of(work, gpu)


@pytest.mark.parametrize(
    ("left", "right", "dtype", "is_transposed", "kernel"),
    [
        ((4 * M, 3, 3), (4 * M, 3, 3), gt.float32, False, "tiny_fma"),
        ((4 * M, 4, 4), (4 * M, 4, 1), gt.float32, False, "tiny_fma"),
        ((24576, 49, 32), (24576, 32, 49), gt.float16, True, "tiny_mma"),
        ((16 * M + 1, 3), (3, 3), gt.float32, False, "tiny_fma"),
        ((1, 8192), (8192, 28672), gt.bfloat16, True, "skinny_k_major_fma"),
        ((16, 4096), (4096, 14336), gt.bfloat16, True, "skinny_k_major_mma"),
        ((32, 8, 4, 1, 128), (32, 8, 1, 128, 4096), gt.bfloat16, True, "skinny_k_major_mma"),
        ((1, 768), (768, 3072), gt.float32, False, "skinny_mn_major_fma"),
        ((1, 768), (768, 3072), gt.float16, False, "skinny_mn_major_fma"),
        ((1, 768), (768, 50257), gt.float32, True, "skinny_k_major_fma"),
        ((32, 1, 4096), (32, 4096, 128), gt.bfloat16, False, "skinny_mn_major_fma"),
        ((1, 256 * M), (256 * M, 1), gt.float32, False, "skinny_k_major_fma"),
        ((8192, 8), (8, 8192), gt.float32, False, "skinny_short_k"),
    ],
)
def test_common_shapes_take_their_path_and_fill_the_card(left, right, dtype, is_transposed, kernel):
    launch = plan(left, right, dtype, is_transposed)[0]
    assert launch.name.startswith(f"matmul_{kernel}")
    assert prod(launch.grid) >= H100.multiprocessors


@pytest.mark.parametrize(("n", "split_k"), [(12_288, 1), (14_336, 4), (24_576, 1)])
def test_long_blocks_are_split_if_the_last_wave_is_mostly_empty(n, split_k):
    assert plan((8, 4096), (4096, n))[0].grid[1] == split_k


@pytest.mark.parametrize(("m", "k", "n"), [(17, 4096, 4096), (4096, 9, 4096), (4096, 4096, 17)])
def test_wider_products_are_left_to_tiles(m, k, n):
    assert not plan((m, k), (k, n))[0].name.startswith(("matmul_skinny", "matmul_tiny"))


@pytest.mark.parametrize("gpu", [H100, T4])
@pytest.mark.parametrize("dtype", [gt.int8, gt.bfloat16, gt.float64])
def test_limits(gpu, dtype):
    sizes = 1, 3, 16, 49, 64, 4096, 2**33
    for batch, m, k, n in product((1, M), sizes, sizes, sizes):
        if batch * max(m * k, k * n, m * n) > 2**36 or (min(m, n) > 64 and k > 8):
            continue
        launches = plan((batch, m, k), (batch, k, n), dtype, gpu=gpu)
        assert scratch_bytes(launches) <= 32 * M
        for launch in launches:
            assert 0 < launch.grid[0] < 2**31
            assert all(0 < y <= 65535 for y in launch.grid[1:])
            assert launch.shared_bytes <= gpu.shared_bytes_per_block


def test_offsets_are_long_only_when_they_must_be():
    assert "i64" not in entry_of(plan((1, 2**14), (2**14, 2**16))[0]).source
    assert "i64" in entry_of(plan((1, 2**15), (2**15, 2**16))[0]).source


def test_small_products_share_a_few_kernels():
    sizes = range(1, 17)
    assert len(variants(plan((m, k), (k, n)) for m, k, n in product(sizes, repeat=3))) <= 12


def test_a_growing_sequence_compiles_a_bounded_number_of_kernels():
    heads, lengths = 384, range(1, 1025)
    scores = (plan((heads, 1, 64), (heads, 64, n), gt.float16, True) for n in lengths)
    values = (plan((heads, 1, n), (heads, n, 64), gt.float16) for n in lengths)
    assert len(variants(scores)) <= 12
    assert len(variants(values)) <= 12


def test_the_limit_on_scratch_counts_only_the_rows_that_exist():
    launches = plan((9, 131_072), (131_072, 4693), gt.bfloat16)  # an item has 16 rows
    assert 28 * M < scratch_bytes(launches) <= 32 * M
