"""What a call asks of CuPy on its way to the driver."""

import pytest

from gpu_tensor.backends.cuda.runtime import pools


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
