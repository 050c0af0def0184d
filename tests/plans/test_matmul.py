"""The tiled matmul planner, on sizes that no test could run."""

from itertools import product

import pytest

import gpu_tensor as gt
from gpu_tensor.backends.cuda.checks.matmul import CASES
from gpu_tensor.backends.cuda.codegen import nvrtc
from gpu_tensor.backends.cuda.codegen.plan import Argument, ceil_div
from gpu_tensor.backends.cuda.codegen.source import entry_of
from gpu_tensor.backends.cuda.planners import matmul
from gpu_tensor.backends.cuda.planners.matmul import registers, tiled
from gpu_tensor.backends.cuda.planners.matmul.variants import STATIC_SHARED_BYTES, Loading
from gpu_tensor.backends.cuda.tuning.products import Shape, problem_on
from gpu_tensor.core.primitives import Matmul
from tests import register_table
from tests.kernels.sass import inspect
from tests.plans.common import (
    A10,
    A100,
    H100,
    L4,
    T4,
    M,
    dense,
    launches_of,
    scratch_bytes,
    variants,
)
from tests.plans.test_matmul_skinny import plan


@pytest.mark.parametrize(
    ("left", "right", "dtype", "is_transposed", "kernel"),
    [
        ((4096, 4096), (4096, 4096), gt.float32, False, "bf16x3_128x128x16"),
        ((384, 512, 64), (384, 64, 512), gt.float32, True, "bf16x3_128x128x16"),
        ((16, 1001, 1003), (16, 1003, 999), gt.float32, False, "bf16x3_128x128x16"),
        ((1024, 256, 1, 100), (256, 100, 100), gt.float32, False, "bf16x3_128x128x16"),
        ((64, M), (M, 64), gt.float32, False, "bf16x3_64x64x32"),
        ((8192, 8192), (8192, 8192), gt.bfloat16, True, "bf16_128x256x64"),
        ((256, 2048, 128), (256, 128, 2048), gt.bfloat16, True, "bf16_128x128x64"),
        ((8192, 768), (768, 50257), gt.bfloat16, True, "bf16_128x256x64"),
        ((768, 197, 197), (768, 197, 64), gt.float16, False, "f16_128x64x32"),
        ((4096, 4096), (4096, 4096), gt.float64, False, "f64_128x128x16"),
    ],
)
def test_large_products_fill_an_h100(left, right, dtype, is_transposed, kernel):
    launch = plan(left, right, dtype, is_transposed)[0]
    assert launch.name == f"matmul_{kernel}_{dtype.name}"
    assert launch.grid[0] > 1.9 * H100.multiprocessors


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_t4_has_a_large_float16_tile(is_transposed):
    (launch,) = plan((4096, 4096), (4096, 4096), gt.float16, is_transposed, T4)
    assert launch.name == "matmul_f16_128x256x32_float16"
    assert inspect(entry_of(launch).source, "sm_75").spilled_bytes == 0


@pytest.mark.parametrize("gpu", [H100, A100, L4, T4], ids=lambda gpu: gpu.name)
@pytest.mark.parametrize("dtype", [gt.float16, gt.float32, gt.float64], ids=str)
def test_mid_sized_products_fill_each_card(gpu, dtype):
    for m, side in (512, 512), (1024, 1024), (2048, 2048), (2048, 768):
        (blocks,) = plan((m, side), (side, side), dtype, gpu=gpu)[0].grid
        most = ceil_div(blocks, gpu.multiprocessors) * gpu.multiprocessors
        # At 512 in 16 bits, tiles that divide more evenly would be held up by L2.
        is_enough = (m, dtype) == (512, gt.float16) and blocks >= gpu.multiprocessors
        assert is_enough or blocks >= 0.7 * most, (m, side)


def test_rows_that_are_no_power_of_two_need_a_left_operand_along_k():
    square = dense((1024, 1024), gt.float16)
    lefts = square, square.viewed(square.shape, (1, 1024))
    serves = tiled.CANDIDATES["f16_96x128x64"].serves
    assert [serves(problem_on(A100, (left, square))) for left in lefts] == [True, False]


@pytest.mark.parametrize(("gpu", "most"), [(H100, 7), (T4, 8)], ids=["H100", "T4"])
@pytest.mark.parametrize("dtype", [gt.float16, gt.float32], ids=str)
def test_gpt2s_prompts_compile_few_kernels(gpu, most, dtype):
    plans = []
    for m in 17, 30, 48, 77, 128, 200, 333, 512, 900:
        plans.append(plan((m, 768), (768, 50257), dtype, True, gpu))
        for k, n in (768, 2304), (768, 768), (768, 3072), (3072, 768):
            operands = tuple(dense(shape, dtype) for shape in ((m, k), (k, n), (n,)))
            plans.append(launches_of(Matmul("addmm", (dense((m, n), dtype),), operands), gpu))
    assert {len(launches) for launches in plans} == {1, 2}  # with and without split-K
    assert len(variants(plans)) <= most


def test_a_new_length_within_the_same_tiles_is_not_ranked_again():
    plan((161, 768), (768, 768))
    ranked = tiled._quickest.cache_info().misses
    for m in range(162, 193):
        plan((m, 768), (768, 768))
    assert tiled._quickest.cache_info().misses == ranked


