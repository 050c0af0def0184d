"""Small tensors reuse blocks without the pool, and nothing else about memory shows that."""

import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpu_tensor as gt
from gpu_tensor.backends.cuda.runtime import allocating, cupy_api, free_lists, pools
from tests import simulator

pytestmark = pytest.mark.skipif(not pools.LISTED_BELOW, reason="they need CuPy 14.1")


def reserve(nbytes, device="cuda"):
    return gt.empty(nbytes, dtype=gt.uint8, device=device)


def rounded(nbytes):
    return -(-nbytes // 512) * 512


def bytes_at_a_new_start():
    gt.cuda.reset_peak_memory_stats()
    return gt.cuda.memory_allocated()


@pytest.fixture(autouse=True)
def _no_garbage():
    gc.collect()
    gt.cuda.empty_cache()


def test_a_loop_stops_asking_the_pool(monkeypatch):
    def step():
        return ((x + x).sum(-1).exp() * (x + 1)).amax().item()

    x, asked, allocate = gt.ones(32, 32, device="cuda"), [], pools.Pools.allocate
    bytes_at_a_new_start()
    first, _ = step(), step()
    monkeypatch.setattr(pools.Pools, "allocate", lambda *given: asked.append(1) or allocate(*given))
    assert step() == first
    assert not asked
    reserve(12345)
    assert asked


SIZES = st.sampled_from([1, 512, 513, 4096, 900_000, 1 << 20, 3 << 20])
STEPS = st.one_of(st.tuples(SIZES, st.sampled_from([False, False, True])), st.integers(0, 2))


@settings(max_examples=150)
@given(st.lists(STEPS, min_size=10, max_size=40))
def test_tensors_never_overlap_and_the_peak_is_exact(steps):
    """A step makes a tensor of some size, perhaps on another stream, or frees the nth."""
    side, start, tensors, peak = gt.cuda.Stream(), bytes_at_a_new_start(), [], 0
    for step in steps:
        if isinstance(step, int):
            del tensors[step : step + 1]
        else:
            with gt.cuda.stream(side if step[1] else None):
                tensors.append(reserve(step[0]))
        spans = sorted((each.data_ptr(), len(each)) for each in tensors)
        assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(spans))
        peak = max(peak, sum(rounded(size) for _, size in spans))
    tensors.clear()
    assert gt.cuda.max_memory_allocated() == start + peak
    assert gt.cuda.memory_allocated() == start


def test_a_peak_that_is_made_of_reused_blocks_is_counted():
    start = bytes_at_a_new_start()
    reserve(4096)
    reserve(8192)
    both = reserve(4096), reserve(8192)
    del both
    assert gt.cuda.max_memory_allocated() == start + 4096 + 8192


@pytest.mark.simulator
def test_a_peak_is_counted_on_a_gpu_that_is_not_current():
    other = simulator.device("t4")
    gt.cuda.reset_peak_memory_stats(other)
    start, _here = gt.cuda.memory_allocated(other), reserve(300 << 20)
    for sizes in [4096], [8192], [4096, 8192]:
        [reserve(size, other) for size in sizes]
    assert gt.cuda.max_memory_allocated(other) == start + 4096 + 8192


def test_ever_smaller_tensors_are_cut_from_the_first_ones():
    reserve(64 << 20)  # so that no later allocation is a peak
    before = gt.cuda.memory_reserved()
    for size in range(1_000_000, 800_000, -1024):
        reserve(size)
    most_blocks = allocating.MOST_LISTED_BYTES // 800_000 + 1  # of the 196 sizes
    assert gt.cuda.memory_reserved() - before <= most_blocks * rounded(1_000_000)


def test_a_block_is_reused_only_on_its_own_stream():
    side = gt.cuda.Stream()
    address = reserve(4096).data_ptr()
    with gt.cuda.stream(side):
        assert reserve(4096).data_ptr() != address
    assert reserve(4096).data_ptr() == address


def test_a_free_block_does_not_keep_its_stream_alive():
    """A later stream could not get its handle, and with that the large blocks cached for it."""
    with cupy.cuda.Stream() as stream:
        reserve(4096)
        reserve(8192)
    stream = weakref.ref(stream)
    assert stream() is None


def test_a_block_is_not_listed_until_its_stream_has_waited_for_the_others(monkeypatch):
    """Another thread could take it during that wait."""
    x, taken, order = reserve(4096), [], cupy_api.order
    with gt.cuda.stream(gt.cuda.Stream()):
        x.fill_(1)
    address = x.data_ptr()
    monkeypatch.setattr(
        cupy_api, "order", lambda *both: taken.append(reserve(4096)) or order(*both)
    )
    del x
    assert len(taken) == 1
    assert taken[0].data_ptr() != address
    assert reserve(4096).data_ptr() == address


