"""What depends on a failed GPU op can never be read, and everything else can."""

import contextlib
import copy
import gc
import itertools
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpu_tensor as gt
from gpu_tensor.backends.cuda.runtime import damage, faults
from gpu_tensor.backends.registry import gpu_backend
from tests.simulator.driver import streams

BAD_INDEX = "index 9 is out of bounds for size 4"


def cuda(values):
    return gt.tensor(values, device="cuda")


def pick(*positions):
    return cuda([10.0, 11, 12, 13])[cuda(positions)]


def assert_failed(tensor, message=BAD_INDEX):
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message):
            tensor.tolist()


@pytest.fixture(autouse=True)
def _no_error_is_raised_twice():
    yield
    gt.cuda.synchronize()


FAILING = {
    "two indices": (lambda: cuda([[1.0] * 4] * 4)[cuda([1, 9]), cuda([0, 1])], BAD_INDEX),
    "scatter": (lambda: pick(0, 1, 2, 3).index_add(0, cuda([1, 9]), pick(0, 1)), BAD_INDEX),
    "mean": (
        lambda: pick(0, 1, 2, 3).scatter_reduce(0, cuda([1, 9]), pick(0, 1), "mean"),
        BAD_INDEX,
    ),
    "one_hot": (lambda: gt.nn.functional.one_hot(cuda([1, 9]), 4), BAD_INDEX),
    "loss": (lambda: gt.nn.functional.cross_entropy(cuda([[1.0] * 4]), cuda([9])), BAD_INDEX),
    "compiled": (gt.compile(lambda: (pick(1, 9) * 2).sum()), BAD_INDEX),
    "division": (lambda: cuda([4, 2]) // cuda([2, 0]), "by zero"),
    "division in place": (lambda: cuda([4, 2]).__imod__(cuda([2, 0])), "by zero"),
    "probability": (lambda: gt.bernoulli(cuda([0.5, 2])), "from 0 to 1"),
    "weights": (lambda: gt.multinomial(cuda([0.0, 0, 0]), 2), "multinomial"),
    "repeats": (lambda: pick(0, 1).repeat_interleave(cuda([1, 2]), output_size=2), "repeat_inter"),
}


@pytest.mark.parametrize(("fail", "message"), FAILING.values(), ids=FAILING)
def test_the_result_of_each_kind_of_fault_stays_unreadable(fail, message):
    before, result, after = pick(1, 2), fail(), pick(2, 3)
    assert before.tolist() + after.tolist() == [11, 12, 12, 13]
    assert_failed(result, message)


USES = {
    "a view": lambda x: x.view(1, 2).T[1],
    "a view of another dtype": lambda x: x.view(gt.int32),
    "a chain": lambda x: (x + 1).sum() * 2,
    "a second result": lambda x: x.max(0).indices,
    "in place": lambda x: pick(0, 1).add_(x),
    "out": lambda x: gt.add(x, 1, out=pick(0, 1)),
    "an index": lambda x: pick(0, 1)[x.long()],
    "a divisor": lambda x: cuda([4, 2]) // x.long(),
    "a scatter's source": lambda x: pick(0, 1).index_add_(0, cuda([0, 1]), x),
    "a scatter's target": lambda x: x.index_add_(0, cuda([0, 1]), pick(0, 1)),
    "compiled": gt.compile(lambda x: (x + 1) * 2),
    "a deep copy": copy.deepcopy,
    "in a thread": lambda x: ThreadPoolExecutor(1).submit(x.add, 1).result(),
}


@pytest.mark.parametrize("is_raised_first", [False, True])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_what_is_computed_from_it_names_the_first_cause(use, is_raised_first):
    failed = pick(1, 9)
    if is_raised_first:
        assert_failed(failed)
    with pytest.raises(IndexError, match=BAD_INDEX):
        use(failed).tolist()


def test_each_failure_keeps_its_own_cause_on_any_stream():
    first = pick(9)
    with gt.cuda.stream(gt.cuda.Stream()):
        second, from_first = pick(7), first + 1
    assert_failed(second, "index 7")
    assert_failed(from_first)


def test_a_result_that_failed_in_another_thread():
    out = pick(0, 1)
    with pytest.raises(IndexError, match=BAD_INDEX):
        ThreadPoolExecutor(1).submit(gt.take, pick(0, 1, 2, 3), cuda([1, 9]), out=out).result()
    assert out.tolist() == [10, 11]  # as the op raised before its copy to `out`
    with pytest.raises(RuntimeError, match="by zero"):
        ThreadPoolExecutor(1).submit((whole := cuda([4, 2])).__imod__, cuda([2, 0])).result()
    assert_failed(whole, "by zero")


def test_only_the_elements_that_it_was_written_to_are_lost():
    table = gt.zeros(2, 3, device="cuda")
    table[:, 1] = pick(1, 9)
    assert table[:, ::2].tolist() == [[0, 0], [0, 0]]
    assert_failed(table[1])
    table[0] = 1
    assert table[0].tolist() == [1, 1, 1]
    assert_failed(table)
    table[1, 1] = 2
    assert table.tolist() == [[1, 1, 1], [0, 2, 0]]


def test_a_view_of_too_many_runs_to_list_counts_as_all_that_it_spans(monkeypatch):
    monkeypatch.setattr(damage, "MOST_RUNS", 1)
    table = gt.zeros(2, 3, device="cuda")
    table[:, 1] = pick(1, 9)
    table[:, ::2] = 1
    assert_failed(table[1, 1])


@pytest.mark.parametrize("is_raised_first", [False, True])
def test_overwriting_mends_it_but_not_its_earlier_users(is_raised_first):
    failed = pick(1, 9)
    user = failed + 1
    if is_raised_first:
        assert_failed(failed)
    assert failed.copy_(pick(2, 3)).tolist() == [12, 13]
    assert_failed(user)


def test_memory_that_is_reused_is_not_spoiled():
    address = (failed := pick(1, 9)).data_ptr()
    assert_failed(failed)
    del failed
    gc.collect()
    # Earlier tests leave any number of free blocks, which the pool may hand out first.
    held = []
    for _ in range((gt.cuda.memory_reserved() - gt.cuda.memory_allocated()) // 512):
        held.append(gt.empty(2, device="cuda"))
        if held[-1].data_ptr() == address:
            break
    assert held[-1].data_ptr() == address
    assert len(held[-1].tolist()) == 2


def test_two_tensors_that_share_memory_through_dlpack():
    original = pick(0, 1)
    gt.from_dlpack(original).copy_(pick(1, 9))
    assert_failed(original)
    alias = gt.from_dlpack(original.zero_())
    original.copy_(pick(1, 9))
    assert_failed(alias)


WRITES = {
    "index_add_": lambda x, index: x.index_add_(0, index, x.new_ones(2)),
    "index_copy_": lambda x, index: x.index_copy_(0, index, x.new_ones(2)),
    "index_fill_": lambda x, index: x.index_fill_(0, index, 1),
    "assignment": lambda x, index: x.__setitem__(index, 1),
    "two indices": lambda x, index: x[None].__setitem__((index * 0, index), 1),
    "without self": lambda x, index: x.scatter_reduce_(0, index, -x, "sum", include_self=False),
    "mean": lambda x, index: x.scatter_reduce_(0, index, -x, "mean", include_self=False),
    "compiled": gt.compile(lambda x, index: x.index_add_(0, index + 0, x[:2] * 2)),
    "short source": lambda x, index: x.masked_scatter_(x > 1, x.new_ones(2)),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_with_a_bad_index_raises_once_and_writes_nothing(device, write):
    target = gt.tensor([1.0, 2, 3, 4], device=device)
    with pytest.raises(IndexError, match=f"{BAD_INDEX}|too short"):  # noqa: PT012
        write(target, gt.tensor([1, 9], device=device))
        target.tolist()
    assert target.tolist() == [1, 2, 3, 4]


def test_between_a_refused_write_and_its_error():
    target = gt.zeros(4, device="cuda").index_fill_(0, cuda([1, 9]), 1)
    stale = target + 1
    target.add_(1).index_fill_(0, cuda([0, 2]), 5)
    assert_failed(stale)
    assert target.tolist() == [5, 1, 5, 1]


def test_an_update_of_too_many_runs_to_list_mends_nothing_between_them(monkeypatch):
    monkeypatch.setattr(damage, "MOST_RUNS", 1)
    whole = gt.zeros(4, 3, device="cuda")
    whole[:2, 1] = pick(1, 9)
    whole[2:].index_fill_(0, cuda([0, 7]), 1)
    whole[:2, ::2] = whole[2:, ::2]
    with pytest.raises(IndexError):
        gt.cuda.synchronize()
    assert_failed(whole[0, 1])


def test_ctrl_c_anywhere_in_an_update_leaves_no_invented_values():
    def interrupt(frame, event, _):
        """Python runs signal handlers as a function starts, and as a built-in one returns."""
        is_ours = frame.f_code.co_filename == faults.__file__
        if is_ours and event in ("call", "c_return") and next(chances) == chosen:
            raise KeyboardInterrupt

    zero, is_interrupted = cuda([2, 0]), True
    for chosen in itertools.count():  # noqa: B007
        whole, chances = cuda([5, 3]), itertools.count()
        sys.setprofile(interrupt)
        try:
            whole %= zero
            is_interrupted = False
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        with contextlib.suppress(RuntimeError):
            assert whole.tolist() == [5, 3]
        if not is_interrupted:
            break


def test_a_write_is_not_refused_in_silence_once_its_cause_has_been_raised():
    index = pick(1, 9).long()
    assert_failed(index)
    target = gt.zeros(4, device="cuda").index_fill_(0, index, 1)
    with pytest.raises(IndexError, match=BAD_INDEX):
        target.tolist()
    assert target.tolist() == [0, 0, 0, 0]


def test_only_errors_that_nobody_read_are_printed_at_exit(run_child):
    printed = run_child("""
        import contextlib, sys
        import gpu_tensor as gt
        sys.stderr = sys.stdout
        x = gt.tensor([10.0, 11, 12, 13], device="cuda")
        with contextlib.suppress(IndexError):
            x[gt.tensor([7], device="cuda")].item()
        x[gt.tensor([9], device="cuda")]
    """)
    assert BAD_INDEX in printed
    assert "index 7" not in printed


def test_a_failure_outlasts_a_long_loop():
    table, good, total = pick(0, 1, 2, 3), cuda([1]), pick(9)
    fine = table[good]
    for _ in range(faults.CALLS_PER_POLL):
        total, fine = total + table[good], fine + table[good]
    assert fine.item() == 11 * (faults.CALLS_PER_POLL + 1)
    assert_failed(total)


@pytest.mark.simulator
def test_a_correct_loop_never_waits_and_its_memory_stays_flat(monkeypatch, request):
    table, index, total = pick(0, 1, 2, 3), cuda([1, 2]), pick(0, 1)
    request.getfixturevalue("skip_simulated_kernels")
    monkeypatch.setattr(streams, "waits", [])

    def held_after_a_loop():
        for _ in range(4 * faults.CALLS_PER_POLL):
            total.add_(table[index])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second = held_after_a_loop(), held_after_a_loop()
    finally:
        tracemalloc.stop()
    assert second - first < 20_000  # a record of each call would take 700,000
    assert streams.waits == []
    for _ in range(3 * faults.CALLS_PER_POLL):
        total.add_(total)
    assert not gpu_backend(total.device).faults.journal