def test_the_register_table_has_each_tiling():
    assert list(registers.REGISTERS) == list(register_table.ROWS), "python -m tests.register_table"


@pytest.mark.parametrize(
    ("row", "loading"),
    [
        (("fma_64x64x16", 90), Loading.GAPS),
        (("f16_128x64x32", 75), Loading.LEFT_UNALIGNED),
        (("f16_32x64x64", 80), Loading.RIGHT_UNALIGNED),
        (("f16_64x64x64", 90), Loading.ALIGNED),
    ],
)
def test_the_register_table_is_current(row, loading):
    if nvrtc.release() != registers.COMPILER:
        pytest.skip("the table is another compiler's")
    counts = register_table.measure(*register_table.ROWS[row], loading)
    stored = registers.REGISTERS[row][loading]
    assert counts == pytest.approx(stored, abs=8), "python -m tests.register_table"


@pytest.mark.parametrize("gpu", [H100, A100, A10, L4, T4], ids=lambda gpu: gpu.name)
@pytest.mark.parametrize("dtype", [gt.float16, gt.bfloat16, gt.float32, gt.float64, gt.int8])
def test_every_plan_is_within_the_limits(gpu, dtype):
    for side, k in product((17, 200, 1023, 2048, 70_000), (9, 1000, 40_000, 2**31 + 8)):
        launches = plan((side, k), (k, side), dtype, gpu=gpu)
        for launch in launches:
            assert launch.shared_bytes + STATIC_SHARED_BYTES <= gpu.shared_bytes_per_block
            (blocks,) = launch.grid
            assert blocks < 2**31
        assert scratch_bytes(launches) <= max(32 * M, 0.05 * 2 * side * k * dtype.itemsize)


@pytest.mark.parametrize(("side", "index"), [(40_000, "i32"), (50_000, "i64")])
def test_the_index_type_covers_the_result(side, index):
    (launch,) = plan((side, 64), (64, side), gt.float16)
    assert f"Schedule<{index}," in entry_of(launch).source


def test_bf16x3_is_used_only_where_tensor_cores_are_fast():
    square = 4096, 4096
    gemms = [plan(square, square, gpu=gpu)[0].name.split("_")[1] for gpu in (A100, A10, L4, T4)]
    assert gemms == ["bf16x3", "fma", "fma", "fma"]


def test_no_table_can_give_a_short_sum_to_bf16x3_before_sm_90():
    serves = tiled.CANDIDATES["bf16x3_128x128x16"].serves
    problems = (Shape(1, 4096, 4096, k, False).problem(gt.float32, A100) for k in (60, 64))
    assert list(map(serves, problems)) == [False, True]


def test_a_growing_sequence_compiles_few_kernels():
    plans = [plan((12, n, n), (12, n, 64), gt.float16) for n in range(65, 1200)]
    assert len(variants(plans)) <= 12


@pytest.mark.parametrize(
    ("size", "dtype", "gpu", "share"), [(4096, gt.float32, H100, 0.9), (4095, gt.float16, T4, 0.4)]
)
def test_products_lie_between_a_load_and_its_first_use(size, dtype, gpu, share):
    (launch,) = plan((size, size), (size, size), dtype, gpu=gpu)
    sass = inspect(entry_of(launch).source, f"sm_{gpu.capability}").sass
    loop = sass[: sass.rindex("HMMA")]
    assert loop.rpartition("LDG.")[2].count("HMMA") >= share * loop.count("HMMA")


def test_rows_that_split_sectors_are_copied_to_a_buffer_without_spills():
    (launch,) = plan((1024, 256, 1, 100), (256, 100, 100))
    compiled = inspect(entry_of(launch).source, "sm_90")
    assert "LDGSTS" in compiled.sass
    assert compiled.spilled_bytes == 0


def test_check_has_a_case_for_each_tile_size():
    def shape(name):
        return name.removeprefix("matmul_").replace("bf16", "f16")

    assert {shape(case.kernel) for case in CASES} == set(map(shape, tiled.CANDIDATES))


@pytest.mark.parametrize("gpu", [T4, H100])
@pytest.mark.parametrize("dtype", [gt.float32, gt.float16])
def test_a_linear_layer_that_shares_its_choices_gets_the_launches_of_its_own_size(gpu, dtype):
    weights = [dense(shape, dtype) for shape in ((768, 2304), (8192, 128))]
    weights.append(dense((1003, 77), dtype).viewed((77, 1003), (1, 77)))
    arguments, counts = [Argument() for _ in range(4)], set()
    for weight, rows in product(weights, [(33,), (64,), (65,), (3, 41), (700,), (5, 1, 1999)]):
        depth, columns = weight.shape
        operands = dense((*rows, depth), dtype), weight, dense((columns,), dtype)
        work = Matmul("addmm", (dense((*rows, columns), dtype),), operands, 0.5, 2)
        launches = matmul.plan(work, arguments, gpu)
        assert launches == matmul.plan_kernels(work, arguments, gpu)
        counts.add(len(launches))
    assert counts == {1, 2}  # with and without split-K
