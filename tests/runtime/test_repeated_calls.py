"""A plan of one launch takes a direct path from its second call on, which must lose nothing."""

import gc
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Event

import numpy as np
import pytest

import gpu_tensor as gt

BAD_INDEX = "index 9 is out of bounds for size 4"


def cuda(values):
    return gt.tensor(values, device="cuda")


def repeat(call):
    """Leaves `call` on the direct path, which any failed tensor that is still alive would close."""
    gc.collect()
    for _ in range(2):
        gt.cuda.synchronize()
        call()
    gt.cuda.synchronize()


def test_it_waits_for_another_streams_write(delay):
    x = gt.ones(64, device="cuda")
    repeat(x.neg)
    with gt.cuda.stream(gt.cuda.Stream()):
        delay()
        x.fill_(2)
    assert x.neg().tolist() == [-2] * 64


@pytest.mark.parametrize("start", [4, 1], ids=["aligned", "unaligned"])
def test_it_reads_a_view_from_its_offset(start):
    x = gt.arange(80.0, device="cuda")
    repeat(x[:64].neg)
    for first in start, 0, start:
        assert x[first : first + 64].neg().tolist() == [-i for i in range(first, first + 64)]


@pytest.mark.parametrize("is_raised_first", [False, True])
def test_it_passes_on_an_operands_failure(is_raised_first):
    x = cuda([10.0, 11, 12, 13])
    repeat(x[cuda([1, 2])].neg)
    failed = x[cuda([1, 9])]
    if is_raised_first:
        with pytest.raises(IndexError, match=BAD_INDEX):
            failed.tolist()
    with pytest.raises(IndexError, match=BAD_INDEX):
        failed.neg().tolist()


def test_it_passes_on_the_failure_of_another_threads_pending_tensor():
    x, positions = cuda([10.0, 11, 12, 13]), cuda([1, 9])
    repeat(x[cuda([1, 2])].neg)
    pending, is_used = Future(), Event()

    @gt.compile
    def hand_over():
        pending.set_result(x[positions])
        is_used.wait(60)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hand_over)
        result = pending.result(60).neg()
        is_used.set()
    with pytest.raises(IndexError, match=BAD_INDEX):
        result.tolist()


@pytest.mark.parametrize(
    ("dtype", "numbers"),
    [
        (gt.bool, [True, False]),
        (gt.int64, [3, -(2**62) - 1, np.int8(-5)]),
        (gt.float64, [0.1, 3, 2**70, True, np.float32(0.5)]),
        (gt.complex128, [0.1 + 2j, -3j, np.complex64(1 - 2j)]),
    ],
    ids=["bool", "int", "float", "complex"],
)
def test_it_passes_each_kind_of_number(dtype, numbers):
    ones = gt.ones(4, dtype=dtype, device="cuda")
    for number in numbers:
        repeat(partial(ones.mul, type(number)(0)))
        assert ones.mul(number).tolist() == [number] * 4
