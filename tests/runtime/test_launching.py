"""What a call asks of CuPy on its way to the driver."""

import cupy
import pytest

import gpu_tensor as gt
from gpu_tensor.backends.cuda.codegen.plan import Argument, Code, Launch, Pointer
from gpu_tensor.backends.cuda.runtime import cupy_api, execution, pools


def extents_seen(grid, threads):
    """The grid and the block, as a kernel that is launched on them reads them."""
    seen, argument = gt.zeros(4, dtype=gt.int32, device="cuda"), Argument()
    text = (
        "if (threadIdx.x + blockIdx.x + blockIdx.y + blockIdx.z == 0) "
        "$[0] = gridDim.x, $[1] = gridDim.y, $[2] = gridDim.z, $[3] = blockDim.x"
    )
    launch = Launch("extents", (), Code(text, (), (Pointer(argument, "int"),) * 4), grid, threads)
    runner = execution.runner_of([launch], [argument], cupy_api.describe(0), 0)
    runner.queue([seen.data_ptr()], cupy_api.current_stream(0))
    return tuple(seen.tolist())


@pytest.mark.parametrize("grid", [(1,), (7,), (7, 1), (7, 1, 1), (1, 3), (7, 3), (7, 1, 2)])
def test_a_kernel_gets_the_grid_of_its_plan(grid):
    assert extents_seen(grid, 96) == (*(*grid, 1, 1)[:3], 96)


@pytest.mark.simulator
def test_a_grid_that_is_too_long_is_refused_and_not_cut():
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="INVALID_VALUE"):
        extents_seen((2**31,), 96)


@pytest.mark.simulator
@pytest.mark.skipif(not pools.LISTED_BELOW, reason="the free lists need CuPy 14.1")
@pytest.mark.parametrize(("has_several_gpus", "expected"), [(False, 1), (True, 2)])
def test_how_often_a_repeated_op_asks_for_the_current_gpu(run_child, has_several_gpus, expected):
    script = f"""
        import sys, gpu_tensor as gt
        from gpu_tensor.backends.cuda.runtime import cupy_api

        x, asked = gt.ones(4, device="cuda"), []
        cupy_api.has_several_gpus = {has_several_gpus}
        x + 1
        def note(frame, event, argument):
            if event == "call" and frame.f_code.co_name == "cudaGetDevice":
                asked.append(frame)
        sys.setprofile(note)
        x + 1
        sys.setprofile(None)
        print(len(asked))
    """
    assert int(run_child(script)) == expected