def test_threads_on_their_own_default_streams_share_no_block(delay):
    def address_of_a_temporary():
        with cupy.cuda.Stream.ptds:
            delay()
            return gt.ones(1024, device="cuda").data_ptr()

    mine = address_of_a_temporary()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(address_of_a_temporary).result() != mine
    assert address_of_a_temporary() == mine


@pytest.mark.parametrize("hold", [lambda x: x[1:], gt.Tensor.__dlpack__, cupy.asarray])
def test_a_block_is_kept_while_anything_shows_it(hold):
    x = gt.ones(1024, device="cuda")
    address, _holder = x.data_ptr(), hold(x)
    del x
    assert reserve(4096).data_ptr() != address


def test_a_tensor_that_a_finalizer_saves_from_a_cycle_keeps_its_block():
    class Saver:
        def __del__(self):
            saved.append(self.tensor)

    saved, saver = [], Saver()
    saver.tensor, saver.cycle = gt.ones(1024, device="cuda"), saver
    start = bytes_at_a_new_start()
    del saver
    gc.collect()
    gt.zeros(1024, device="cuda")
    assert saved.pop().tolist() == [1] * 1024
    assert gt.cuda.memory_allocated() == start - 4096


def test_threads_never_get_the_same_block():
    def fill_and_read(value):
        for count in [1, 3, 2] * 15:
            tensors = [gt.full((n,), value, device="cuda") for n in [8, 200, 8][:count]]
            assert all(set(each.tolist()) == {value} for each in tensors)

    start, interval = bytes_at_a_new_start(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill_and_read, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert gt.cuda.memory_allocated() == start


def test_ctrl_c_anywhere_in_an_allocation_loses_no_block():
    def interrupt(frame, event, _):
        """Python runs signal handlers as a function starts, and as a built-in one returns."""
        is_ours = frame.f_code.co_filename in (allocating.__file__, free_lists.__file__)
        if is_ours and event in ("call", "c_return") and next(chances) == chosen:
            raise KeyboardInterrupt

    for chosen in itertools.count():  # noqa: B007
        start, chances, is_interrupted = bytes_at_a_new_start(), itertools.count(), True
        sys.setprofile(interrupt)
        try:
            for size in 4096, 8192, 4096, 4096:
                reserve(size)
            is_interrupted = False
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        [reserve(size) for size in (4096, 8192, 4096)]
        assert gt.cuda.max_memory_allocated() == start + 16384
        assert gt.cuda.memory_allocated() == start
        if not is_interrupted:
            break
    assert chosen > 10


def test_another_thread_that_watches_the_memory_does_not_change_the_peak():
    def watch(frame, event, _):
        """Threads switch where signal handlers run."""
        is_ours = frame.f_code.co_filename in (free_lists.__file__, pools.__file__)
        if is_ours and event in ("call", "c_return") and next(chances) == chosen:
            gt.cuda.memory_allocated()

    for chosen in itertools.count():
        start, chances = bytes_at_a_new_start(), itertools.count()
        [reserve(size) for size in (4096, 8192)]
        sys.setprofile(watch)
        try:
            [reserve(size) for size in (512, 4096, 16384)]
        finally:
            sys.setprofile(None)
        assert gt.cuda.max_memory_allocated() == start + 512 + 4096 + 16384
        if next(chances) <= chosen:
            break
    assert chosen > 10


@pytest.mark.simulator
def test_the_simulator_checks_a_reused_block_as_it_does_a_new_one():
    def read(address, nbytes):
        host = np.empty(nbytes, np.uint8)
        cupy.cuda.runtime.memcpy(host.ctypes.data, address, nbytes, cupy.cuda.runtime.memcpyDefault)

    address = gt.zeros(128, device="cuda").data_ptr()
    with pytest.raises(simulator.KernelFault, match="in no allocation"):
        read(address, 1)
    again = gt.empty(100, device="cuda")
    assert again.data_ptr() == address
    with pytest.raises(simulator.KernelFault, match="races with work on stream 0x0"):
        cupy_api.queue_zeros(address, 400, cupy.cuda.Stream(non_blocking=True))
    assert again.isnan().all()
    with pytest.raises(simulator.KernelFault, match="in no allocation"):
        read(address, 401)
